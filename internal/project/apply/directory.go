package apply

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/airlock-run/airlock/internal/tree"
)

// temporaryName is what a file is called until it is whole. Recovery knows to look for it.
const temporaryName = ".airlock-apply.tmp"

var errChanging = errors.New("it changed while the apply was running")

// directory is the user's, with the blobs that its new files come from.
type directory struct {
	root  *os.Root
	blobs blobs
}

// look describes what is at a path, or returns nil. What lies behind a link is not there.
// It adds the directories that it meets to known, and does not examine those again.
func (d directory) look(name string, known map[string]bool) (*tree.Entry, error) {
	if dir, _ := tree.Split(name); dir != "" && !known[dir] {
		if parent, err := d.look(dir, known); !is(parent, tree.Dir) {
			return nil, err
		}
	}
	info, err := d.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	e := tree.Entry{Path: name, Kind: tree.FIFO, Mode: uint32(info.Mode().Perm())}
	switch info.Mode().Type() {
	case fs.ModeDir:
		e.Kind, known[name] = tree.Dir, true
	case fs.ModeSymlink:
		var target string
		target, err = d.root.Readlink(name)
		e = tree.NewSymlink(name, target)
	case 0:
		var file *os.File
		if file, err = d.root.Open(name); err == nil {
			defer file.Close()
			sum := sha256.New()
			e.Size, err = io.Copy(sum, file)
			e.Kind, e.Hash = tree.File, tree.Hash(sum.Sum(nil))
		}
	}
	return &e, err
}

// holds reports whether a path is as e says, and is reached through directories alone.
func (d directory) holds(name string, e *tree.Entry) (bool, error) {
	known := map[string]bool{"": true}
	now, err := d.look(name, known)
	dir, _ := tree.Split(name)
	return err == nil && known[dir] && sameContent(now, e), err
}

func (d directory) backUp(e *tree.Entry) error {
	file, err := d.root.Open(e.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.blobs.store(e, file)
}

// stepsOf orders changes as steps that each happen whole or not at all: removals from the inside out, then the rest.
func stepsOf(changes []tree.Change) []tree.Change {
	var removals, rest []tree.Change
	for _, c := range changes {
		if c.Old != nil && (c.New == nil || is(c.Old, tree.Dir) != is(c.New, tree.Dir)) {
			removals, c.Old = append(removals, tree.Change{Path: c.Path, Old: c.Old}), nil
		}
		if c.New != nil {
			rest = append(rest, c)
		}
	}
	slices.Reverse(removals)
	return append(removals, rest...)
}

// perform looks again before each step: an editor may have saved, and on some filesystems two names are one.
func (d directory) perform(ctx context.Context, steps []tree.Change) error {
	for _, step := range steps {
		asPlanned, err := d.holds(step.Path, step.Old)
		if err == nil && !asPlanned {
			err = &fs.PathError{Op: "write", Path: step.Path, Err: errChanging}
		}
		if err := errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		if err := d.put(step.Path, step.New, step.Old != nil); err != nil {
			return err
		}
	}
	return d.sync(steps)
}

// revert takes back those of the steps that happened. It may be cut short and run again.
func (d directory) revert(steps []tree.Change) error {
	for _, step := range steps {
		dir, _ := tree.Split(step.Path)
		_ = d.root.Remove(path.Join(dir, temporaryName)) // there is one at most
	}
	for _, step := range slices.Backward(steps) {
		happened, err := d.holds(step.Path, step.New)
		if happened {
			err = d.put(step.Path, step.Old, true)
		}
		if inUse := is(step.New, tree.Dir) && errors.Is(err, fs.ErrExist); err != nil && !inUse {
			return err
		}
	}
	return d.sync(steps)
}

// put makes a path what e says. A precious one is never, even after a power cut, half written.
func (d directory) put(name string, e *tree.Entry, precious bool) error {
	if e == nil {
		return d.root.Remove(name)
	}
	dir := path.Dir(name)
	model, err := d.root.Lstat(name)
	if err != nil {
		if model, err = d.root.Lstat(dir); err != nil {
			return err
		}
	}
	if e.Kind == tree.Dir {
		if err := d.root.Mkdir(name, fs.FileMode(e.Mode)); err != nil {
			return err
		}
		return d.ownLike(name, model)
	}
	temporary := path.Join(dir, temporaryName)
	if e.Kind == tree.Symlink {
		err = d.root.Symlink(e.Target, temporary)
	} else {
		err = d.writeFile(temporary, e, precious)
	}
	if err == nil {
		err = d.ownLike(temporary, model)
	}
	if err != nil {
		return err
	}
	return d.root.Rename(temporary, name)
}

func (d directory) writeFile(name string, e *tree.Entry, durable bool) error {
	content, err := os.Open(d.blobs.path(e.Hash))
	if err != nil {
		return err
	}
	defer content.Close()
	file, err := d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Chmod(fs.FileMode(e.Mode))); err == nil && durable {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// sync makes the files and directories that some steps touched durable.
func (d directory) sync(steps []tree.Change) error {
	touched := map[string]bool{}
	for _, step := range steps {
		for _, name := range []string{step.Path, path.Dir(step.Path)} {
			if info, err := d.root.Lstat(name); err == nil && (info.IsDir() || info.Mode().IsRegular()) {
				touched[filepath.Join(d.root.Name(), name)] = true
			}
		}
	}
	return syncPaths(slices.Collect(maps.Keys(touched)))
}
