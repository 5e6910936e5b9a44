package link

import (
	"context"
	"errors"
	"io"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// Stat describes a file or, with follow, what a link leads to. Here and below,
// a relative path starts at the workdir, and procfs is refused.
func (g *Guest) Stat(ctx context.Context, path string, follow bool) (api.FileInfo, error) {
	return wire.Stat.As(g.access).Call(ctx, g.conn, wire.Lookup{Path: path, Follow: follow})
}

// List describes a directory's entries, in order of name.
func (g *Guest) List(ctx context.Context, path string) ([]api.FileInfo, error) {
	return wire.ListDir.As(g.access).Call(ctx, g.conn, path)
}

// File is the content of a regular file. It gives exactly Length bytes, or an error.
type File struct {
	Info   api.FileInfo
	Length int64

	ctx     context.Context
	unwatch func() bool
	stream  *wire.Stream
	left    int64
}

// ReadFile opens length bytes of a file from offset on; all the rest if length is zero or less.
func (g *Guest) ReadFile(ctx context.Context, path string, offset, length int64) (*File, error) {
	part := wire.FileRange{Path: path, Offset: offset, Length: length}
	info, stream, err := wire.ReadFile.As(g.access).Open(ctx, g.conn, part)
	if err != nil {
		return nil, err
	}
	if info.Size < 0 {
		stream.Abort()
		return nil, misbehaved(errors.New("a negative size"))
	}
	length = part.Within(info.Size)
	return &File{Info: info, Length: length, left: length, ctx: ctx, stream: stream, unwatch: context.AfterFunc(ctx, stream.Abort)}, nil
}

func (f *File) Read(p []byte) (int, error) {
	if f.left == 0 {
		return 0, io.EOF
	}
	n, err := f.stream.Read(p[:min(int64(len(p)), f.left)])
	f.left -= int64(n)
	switch {
	case err == nil:
		return n, nil
	case f.ctx.Err() != nil:
		return n, context.Cause(f.ctx)
	}
	return n, fault.New(fault.Unavailable, "the file ended %d bytes early: it shrank, or the connection to the sandbox broke", f.left)
}

// Close stops the transfer.
func (f *File) Close() error {
	f.unwatch()
	f.stream.Abort()
	return nil
}

// WriteFile replaces a file, or what a link leads to, once all of r has arrived,
// and makes its parents. A mode of zero keeps that of the old file, or gives 0644.
func (g *Guest) WriteFile(ctx context.Context, path string, mode uint32, r io.Reader) error {
	return g.Put(ctx, wire.NewFile{Path: path, Mode: mode}, r)
}

// Mkdir makes a directory and its parents. One that exists is not an error.
func (g *Guest) Mkdir(ctx context.Context, path string) error {
	return g.do(ctx, wire.Mkdir.As(g.access), path)
}

// Remove removes a file, a link or an empty directory; with recursive, any directory.
func (g *Guest) Remove(ctx context.Context, path string, recursive bool) error {
	return g.do(ctx, wire.Remove.As(g.access), wire.Removal{Path: path, Recursive: recursive})
}

// Rename moves a file within its filesystem, replacing what is there, and makes the new parents.
func (g *Guest) Rename(ctx context.Context, from, to string) error {
	return g.do(ctx, wire.Rename.As(g.access), wire.Renaming{From: from, To: to})
}

// Symlink makes a link at path, and its parents.
func (g *Guest) Symlink(ctx context.Context, target, path string) error {
	return g.do(ctx, wire.Symlink.As(g.access), wire.NewLink{Path: path, Target: target})
}

// DiskUsed returns the bytes that count towards the disk limit, as of some seconds ago. It is zero unless the limit is monitored.
func (g *Guest) DiskUsed(ctx context.Context) (int64, error) {
	return wire.DiskUsed.Call(ctx, g.conn, wire.None{})
}

// Find returns the first thousand paths that match. They may hold a needle themselves.
func (g *Guest) Find(ctx context.Context, find wire.Find) ([]string, error) {
	return wire.FindFiles.Call(ctx, g.conn, find)
}
