package treesync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/tree"
)

const (
	manyEntries = 1000
	tidyAfter   = 2 * time.Second
)

// Register serves the methods of this package, one at a time: a guest has few threads to spare.
func Register(routes wire.Routes) {
	turn := make(chan struct{}, 1)
	tidy := time.AfterFunc(tidyAfter, debug.FreeOSMemory)
	tidy.Stop()
	handle := func(method wire.Method[Dir, wire.None], serve func(context.Context, exchange, Dir, tree.Manifest) (int, error)) {
		method.HandleStream(routes, func(ctx context.Context, dir Dir, accept func(wire.None) *wire.Stream) error {
			turn <- struct{}{}
			defer func() { <-turn }()
			// Manifests are a few large objects: collecting them as they grow would cost more than the scan.
			defer debug.SetGCPercent(debug.SetGCPercent(400))
			x := newExchange(accept(wire.None{}))
			given, err := tree.ReadDelta(x.in, nil)
			if err != nil {
				return err
			}
			entries, err := serve(ctx, x, dir, tree.Manifest(given))
			if err != nil {
				x.writeReport(nil, explain(err))
			}
			if entries > manyEntries {
				tidy.Reset(tidyAfter)
			}
			return x.out.Flush()
		})
	}
	handle(restore, serveRestore)
	handle(capture, serveCapture)
}

func explain(err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fault.New(fault.Exhausted, "%w", err).Fix("free some space, or raise --disk")
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return fault.New(fault.Denied, "%w", err)
	case errors.Is(err, fs.ErrNotExist):
		return fault.New(fault.NotFound, "%w", err)
	}
	return err
}

func serveRestore(ctx context.Context, x exchange, dir Dir, target tree.Manifest) (int, error) {
	content := &io.LimitedReader{R: x.in}
	stamped, err := tree.Restore(ctx, dir.Root, target, tree.RestoreOptions{Leave: dir.Leave, Sealed: dir.Sealed}, func(missing []int) (io.Reader, error) {
		for _, i := range missing {
			content.N += target[i].Size
		}
		x.writeReport(nil, nil)
		return content, x.writePlaces(missing)
	})
	if err != nil {
		_, _ = io.Copy(io.Discard, content) // the server reads the report once it has sent everything
		return len(target), err
	}
	x.writeReport(nil, nil)
	tree.WriteDelta(x.out, target.DeltaTo(stamped), tree.Times|tree.Stamps)
	return len(target), nil
}

func serveCapture(ctx context.Context, x exchange, dir Dir, index tree.Manifest) (int, error) {
	listing, skipped, err := tree.Scan(ctx, dir.Root, tree.ScanOptions{
		Earlier: index, ListOnly: true, Force: true,
		Skip: func(path string, _ tree.Kind) bool { return slices.Contains(dir.Leave, path) },
	})
	if err != nil {
		return len(index), err
	}
	var delta tree.Delta
	for old, now := range tree.Pairs(index, listing) {
		if now == nil {
			delta = append(delta, tree.Entry{Path: old.Path})
		} else if old == nil || *old != *now || now.Kind == tree.File && !old.Untouched(now) {
			delta = append(delta, *now)
		}
	}
	x.writeReport(skipped, nil)
	tree.WriteDelta(x.out, delta, tree.Times|tree.Stamps)
	if err := x.out.Flush(); err != nil {
		return len(listing), err
	}
	wanted, err := x.readPlaces(listing)
	if err != nil || len(wanted) == 0 {
		return len(listing), err
	}
	return len(listing), x.sendFiles(dir.Root, listing, wanted)
}

// sendFiles leaves it to the caller to report the error that it returns.
func (x exchange) sendFiles(root string, listing tree.Manifest, wanted []int) error {
	files, err := tree.NewReader(root, true)
	if err != nil {
		tree.WriteNumber(x.out, 0)
		tree.WriteNumber(x.out, fileFailed)
		return err
	}
	defer files.Close()
	for _, i := range wanted {
		content, err := files.Open(listing[i].Path)
		if err == nil {
			// What a running command appends from now on is for the next capture.
			_, err = tree.WriteContent(x.out, io.LimitReader(content, listing[i].Size))
			_ = content.Close()
		} else {
			tree.WriteNumber(x.out, 0)
		}
		switch {
		case err == nil:
			tree.WriteNumber(x.out, fileSent)
		case tree.Vanished(err):
			tree.WriteNumber(x.out, fileGone)
		default:
			tree.WriteNumber(x.out, fileFailed)
			return err
		}
	}
	return nil
}
