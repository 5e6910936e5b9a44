package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const (
	copyBuffer    = 128 << 10
	diskCheckStep = 4 << 20
)

func checkRegular(stat *unix.Stat_t) error {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	}
	return fault.New(fault.Invalid, "it is not a regular file").Fix("use a command to reach FIFOs, sockets and devices")
}

// openRegular looks before it opens, since opening a FIFO or a device has effects, and again after.
func openRegular(p place) (*os.File, *unix.Stat_t, error) {
	stat, err := p.stat()
	if err = cmp.Or(err, checkRegular(&stat)); err != nil {
		return nil, nil, err
	}
	fd, err := p.open(unix.O_RDONLY)
	if err != nil {
		return nil, nil, err
	}
	if err = cmp.Or(unix.Fstat(fd, &stat), checkRegular(&stat)); err != nil {
		_ = unix.Close(fd)
		return nil, nil, err
	}
	return os.NewFile(uintptr(fd), p.name), &stat, nil
}

// slowFile takes a turn with self.Blocking for each call, and so none while it waits for the server.
type slowFile struct{ file *os.File }

func (f slowFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = self.Blocking(func() error { n, err = f.file.ReadAt(p, offset); return err })
	return n, err
}

func (f slowFile) Write(p []byte) (n int, err error) {
	err = self.Blocking(func() error { n, err = f.file.Write(p); return err })
	return n, err
}

func (s Service) read(_ context.Context, part wire.FileRange, accept func(api.FileInfo) *wire.Stream) error {
	if part.Offset < 0 {
		return fault.New(fault.Invalid, "the offset %d is negative", part.Offset).Fix("use 0 to read from the start")
	}
	var file *os.File
	var info api.FileInfo
	err := s.at("read", part.Path, followLast, func(p place) (err error) {
		var stat *unix.Stat_t
		if file, stat, err = openRegular(p); err == nil {
			info = describe(filepath.Clean(s.absolute(part.Path)), p, stat)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	length := part.Within(info.Size)
	_, err = io.CopyBuffer(accept(info), io.NewSectionReader(slowFile{file}, part.Offset, length), make([]byte, min(length+1, copyBuffer)))
	return err
}

// draft is a file's next content, under another name in the same directory.
type draft struct {
	place
	final string
	file  *os.File
}

// A draft's name tells a watch whether it makes a file or replaces one.
const (
	draftPrefix     = ".airlock-"
	replacingSuffix = "~"
)

func isDraft(name string) bool {
	return strings.HasPrefix(name, draftPrefix) && len(strings.TrimSuffix(name, replacingSuffix)) == len(draftPrefix)+16
}

func newDraft(p place, request wire.NewFile) (*draft, error) {
	name, mode := fmt.Sprintf("%s%016x", draftPrefix, rand.Uint64()), request.Mode
	if old, err := p.stat(); err == nil {
		if err := checkRegular(&old); err != nil {
			return nil, err
		}
		name, mode = name+replacingSuffix, cmp.Or(mode, old.Mode&0o777)
	}
	dir, err := unix.FcntlInt(uintptr(p.dir), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	d := &draft{place: place{dir, name}, final: p.name}
	fd, err := d.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
	if err != nil {
		_ = unix.Close(dir)
		return nil, err
	}
	d.file = os.NewFile(uintptr(fd), p.name)
	if err := cmp.Or(writeAttrs(fd, request.Attrs), unix.Fchmod(fd, cmp.Or(mode, 0o644)&0o777)); err != nil {
		return nil, d.finish(err)
	}
	return d, nil
}

// finish puts the draft in place or, after an error, removes it.
func (d *draft) finish(err error) error {
	defer unix.Close(d.dir)
	if err = cmp.Or(err, d.file.Close()); err == nil {
		err = unix.Renameat(d.dir, d.name, d.dir, d.final)
	}
	if err != nil {
		_ = unix.Unlinkat(d.dir, d.name, 0)
	}
	return err
}

func (s Service) write(_ context.Context, request wire.NewFile, accept func(wire.None) *wire.Stream) error {
	var d *draft
	err := s.at("write", request.Path, followLast|makeParents, func(p place) (err error) {
		d, err = newDraft(p, request)
		return err
	})
	if err != nil {
		return err
	}
	stream := accept(wire.None{})
	err = s.fill(d, stream)
	stream.Conclude(explain("write", request.Path, s.as(func() error { return d.finish(err) })))
	return nil
}

func (s Service) fill(d *draft, content io.Reader) error {
	buf := make([]byte, copyBuffer)
	for {
		n, err := io.CopyBuffer(slowFile{d.file}, io.LimitReader(content, diskCheckStep), buf)
		s.Disk.Wrote(n)
		if err = errors.Join(err, s.Disk.Check().Err()); err != nil || n < diskCheckStep {
			return err
		}
	}
}
