package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/walk"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/needle"
)

const (
	maxFound = 1000
	// clockTick is how far a file's times may lag behind the clock.
	clockTick = 20 * time.Millisecond
)

type search struct {
	ctx     context.Context
	needles needle.Set
	since   time.Time
	overlap int // how much of a needle can lie before a buffer's end
	buf     []byte
	found   []string
}

// find looks with the guest's own access, which covers what root's commands wrote.
func (s Service) find(ctx context.Context, request wire.Find) (wire.List[string], error) {
	f := &search{ctx: ctx, needles: needle.NewSet(request.Needles), since: request.Since.Add(-clockTick)}
	for _, sought := range request.Needles {
		if len(sought) < needle.MinLength {
			return nil, fault.New(fault.Invalid, "a needle has fewer than %d bytes", needle.MinLength)
		}
		f.overlap = max(f.overlap, needle.Span(sought)-1)
	}
	if len(request.Needles) == 0 {
		return nil, nil
	}
	f.buf = make([]byte, copyBuffer+2*f.overlap)
	for _, dir := range request.Dirs {
		dir = s.absolute(dir)
		err := self.Blocking(func() error { return within(dir, followLast, func(p place) error { return f.under(dir, p) }) })
		if errors.Is(err, fs.SkipAll) {
			break
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, explain("search", dir, err)
		}
	}
	slices.Sort(f.found)
	return slices.Compact(f.found), nil
}

func (f *search) under(dir string, p place) error {
	fd, err := p.open(unix.O_PATH)
	if err != nil {
		return err
	}
	_ = unix.Close(fd)
	return walk.Visitor{Before: func(e *walk.Entry) error {
		matches, err := f.matches(e)
		if matches {
			if f.found = append(f.found, filepath.Join(dir, e.Path()[len(p.name):])); len(f.found) == maxFound {
				return fs.SkipAll
			}
		}
		return errors.Join(err, f.ctx.Err())
	}}.Walk(p.dir, p.name)
}

func (f *search) matches(e *walk.Entry) (matches bool, err error) {
	changed := time.Unix(e.Stat.Ctim.Unix())
	if changed.Nanosecond() == 0 { // the filesystem may keep whole seconds
		changed = changed.Add(time.Second)
	}
	p := place{e.Dir, e.Name}
	switch {
	case changed.Before(f.since):
	case f.needles.In([]byte(e.Name)):
		matches = true
	case e.Is(unix.S_IFLNK):
		var target string
		target, err = readLink(p)
		matches = f.needles.In([]byte(target))
	case e.Is(unix.S_IFREG) && e.Stat.Size > 0:
		err = e.Unlocked(unix.S_IRUSR, func() error {
			file, _, err := openRegular(p)
			if err == nil {
				defer file.Close()
				matches, err = f.scan(file, e.Stat.Size)
			}
			return err
		})
	}
	// What is still closed to the guest belongs to a user that no command ran as.
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
		err = nil
	}
	return matches, err
}

func (f *search) scan(file *os.File, size int64) (bool, error) {
	overlap := int64(f.overlap)
	for offset := int64(0); f.ctx.Err() == nil; {
		n, err := file.ReadAt(f.buf[:min(int64(len(f.buf)), size-offset)], offset)
		if f.needles.In(f.buf[:n]) {
			return true, nil
		}
		if offset += int64(n); offset == size || errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return false, err
		}
		// A sparse file can be terabytes of holes.
		switch data, err := file.Seek(offset, unix.SEEK_DATA); {
		case errors.Is(err, unix.ENXIO):
			size = min(size, offset+overlap)
		case err == nil:
			offset = min(data, size)
		}
		offset -= overlap
	}
	return false, nil
}
