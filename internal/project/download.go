package project

import (
	"archive/tar"
	"context"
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
// It leaves the spared paths as they are.
func Unpack(archive io.Reader, dir string, globs tree.Globs, spared map[string]bool) (tree.Manifest, []tree.Skipped, error) {
	filtered, w := io.Pipe()
	var leftOut []tree.Skipped
	done := make(chan struct{})
	go func() {
		defer close(done)
		var err error
		leftOut, err = filterArchive(tar.NewReader(archive), tar.NewWriter(w), spared)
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
	return files, append(skipped, leftOut...), err
}

func filterArchive(in *tar.Reader, out *tar.Writer, spared map[string]bool) (leftOut []tree.Skipped, err error) {
	leaveOut := func(name, reason string) {
		const mostNamed = 100
		if len(leftOut) < mostNamed {
			leftOut = append(leftOut, tree.Skipped{Path: name, Reason: reason})
		}
	}
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return leftOut, out.Close()
		} else if err != nil {
			return nil, err
		}
		if name := path.Clean(header.Name); apply.InGitDir(name) {
			if !apply.InGitDir(path.Dir(name)) {
				leaveOut(name, "a sandbox's .git; use `airlock publish`")
			}
			continue
		} else if spared[name] {
			leaveOut(name, "you changed it meanwhile; `airlock apply` merges")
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

// Edited returns those of the files that were copied from dir, and match globs, that are no longer as they were.
func Edited(ctx context.Context, dir string, copied tree.Manifest, globs tree.Globs) (map[string]bool, error) {
	copied = copied.Filter(func(e *tree.Entry) bool { return e.Kind != tree.Dir && globs.Match(e.Path) && !apply.InGitDir(e.Path) })
	paths := make([]string, len(copied))
	for i := range copied {
		paths[i] = copied[i].Path
	}
	now, _, err := tree.Scan(ctx, dir, tree.ScanOptions{Earlier: copied, Paths: paths})
	edited := map[string]bool{}
	for _, change := range tree.Diff(copied, now) {
		edited[change.Path] = change.Old != nil && change.Old.Kind != tree.Dir
	}
	return edited, err
}

// Save replaces a file whole, or not at all, and keeps its mode. It replaces a link too, and does not follow it,
// but it writes straight to a device or a pipe, such as /dev/stdout.
func Save(file string, mode fs.FileMode, content io.Reader) error {
	target, flags := filepath.Join(filepath.Dir(file), ".airlock-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL
	info, missing := os.Lstat(file)
	if missing == nil && (filepath.Dir(file) == "/dev" || filepath.Dir(file) == "/dev/fd" || info.Mode()&fs.ModeNamedPipe != 0) {
		target, flags = file, os.O_WRONLY|os.O_APPEND
	}
	out, err := os.OpenFile(target, flags, mode.Perm()&^othersWrite|0o600)
	if err != nil {
		return fault.New(fault.Invalid, "write %s: %w", file, errors.Unwrap(err))
	}
	if missing == nil && target != file && info.Mode().IsRegular() {
		err = out.Chmod(info.Mode().Perm())
	}
	if err == nil {
		_, err = io.Copy(out, content)
	}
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
