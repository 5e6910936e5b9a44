package link

import (
	"context"
	"errors"
	"io"

	"github.com/airlock-run/airlock/internal/guest/wire"
)

// As returns the same connection, with another access for single files.
func (g *Guest) As(access wire.Access) *Guest {
	same := *g
	same.access = access
	return &same
}

// Describe is Stat with names, attributes and the end of a link.
func (g *Guest) Describe(ctx context.Context, path string) (wire.Entry, error) {
	entries, err := wire.Describe.As(g.access).Call(ctx, g.conn, wire.Survey{Path: path})
	if err != nil {
		return wire.Entry{}, err
	}
	if len(entries) != 1 {
		return wire.Entry{}, misbehaved(errors.New("a malformed description"))
	}
	return entries[0], nil
}

// Survey describes depth levels of a directory, depth first and in order of name. It follows no link below path.
func (g *Guest) Survey(ctx context.Context, path string, depth int) ([]wire.Entry, error) {
	return wire.Describe.As(g.access).Call(ctx, g.conn, wire.Survey{Path: path, Depth: max(depth, 1)})
}

// Put is WriteFile for a file that may have extended attributes.
func (g *Guest) Put(ctx context.Context, file wire.NewFile, r io.Reader) error {
	return wire.WriteFile.As(g.access).Upload(ctx, g.conn, file, r)
}

// Watch returns once a watch is armed. Unless it is to be kept, it ends with release.
func (g *Guest) Watch(ctx context.Context, watching wire.Watching) (id string, release func(), err error) {
	id, stream, err := wire.Watch.As(g.access).Open(ctx, g.conn, watching)
	if err != nil {
		return "", nil, err
	}
	return id, stream.Abort, nil
}

// ReadWatch returns the changes since the last call. With wait, there is at least one.
func (g *Guest) ReadWatch(ctx context.Context, id string, wait bool) ([]wire.Change, error) {
	return wire.ReadWatch.Call(ctx, g.conn, wire.WatchPoll{ID: id, Wait: wait})
}

// CloseWatch ends a watch that was kept.
func (g *Guest) CloseWatch(ctx context.Context, id string) error {
	return g.do(ctx, wire.CloseWatch, id)
}
