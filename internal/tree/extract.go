package tree

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// Extract unpacks a tar archive, which may be hostile, into a directory that
// exists. It reads and checks all of it first, so a bad or broken one changes
// nothing, and it writes through no link. check, which may be nil, can refuse
// an entry. It returns what it wrote, Unread, and what was left out.
func Extract(r io.Reader, dir string, check func(*Entry) error) (Manifest, []Skipped, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	x := &extraction{root: root, dir: dir, check: check, staging: ".airlock-" + rand.Text(), staged: map[string]stagedEntry{}}
	if err := root.Mkdir(x.staging, 0o700); err != nil {
		return nil, nil, err
	}
	defer func() { _ = root.RemoveAll(x.staging) }()

	if err := x.stageAll(tar.NewReader(bufio.NewReaderSize(r, StreamBuffer))); err != nil {
		return nil, nil, err
	}
	files, err := Build(x.entries)
	if err != nil {
		return nil, nil, err
	}
	exists := make([]bool, len(files))
	for i := range files {
		if _, listed := x.staged[files[i].Path]; !listed && check != nil {
			if err := check(&files[i]); err != nil {
				return nil, nil, err
			}
		}
		if exists[i], err = x.inspect(&files[i]); err != nil {
			return nil, nil, err
		}
	}
	return files, x.skipped, x.moveIn(files, exists)
}

type extraction struct {
	root         *os.Root
	dir, staging string
	check        func(*Entry) error
	staged       map[string]stagedEntry // by path
	entries      []Entry
	skipped      []Skipped
	bytes, names int64
}

type stagedEntry struct {
	name  string
	index int // in entries
}

var kindsInTar = map[byte]Kind{
	tar.TypeReg: File, tar.TypeGNUSparse: File, tar.TypeLink: File, tar.TypeDir: Dir, tar.TypeSymlink: Symlink, tar.TypeFifo: FIFO,
}

func badArchive(err error) error {
	return fault.New(fault.Invalid, "the archive is cut off, damaged or not a tar file: %w", err).Fix("send a whole, uncompressed tar archive")
}

func (x *extraction) stageAll(archive *tar.Reader) error {
	for range MaxEntries + 1 {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return badArchive(err)
		}
		if x.names += int64(len(header.Name) + len(header.Linkname)); x.names > maxEncoded {
			break
		}
		if err := x.stage(header, archive); err != nil {
			return err
		}
	}
	return errTooManyEntries()
}

func (x *extraction) stage(header *tar.Header, content io.Reader) (err error) {
	e := Entry{Path: path.Clean(header.Name), Mode: uint32(header.Mode & 0o777), ModTime: header.ModTime.UnixNano()}
	if header.Typeflag == tar.TypeXGlobalHeader {
		x.skip(skippedIn(header)...)
		return nil
	}
	if e.Path == "." && header.Typeflag == tar.TypeDir {
		return nil
	}
	if err := CheckPath(e.Path); err != nil {
		return err
	}
	switch e.Kind = kindsInTar[header.Typeflag]; {
	case e.Kind == Symlink:
		e = NewSymlink(e.Path, header.Linkname)
	case e.Kind == File && header.Size > MaxBytes-x.bytes:
		return errTooManyBytes(e.Path)
	case e.Kind == File:
		e.Size, x.bytes = header.Size, x.bytes+header.Size
	}
	if x.check != nil {
		if err := x.check(&e); err != nil {
			return err
		}
	}
	name := filepath.Join(x.staging, strconv.Itoa(len(x.entries)))
	switch header.Typeflag {
	case tar.TypeDir:
	case tar.TypeReg, tar.TypeGNUSparse:
		err = x.stageFile(name, &e, content)
	case tar.TypeSymlink:
		err = x.root.Symlink(e.Target, name)
	case tar.TypeLink:
		first, ok := x.staged[path.Clean(header.Linkname)]
		if !ok || x.entries[first.index].Kind != File {
			return fault.New(fault.Invalid, "%q is a hard link to %.200q, which is not a file of the archive", e.Path, header.Linkname)
		}
		e.Mode, e.Size = x.entries[first.index].Mode, x.entries[first.index].Size
		err = x.root.Link(first.name, name)
	case tar.TypeFifo:
		if makeFIFO(filepath.Join(x.dir, name), e.Mode) != nil {
			x.skip(Skipped{Path: e.Path, Reason: "a named pipe"})
			return nil
		}
	default:
		return fault.New(fault.Invalid, "%q is a device or of an unknown kind", e.Path).Fix("leave it out of the archive")
	}
	x.staged[e.Path], x.entries = stagedEntry{name, len(x.entries)}, append(x.entries, e)
	return err
}

func (x *extraction) skip(entries ...Skipped) {
	x.skipped = append(x.skipped, entries[:min(len(entries), maxSkipped-len(x.skipped))]...)
}

func (x *extraction) stageFile(name string, e *Entry, content io.Reader) error {
	f, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = writeSparsely(f, func(w io.Writer) error { return copyExactly(w, content, e.Size) })
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = badArchive(err)
	}
	if err = errors.Join(err, f.Chmod(fs.FileMode(e.Mode)), f.Close()); err != nil {
		return err
	}
	return x.root.Chtimes(name, time.Time{}, time.Unix(0, e.ModTime))
}

// inspect refuses an entry that cannot take its place. Those above it have passed.
func (x *extraction) inspect(e *Entry) (exists bool, err error) {
	if !filepath.IsLocal(e.Path) || filepath.ToSlash(e.Path) != e.Path {
		return false, fault.New(fault.Invalid, "no file can be called %q on this system", e.Path)
	}
	info, err := x.root.Lstat(e.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case e.Kind == Dir && !info.IsDir():
		return false, fault.New(fault.Conflict, "the archive has a directory %q where there is a file or a link", e.Path).Fix("move that away, or unpack elsewhere")
	case e.Kind != Dir && info.IsDir():
		return false, fault.New(fault.Conflict, "the archive has a file %q where there is a directory", e.Path).Fix("move that away, or unpack elsewhere")
	}
	return true, nil
}

// moveIn leaves the modes of directories that exist as they are.
func (x *extraction) moveIn(files Manifest, exists []bool) (err error) {
	for i := 0; i < len(files) && err == nil; i++ {
		if e := &files[i]; e.Kind != Dir {
			err = x.root.Rename(x.staged[e.Path].name, e.Path)
		} else if !exists[i] {
			err = x.root.Mkdir(e.Path, 0o700)
		}
	}
	for i, e := range slices.Backward(files) {
		if err == nil && e.Kind == Dir && !exists[i] {
			err = x.root.Chmod(e.Path, fs.FileMode(e.Mode))
		}
	}
	return err
}
