package tree

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
)

// status is what the system says about a name. Its kind is 0 for a socket or a device.
type status struct {
	kind     Kind
	mode     uint32 // with the set-id and sticky bits
	size     int64
	modTime  int64
	stamp    Stamp
	device   uint64
	links    uint64
	uid, gid uint32
}

func (s status) entry(path string) Entry {
	return Entry{Path: path, Kind: s.kind, Mode: s.mode & 0o777, Size: s.size, ModTime: s.modTime, Stamp: s.stamp}
}

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func copyBuffered(w io.Writer, r io.Reader) (int64, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, buf[:])
}

func hashOf(r io.Reader) (Hash, int64, error) {
	sum := sha256.New()
	size, err := copyBuffered(sum, r)
	return Hash(sum.Sum(nil)), size, err
}

// openTop opens the root of a tree. With force, one that its owner has closed is opened for good.
func openTop(root string, force bool) (dir, error) {
	if force {
		if info, err := os.Stat(root); err == nil && info.Mode()&0o500 != 0o500 {
			_ = os.Chmod(root, info.Mode()|0o500)
		}
	}
	d, err := openRoot(root)
	if err != nil {
		return d, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	return d, nil
}

// enter opens a subdirectory and returns the function that closes it. With
// force, one that its owner may not read is made readable until then.
func (d dir) enter(name string, mode uint32, force bool) (dir, func(), error) {
	const needed = 0o500
	unlocked := force && mode&needed != needed && d.chmod(name, mode|needed) == nil
	sub, err := d.openDir(name)
	relock := func() {
		if unlocked {
			_ = d.chmod(name, mode)
		}
	}
	if err != nil {
		relock()
		return sub, nil, err
	}
	return sub, func() { sub.close(); relock() }, nil
}

// Reader opens the files of a directory, following no link. It is fastest in
// the order of a manifest, and is not safe for concurrent use.
type Reader struct {
	force bool
	open  []openDir // from the root to the directory of the latest file
}

type openDir struct {
	dir
	path  string
	leave func()
}

// NewReader opens a directory. force is as in ScanOptions.
func NewReader(root string, force bool) (*Reader, error) {
	d, err := openTop(root, force)
	if err != nil {
		return nil, err
	}
	return &Reader{force: force, open: []openDir{{dir: d, leave: d.close}}}, nil
}

// Open opens a regular file. See Vanished for the error when there is none.
func (r *Reader) Open(path string) (io.ReadCloser, error) {
	if err := CheckPath(path); err != nil {
		return nil, err
	}
	d, name, err := r.seek(path)
	var f io.ReadCloser
	if err == nil {
		f, err = d.openFile(name)
	}
	if r.force && errors.Is(err, fs.ErrPermission) {
		if s, statErr := d.stat(name); statErr == nil && s.kind == File && d.chmod(name, s.mode|0o400) == nil {
			f, err = d.openFile(name)
			_ = d.chmod(name, s.mode)
		}
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return f, nil
}

// seek returns the directory that holds path, and the name in it.
func (r *Reader) seek(path string) (dir, string, error) {
	for !Inside(path, r.open[len(r.open)-1].path) {
		r.pop()
	}
	for {
		top := r.open[len(r.open)-1]
		name, _, deeper := strings.Cut(strings.TrimPrefix(path[len(top.path):], "/"), "/")
		if !deeper {
			return top.dir, name, nil
		}
		s, err := top.stat(name)
		if err != nil {
			return top.dir, name, err
		}
		sub, leave, err := top.enter(name, s.mode, r.force && s.kind == Dir)
		if err != nil {
			return top.dir, name, err
		}
		r.open = append(r.open, openDir{dir: sub, path: join(top.path, name), leave: leave})
	}
}

func (r *Reader) pop() {
	r.open[len(r.open)-1].leave()
	r.open = r.open[:len(r.open)-1]
}

// Close releases the directory. Files that are open stay so.
func (r *Reader) Close() error {
	for len(r.open) > 0 {
		r.pop()
	}
	return nil
}

func copyExactly(w io.Writer, r io.Reader, size int64) error {
	n, err := copyBuffered(w, io.LimitReader(r, size))
	if err == nil && n < size {
		return io.ErrUnexpectedEOF
	}
	return err
}
