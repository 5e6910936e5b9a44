package files

import (
	"context"
	"errors"
	"io"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/tree"
)

// unpacking admits one upload at a time, since each keeps a thread while it waits for the server.
var unpacking = make(chan struct{}, 1)

// pathOf names a directory that resolve has reached, whatever becomes of the way there.
func pathOf(dir int) string { return "/proc/self/fd/" + strconv.Itoa(dir) }

func (s Service) getArchive(ctx context.Context, request wire.Selection, accept func(wire.None) *wire.Stream) (err error) {
	var options tree.TarOptions
	if options.Globs, err = tree.ParseGlobs(request.Globs); err != nil {
		return err
	}
	var dir int
	err = s.at("read", request.Path, followLast, func(p place) (err error) {
		if dir, err = p.open(unix.O_RDONLY | unix.O_DIRECTORY); errors.Is(err, unix.ENOTDIR) {
			options.Paths = []string{p.name}
			dir, err = place{p.dir, "."}.open(unix.O_RDONLY | unix.O_DIRECTORY)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	// An error in the scan comes before the first write, and so reaches the caller whole.
	_, err = tree.Tar(ctx, &lateStream{accept: accept}, pathOf(dir), options)
	return err
}

// lateStream accepts a call when there is something to send.
type lateStream struct {
	accept func(wire.None) *wire.Stream
	stream *wire.Stream
}

func (l *lateStream) Write(p []byte) (int, error) {
	if l.stream == nil {
		l.stream = l.accept(wire.None{})
	}
	return l.stream.Write(p)
}

func (s Service) putArchive(ctx context.Context, path string, accept func(wire.None) *wire.Stream) error {
	select {
	case unpacking <- struct{}{}:
		defer func() { <-unpacking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	usage := s.Disk.Refresh()
	fits := func(e *tree.Entry) error {
		usage.Used += e.Size
		return usage.Err()
	}
	stream := accept(wire.None{})
	var unpackErr error
	err := s.at("unpack into", path, followLast|makeParents, func(p place) error {
		made := unix.Mkdirat(p.dir, p.name, 0o755) == nil
		dir, err := p.open(unix.O_RDONLY | unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		if _, _, unpackErr = tree.Extract(stream, pathOf(dir), fits); unpackErr != nil && made {
			_ = unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR)
		}
		return nil
	})
	if unpackErr == nil && err == nil {
		_, _ = io.Copy(io.Discard, stream) // an archive may be padded
	} else if err == nil {
		err = fault.New(fault.KindOf(explain("", "", unpackErr)), "unpack into %.1024s: %w", path, unpackErr)
	}
	stream.Conclude(err)
	return nil
}
