package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// dir is a directory's path. Windows gives no stamps, so every file is read.
type dir string

func openRoot(path string) (dir, error) {
	_, err := os.Stat(path)
	return dir(path), err
}

func (d dir) at(name string) string { return filepath.Join(string(d), name) }

func (d dir) close() {}

func (d dir) openDir(name string) (dir, error) { return dir(d.at(name)), d.expect(name, Dir) }

func (d dir) expect(name string, kind Kind) error {
	s, err := d.stat(name)
	if err == nil && s.kind != kind {
		return fs.ErrNotExist
	}
	return err
}

func (d dir) names() ([]string, error) {
	f, err := os.Open(string(d))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

func (d dir) stat(name string) (status, error) {
	info, err := os.Lstat(d.at(name))
	if err != nil {
		return status{}, err
	}
	switch info.Mode().Type() {
	case 0:
		return status{kind: File, mode: 0o644, size: info.Size(), modTime: info.ModTime().UnixNano()}, nil
	case fs.ModeDir:
		return status{kind: Dir, mode: 0o755, modTime: info.ModTime().UnixNano()}, nil
	case fs.ModeSymlink:
		return status{kind: Symlink}, nil
	}
	return status{}, nil
}

func (d dir) readlink(name string) (string, error) {
	target, err := os.Readlink(d.at(name))
	return filepath.ToSlash(target), err
}

func (d dir) chmod(string, uint32) error { return errors.ErrUnsupported }

func (d dir) openFile(name string) (io.ReadCloser, error) {
	if err := d.expect(name, File); err != nil {
		return nil, err
	}
	return os.Open(d.at(name))
}

// Vanished reports whether err means that an entry was removed, or replaced by
// one of another kind, since it was listed.
func Vanished(err error) bool { return errors.Is(err, fs.ErrNotExist) }

func makeFIFO(string, uint32) error { return errors.ErrUnsupported }
