package link

import (
	"context"
	"io"

	"github.com/airlock-run/airlock/internal/guest/wire"
)

// GetArchive returns a tar archive of a directory's contents, or of one file under its own name.
func (g *Guest) GetArchive(ctx context.Context, path string, globs []string) (io.ReadCloser, error) {
	_, stream, err := wire.GetArchive.Open(ctx, g.conn, wire.Selection{Path: path, Globs: globs})
	if err != nil {
		return nil, err
	}
	return archive{Reader: stream, abort: stream.Abort, unwatch: context.AfterFunc(ctx, stream.Abort)}, nil
}

type archive struct {
	io.Reader
	abort   func()
	unwatch func() bool
}

func (a archive) Close() error {
	a.unwatch()
	a.abort()
	return nil
}

// PutArchive unpacks a tar archive in a directory, which it makes if need be.
// A bad or broken archive changes no file.
func (g *Guest) PutArchive(ctx context.Context, dir string, r io.Reader) error {
	return wire.PutArchive.Upload(ctx, g.conn, dir, r)
}
