package workspace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/treesync"
	"github.com/airlock-run/airlock/internal/tree"
)

// maxLooks bounds how often a capture lists a directory. Three do for one at rest: the
// first finds that it was written to, the second reads the rules, the third what they adopt.
const maxLooks = 5

// CaptureOptions choose what Capture reads. The zero value is all of the workspace and the home.
type CaptureOptions struct {
	// Against limits the capture to what a diff against this baseline needs.
	Against *Baseline
	// MaxBytes bounds the content to read. Zero is tree.MaxBytes.
	MaxBytes int64
}

// Captured is the state of a volume.
type Captured struct {
	Snapshot
	Skipped []tree.Skipped // the first of what a tree cannot hold, by absolute path
	// Written, with Against, says whether anything but git's index differs from
	// the start of the agent phase, ignored files included.
	Written bool
	Bytes   int64 // of the files that were listed
}

// Capture stores the volume's files, at a cost of one stat for each and a read of those that changed.
func (v *Volume) Capture(ctx context.Context, guest *link.Guest, options CaptureOptions) (got Captured, err error) {
	c := &capture{batch: v.lib.newBatch(cmp.Or(options.MaxBytes, tree.MaxBytes)), reserved: v.lib.newReservation(ctx)}
	defer c.close()
	defer c.reserved.release()
	ids := []*string{&got.Workspace, &got.Home}
	if options.Against != nil {
		ids = ids[:1]
		if c.view, err = v.lib.view(*options.Against); err != nil {
			return got, err
		}
	}
	for i, id := range ids {
		s := v.sides()[i]
		index := v.lib.memory.index(s.working)
		if index == nil {
			index = v.lib.memory.index(s.trusted)
		}
		listing, skipped, err := c.look(ctx, guest, s.Dir, index)
		if err != nil {
			return got, fmt.Errorf("read %s: %w", s.Root, err)
		}
		for _, entry := range skipped {
			got.Skipped = append(got.Skipped, tree.Skipped{Path: s.Root + "/" + entry.Path, Reason: entry.Reason})
		}
		if got.Written = c.view != nil && c.view.written(listing, false); c.view != nil && !got.Written {
			*id = options.Against.Start
		} else if *id, err = c.saveWhole(c.known(listing)); err != nil {
			return got, err
		}
		got.Bytes += listing.Size()
		v.lib.memory.setIndex(s.working, listing)
	}
	return got, nil
}

// capture is the treesync.Receiver of one Capture.
type capture struct {
	*batch
	reserved *reservation

	view    *view         // nil to read everything
	passed  []*tree.Entry // files of unknown content that were not read, in order
	written bool          // the workspace is known to differ from the start
}

// look lists a directory, and again if what it read shows that a diff needs more.
func (c *capture) look(ctx context.Context, guest *link.Guest, dir treesync.Dir, index tree.Manifest) (tree.Manifest, []tree.Skipped, error) {
	for range maxLooks {
		if err := c.reserved.grow(len(index)); err != nil {
			return nil, nil, err
		}
		listing, skipped, err := treesync.Capture(ctx, guest.Conn(), dir, index, c.reserved.grow, c)
		if err != nil || len(c.passed) == 0 || !c.view.written(listing, false) {
			return listing, skipped, err
		}
		if err := c.commit(); err != nil {
			return nil, nil, err
		}
		c.written = true
		c.view.follow(listing)
		if !slices.ContainsFunc(c.passed, func(e *tree.Entry) bool { return c.view.needs(e, true) }) {
			return listing, skipped, c.view.failure()
		}
		index = listing
	}
	return nil, nil, fault.New(fault.Conflict, "what git ignores or tracks keeps changing").Fix("try again when the running command has ended")
}

func (c *capture) Choose(listing tree.Manifest) ([]int, error) {
	var unknown, wanted []int
	c.lib.mu.RLock()
	for i := range listing {
		if e := &listing[i]; e.Kind == tree.File && e.Hash != tree.EmptyHash {
			if _, stored := c.lib.index[e.Hash]; !stored {
				unknown = append(unknown, i)
			}
		}
	}
	c.lib.mu.RUnlock()

	c.written = c.written || c.view != nil && len(unknown) > 0 && c.view.written(listing, true)
	c.passed = nil
	left := c.limit - c.read
	for _, i := range unknown {
		e := &listing[i]
		if c.view != nil && !c.view.needs(e, c.written) {
			c.passed = append(c.passed, e)
			continue
		}
		if left -= e.Size; left < 0 {
			return nil, fault.New(fault.TooLarge, "with %q the changed files hold more than %s", e.Path, api.Size(c.limit)).Fix("remove the file")
		}
		wanted = append(wanted, i)
	}
	return wanted, c.view.failure()
}

// known leaves out the files that were not read.
func (c *capture) known(listing tree.Manifest) tree.Manifest {
	if len(c.passed) == 0 {
		return listing
	}
	known, passed := make(tree.Manifest, 0, len(listing)-len(c.passed)), c.passed
	for i := range listing {
		if len(passed) > 0 && passed[0].Path == listing[i].Path {
			passed = passed[1:]
		} else {
			known = append(known, listing[i])
		}
	}
	return known
}
