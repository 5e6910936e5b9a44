package boot

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
)

// CopyDir copies a directory of the image into the workspace, with its modes
// and times, since builds that the image already holds depend on them.
func CopyDir(image *os.Root, dir, workspace string) error {
	listing, err := image.Open(dir)
	if err != nil {
		return err
	}
	entries, err := listing.Readdir(-1)
	if err := errors.Join(err, listing.Close()); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := copyEntry(image, path.Join(dir, entry.Name()), entry, workspace); err != nil {
			return err
		}
	}
	return nil
}

func copyEntry(image *os.Root, name string, info fs.FileInfo, workspace string) (err error) {
	target := path.Join(workspace, name)
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		link, err := image.Readlink(name)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	case fs.ModeDir:
		if err = os.Mkdir(target, 0o700); err == nil {
			err = CopyDir(image, name, workspace)
		}
	case 0:
		err = copyFile(image, name, target)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(target, info.Mode().Perm()), os.Chtimes(target, info.ModTime(), info.ModTime()))
}

func copyFile(image *os.Root, name, target string) error {
	from, err := image.Open(name)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
