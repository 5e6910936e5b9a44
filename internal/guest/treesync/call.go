package treesync

import (
	"bufio"
	"context"
	"io"
	"slices"

	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/tree"
)

// call runs talk over a new stream, and ends it when ctx does.
func call(ctx context.Context, conn *wire.Conn, method wire.Method[Dir, wire.None], dir Dir, talk func(exchange, io.Writer) error) error {
	_, stream, err := method.Open(ctx, conn, dir)
	if err != nil {
		return err
	}
	defer stream.Abort()
	defer context.AfterFunc(ctx, stream.Abort)()
	if err = talk(newExchange(stream), stream); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Restore makes a directory equal target, as tree.Restore does, and returns
// target with the guest's stamps. send writes the content of one file.
func Restore(ctx context.Context, conn *wire.Conn, dir Dir, target tree.Manifest, reserve tree.Reserve, send func(*bufio.Writer, *tree.Entry) error) (stamped tree.Manifest, err error) {
	err = call(ctx, conn, restore, dir, func(x exchange, stream io.Writer) error {
		tree.WriteDelta(x.out, tree.Delta(target), tree.Hashes|tree.Times|tree.Stamps)
		if err := x.out.Flush(); err != nil {
			return err
		}
		if _, err := x.readReport(); err != nil {
			return err
		}
		missing, err := x.readPlaces(target)
		if err != nil {
			return err
		}
		if len(missing) > 0 {
			if err := sendAll(bufio.NewWriterSize(stream, tree.StreamBuffer), target, missing, send); err != nil {
				return err
			}
		}
		if _, err := x.readReport(); err != nil {
			return err
		}
		stamps, err := tree.ReadDelta(x.in, reserve)
		stamped = withStamps(target, stamps)
		return err
	})
	return stamped, err
}

func sendAll(out *bufio.Writer, m tree.Manifest, places []int, send func(*bufio.Writer, *tree.Entry) error) error {
	for _, i := range places {
		if err := send(out, &m[i]); err != nil {
			return err
		}
	}
	return out.Flush()
}

// withStamps takes nothing from the guest but what only it can know.
func withStamps(target tree.Manifest, stamps tree.Delta) tree.Manifest {
	if len(stamps) == 0 {
		return target
	}
	stamped := slices.Clone(target)
	for ours, theirs := range tree.Pairs(stamped, tree.Manifest(stamps)) {
		if ours != nil && theirs != nil {
			ours.Stamp, ours.ModTime = theirs.Stamp, theirs.ModTime
		}
	}
	return stamped
}

// Receiver takes the files of a capture.
type Receiver interface {
	// Choose returns the rising places of the files to read. Those that the
	// index does not vouch for are Unread.
	Choose(listing tree.Manifest) ([]int, error)
	// Put reads one file's content to its end.
	Put(content io.Reader) (tree.Hash, int64, error)
}

// Capture lists a directory and reads the files that to chooses. It returns the next index.
func Capture(ctx context.Context, conn *wire.Conn, dir Dir, index tree.Manifest, reserve tree.Reserve, to Receiver) (listing tree.Manifest, skipped []tree.Skipped, err error) {
	err = call(ctx, conn, capture, dir, func(x exchange, _ io.Writer) (err error) {
		tree.WriteDelta(x.out, tree.Delta(index), tree.Hashes|tree.Times|tree.Stamps)
		if err := x.out.Flush(); err != nil {
			return err
		}
		if skipped, err = x.readReport(); err != nil {
			return err
		}
		delta, err := tree.ReadDelta(x.in, reserve)
		if err != nil {
			return err
		}
		for i := range delta {
			if delta[i].Kind == tree.File {
				delta[i].Hash = tree.Hash{} // only content that arrives is believed
			}
		}
		if listing, err = index.Apply(delta); err != nil {
			return err
		}
		wanted, err := to.Choose(listing)
		if err != nil {
			return err
		}
		if err := x.writePlaces(wanted); err != nil {
			return err
		}
		if len(delta) == 0 && len(wanted) > 0 {
			listing = slices.Clone(listing) // it is still the caller's index
		}
		listing, err = x.receiveAll(listing, wanted, to)
		return err
	})
	return listing, skipped, err
}

// receiveAll writes to listing.
func (x exchange) receiveAll(listing tree.Manifest, wanted []int, to Receiver) (tree.Manifest, error) {
	var gone tree.Delta
	for _, i := range wanted {
		hash, size, err := to.Put(tree.ReadContent(x.in))
		if err != nil {
			return nil, err
		}
		outcome, err := tree.ReadNumber(x.in, fileFailed)
		if err == nil && outcome == fileFailed {
			_, err = x.readReport()
		}
		if err != nil {
			return nil, err
		}
		if outcome == fileSent {
			listing[i].Hash, listing[i].Size = hash, size
		} else {
			gone = append(gone, tree.Entry{Path: listing[i].Path})
		}
	}
	if gone == nil && len(wanted) > 0 {
		return listing, listing.Validate() // for the bytes in all
	}
	return listing.Apply(gone)
}
