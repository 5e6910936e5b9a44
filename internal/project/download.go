package project

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project/apply"
	"github.com/airlock-run/airlock/internal/tree"
)

// othersWrite are the permissions that nothing from a sandbox gets.
const othersWrite = 0o022

// Unpack writes an archive from a sandbox into dir, whole or not at all. It leaves out every .git,
// whose hooks and settings would run on this machine. With globs, it refuses files that match none.
func Unpack(archive io.Reader, dir string, globs tree.Globs) (tree.Manifest, []tree.Skipped, error) {
	filtered, w := io.Pipe()
	var gitDirs []tree.Skipped
	done := make(chan struct{})
	go func() {
		defer close(done)
		var err error
		gitDirs, err = withoutGit(tar.NewReader(archive), tar.NewWriter(w))
		_ = w.CloseWithError(err)
	}()
	files, skipped, err := tree.Extract(filtered, dir, func(e *tree.Entry) error {
		if globs != nil && e.Kind != tree.Dir && !globs.Match(e.Path) {
			return fault.New(fault.Invalid, "the server sent %q, which was not asked for", e.Path)
		}
		return nil
	})
	_ = filtered.Close()
	<-done
	return files, append(skipped, gitDirs...), err
}

func withoutGit(in *tar.Reader, out *tar.Writer) (gitDirs []tree.Skipped, err error) {
	const mostNamed = 100
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return gitDirs, out.Close()
		} else if err != nil {
			return nil, err
		}
		if name := path.Clean(header.Name); apply.InGitDir(name) {
			if !apply.InGitDir(path.Dir(name)) && len(gitDirs) < mostNamed {
				gitDirs = append(gitDirs, tree.Skipped{Path: name, Reason: "a sandbox's .git; use `airlock publish`"})
			}
			continue
		}
		header.Mode &^= othersWrite
		if err := out.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := io.Copy(out, in); err != nil {
			return nil, err
		}
	}
}

// Save replaces a file whole, or not at all. It replaces a link too, and does not follow it,
// but it writes straight to a device or a pipe, such as /dev/stdout.
func Save(file string, mode fs.FileMode, content io.Reader) error {
	target, flags := filepath.Join(filepath.Dir(file), ".airlock-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL
	if info, err := os.Lstat(file); err == nil && (filepath.Dir(file) == "/dev" || filepath.Dir(file) == "/dev/fd" || info.Mode()&fs.ModeNamedPipe != 0) {
		target, flags = file, os.O_WRONLY|os.O_APPEND
	}
	out, err := os.OpenFile(target, flags, mode.Perm()&^othersWrite|0o600)
	if err != nil {
		return fault.New(fault.Invalid, "write %s: %w", file, errors.Unwrap(err))
	}
	_, err = io.Copy(out, content)
	if err = errors.Join(err, out.Close()); target == file {
		return err
	}
	if err == nil {
		err = os.Rename(target, file)
	}
	if err != nil {
		_ = os.Remove(target)
	}
	return err
}
