// Package walk visits a directory tree that a workload made: it follows no
// link, stays on one filesystem, and is not stopped by long paths or by modes
// that shut the owner out.
package walk

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
)

const (
	maxDepth   = 2048 // each level holds a descriptor
	direntRoom = 8 << 10
)

// Entry is a name in an open directory. It is valid during the visit.
type Entry struct {
	Dir    int
	Name   string
	Stat   unix.Stat_t
	parent *Entry
}

// Path returns the entry's path, which starts with the name that Walk was given.
func (e *Entry) Path() string {
	switch {
	case e.parent == nil:
		return e.Name
	case e.parent.Name == "/":
		return "/" + e.Name
	}
	return e.parent.Path() + "/" + e.Name
}

// Is reports whether the entry has a type such as unix.S_IFDIR.
func (e *Entry) Is(fileType uint32) bool { return e.Stat.Mode&unix.S_IFMT == fileType }

// Unlocked runs work with the owner granted the given permission bits, if the guest may change them.
func (e *Entry) Unlocked(bits uint32, work func() error) error {
	mode := e.Stat.Mode &^ unix.S_IFMT
	if mode&bits != bits && unix.Fchmodat(e.Dir, e.Name, mode|bits, 0) == nil {
		defer func() { _ = unix.Fchmodat(e.Dir, e.Name, mode, 0) }()
	}
	return work()
}

// Visitor says what to do with entries. One that vanishes is passed over.
type Visitor struct {
	// Before may return fs.SkipDir.
	Before func(*Entry) error
	// After, if set, follows an entry's children, and has write access to its directory.
	After func(*Entry) error
}

// Walk visits name, in the open directory dir, and all that is below it. It
// passes over directories of other users that it may not read.
func (v Visitor) Walk(dir int, name string) error {
	w := walker{Visitor: v, dirents: make([]byte, direntRoom)}
	return w.visit(&Entry{Dir: dir, Name: name}, 0)
}

type walker struct {
	Visitor
	dirents []byte
}

func (w *walker) visit(e *Entry, depth int) error {
	err := unix.Fstatat(e.Dir, e.Name, &e.Stat, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return passOver(err)
	}
	// Only directories tell: an overlay's files have the device of their layer.
	if e.Is(unix.S_IFDIR) && e.parent != nil && e.Stat.Dev != e.parent.Stat.Dev {
		return nil
	}
	if err = w.Before(e); err == nil && e.Is(unix.S_IFDIR) {
		access := uint32(unix.S_IRUSR | unix.S_IXUSR)
		if w.After != nil {
			access |= unix.S_IWUSR
		}
		err = e.Unlocked(access, func() error { return w.descend(e, depth+1) })
	}
	if err == nil && w.After != nil {
		err = w.After(e)
	}
	if errors.Is(err, fs.SkipDir) {
		return nil
	}
	return err
}

func (w *walker) descend(e *Entry, depth int) error {
	if depth > maxDepth {
		return fault.New(fault.TooLarge, "%.200s... is nested more than %d directories deep", e.Path(), maxDepth)
	}
	dir, err := unix.Openat(e.Dir, e.Name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return passOver(err)
	}
	defer unix.Close(dir)
	child := &Entry{Dir: dir, parent: e}
	var names []string
	for {
		n, err := unix.Getdents(dir, w.dirents)
		if err != nil || n == 0 {
			return passOver(err)
		}
		_, _, names = unix.ParseDirent(w.dirents[:n], -1, names[:0])
		for _, child.Name = range names {
			if err := w.visit(child, depth); err != nil {
				return err
			}
		}
	}
}

func passOver(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}
