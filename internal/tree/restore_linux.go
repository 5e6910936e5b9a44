package tree

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const rootMode = 0o755

// Fetch returns the contents of the files at these places in a manifest, one
// straight after another. Restore calls it exactly once unless it fails first.
type Fetch func(missing []int) (io.Reader, error)

// RestoreOptions say what is known of the directory.
type RestoreOptions struct {
	// Leave names mount points, which stay as they are.
	Leave []string
	// Sealed says that nothing has written there since the stamps were taken, so they need no check.
	Sealed bool
}

// Restore makes a directory equal target, whatever it holds, and returns target
// with the stamps and times that the files now have. Nothing else may write to
// the directory meanwhile.
//
// A file that still has its stamp in target is trusted. Any other is kept only
// if its content is right and it has no second name and no extended attribute.
func Restore(ctx context.Context, root string, target Manifest, options RestoreOptions, fetch Fetch) (Manifest, error) {
	d, err := openTop(root, true)
	if err != nil {
		return nil, err
	}
	defer d.close()
	r := &restorer{walk: newWalk(ctx), root: root, files: slices.Clone(target), RestoreOptions: options, todo: make([]bool, len(target))}
	defer r.stop(nil)
	if err := r.resetRoot(d); err != nil {
		return nil, &fs.PathError{Op: "reset", Path: root, Err: err}
	}
	r.reconcile(d, "", 0, len(target), unknown)
	if err := context.Cause(r.ctx); err != nil {
		return nil, err
	}
	for _, step := range []func() error{func() error { return r.fill(fetch) }, r.link, r.closeDirs} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	r.settle(d)
	return r.files, nil
}

type restorer struct {
	walk
	RestoreOptions
	root  string
	files Manifest
	todo  []bool // by place in files: a file to write, or a directory whose mode and time to set

	owner                 owner
	fileStamps, dirStamps bool // whether they show every change
}

func (r *restorer) resetRoot(d dir) error {
	s, err := file(d).stat()
	if err != nil {
		return err
	}
	r.owner = ownerFor(s)
	_, r.dirStamps = d.stampsDirs()
	r.fileStamps = d.stampsFiles()
	if int(s.uid) != os.Geteuid() && !r.owner.other {
		return nil // the provider's, so no workload has changed it either
	}
	if s.mode != rootMode {
		if err := unix.Fchmod(int(d), rootMode); err != nil {
			return err
		}
	}
	return removeAttributes(int(d))
}

func (r *restorer) check(path string, err error) bool {
	if err != nil {
		r.stop(&fs.PathError{Op: "restore", Path: path, Err: err})
	}
	return err == nil
}

// history is what is known of a directory before it is read.
type history int

const (
	unknown   history = iota
	created           // it is empty
	untouched         // it has just the names that it should
)

// reconcile gives a directory the entries files[from:to], but for the files that
// it notes in todo. It reports whether the directory's own time is disturbed.
func (r *restorer) reconcile(d dir, path string, from, to int, past history) (disturbed bool) {
	var names []string
	if past == unknown {
		var err error
		if names, err = d.names(); !r.check(path, err) {
			return true
		}
		slices.Sort(names)
	}
	var group forks
	defer r.join(&group)
	discard := func(name string) {
		if stray := join(path, name); !slices.Contains(r.Leave, stray) {
			disturbed = true
			r.fork(&group, func() { r.check(stray, r.remove(d, name, 0)) })
		}
	}
	for next := from; next < to && r.ctx.Err() == nil; {
		i := next
		e := &r.files[i]
		if next++; e.Kind == Dir {
			next += r.files[next:to].span(e.Path)
		}
		_, name := Split(e.Path)
		for ; len(names) > 0 && names[0] < name; names = names[1:] {
			discard(names[0])
		}
		exists := len(names) > 0 && names[0] == name
		if exists {
			names = names[1:]
		}
		exists = exists || past == untouched
		if slices.Contains(r.Leave, e.Path) || r.Sealed && exists && r.files[i:next].allStamped() {
			continue
		}
		trusted := e.Stamp
		kept, err := r.place(d, name, i, exists)
		disturbed = disturbed || !kept
		if end := next; r.check(e.Path, err) && e.Kind == Dir {
			past := unknown
			if !kept {
				past = created
			} else if trusted != (Stamp{}) && trusted == e.Stamp {
				past = untouched
			}
			r.forkDir(&group, end-i, func() { r.check(e.Path, r.descend(d, name, i, end, past)) })
		}
	}
	for _, name := range names {
		discard(name)
	}
	return disturbed
}

func (m Manifest) allStamped() bool {
	for i := range m {
		if m[i].Stamp == (Stamp{}) {
			return false
		}
	}
	return true
}

// place keeps what has the name if it will do, and otherwise makes way for files[i].
func (r *restorer) place(d dir, name string, i int, exists bool) (kept bool, err error) {
	e := &r.files[i]
	if exists {
		s, err := d.stat(name)
		if err != nil {
			return false, err
		}
		if s.kind == e.Kind && r.keep(d, name, i, s) {
			return true, nil
		}
		if err := r.remove(d, name, 0); err != nil {
			return false, err
		}
	}
	switch e.Kind {
	case File:
		r.todo[i] = true
		return false, nil
	case Dir:
		r.todo[i] = true
		err = unix.Mkdirat(int(d), name, 0o700)
	case Symlink:
		err = unix.Symlinkat(e.Target, int(d), name)
	case FIFO:
		if err = unix.Mkfifoat(int(d), name, e.Mode); err == nil {
			err = d.chmod(name, e.Mode)
		}
	}
	if err != nil {
		return false, err
	}
	return false, r.owner.claim(d, name)
}

func (r *restorer) keep(d dir, name string, i int, s status) bool {
	e := &r.files[i]
	switch e.Kind {
	case Dir:
		e.Stamp = r.dirStamp(s)
		r.todo[i] = s.mode != e.Mode || e.ModTime != 0 && s.modTime != e.ModTime
		if s.mode&0o700 != 0o700 {
			r.todo[i] = true
			return d.chmod(name, 0o700) == nil
		}
		return true
	case Symlink:
		target, err := d.readlink(name)
		return err == nil && target == e.Target && s.links == 1
	case File:
		now := s.entry(e.Path)
		return r.fileStamps && e.Untouched(&now) || s.mode == e.Mode && s.size == e.Size && s.links == 1 && r.verify(d, name, e)
	}
	return false
}

func (r *restorer) dirStamp(s status) Stamp {
	if !r.dirStamps {
		return Stamp{}
	}
	return s.stamp
}

// verify reads a file of unknown history, which is much cheaper than writing it anew.
func (r *restorer) verify(d dir, name string, e *Entry) bool {
	fd, err := unix.Openat(int(d), name, readFlags, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if hash, _, err := hashOf(file(fd)); err != nil || hash != e.Hash {
		return false
	}
	if attributes, err := attributesOf(fd); err != nil || len(attributes) > 0 {
		return false
	}
	return r.finishFile(d, name, file(fd), e) == nil
}

func (r *restorer) descend(d dir, name string, i, end int, past history) error {
	sub, err := d.openDir(name)
	if err != nil {
		return err
	}
	defer sub.close()
	if past == unknown {
		if err := removeAttributes(int(sub)); err != nil {
			return err
		}
	}
	if r.reconcile(sub, r.files[i].Path, i+1, end, past) {
		r.todo[i] = true
	}
	return nil
}

// remove deletes an entry and all that is in it, whatever its mode.
func (r *restorer) remove(d dir, name string, depth int) error {
	err := unix.Unlinkat(int(d), name, 0)
	if !errors.Is(err, unix.EISDIR) {
		return err
	}
	if depth > MaxDepth {
		return unix.ELOOP
	}
	if err := d.chmod(name, 0o700); err != nil {
		return err
	}
	sub, err := d.openDir(name)
	if err != nil {
		return err
	}
	defer sub.close()
	names, err := sub.names()
	for i := 0; i < len(names) && err == nil; i++ {
		if err = r.ctx.Err(); err == nil {
			err = r.remove(sub, names[i], depth+1)
		}
	}
	if err != nil {
		return err
	}
	return unix.Unlinkat(int(d), name, unix.AT_REMOVEDIR)
}

// attributesOf lists the extended attributes that a workload can set.
func attributesOf(fd int) ([]string, error) {
	size, err := unix.Flistxattr(fd, nil)
	if size <= 0 {
		if errors.Is(err, unix.ENOTSUP) {
			err = nil
		}
		return nil, err
	}
	list := make([]byte, size)
	if size, err = unix.Flistxattr(fd, list); err != nil {
		return nil, err
	}
	names := strings.Split(string(bytes.TrimSuffix(list[:size], []byte{0})), "\x00")
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_")
	}), nil
}

func removeAttributes(fd int) error {
	names, err := attributesOf(fd)
	for i := 0; i < len(names) && err == nil; i++ {
		err = unix.Fremovexattr(fd, names[i])
	}
	return err
}

// owner is who new entries belong to: when root writes, the owner of the tree's root.
type owner struct {
	uid, gid int
	other    bool
}

func ownerFor(root status) owner {
	return owner{uid: int(root.uid), gid: int(root.gid), other: os.Geteuid() == 0 && root.uid != 0}
}

func (o owner) claim(d dir, name string) error {
	if !o.other {
		return nil
	}
	return unix.Fchownat(int(d), name, o.uid, o.gid, unix.AT_SYMLINK_NOFOLLOW)
}
