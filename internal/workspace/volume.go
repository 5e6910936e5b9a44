package workspace

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/treesync"
	"github.com/airlock-run/airlock/internal/tree"
)

// Volume is the server's view of a provider's volume. Callers do not overlap
// calls for one volume.
//
// Each of its two directories has two indexes. The trusted one comes from the
// last restore, when no workload could have tampered with the guest, and is all
// that a later restore believes. The working one follows the captures.
type Volume struct {
	Home   string   // where the guest sees the home directory
	Mounts []string // paths in the sandbox that are not the volume's

	lib           *Library
	name, workdir string
}

// Volume returns the volume of a name, whose workspace the guest sees at workdir.
func (l *Library) Volume(name, workdir string) *Volume {
	return &Volume{Home: api.HomeDir, lib: l, name: name, workdir: workdir}
}

// side is a volume's workspace or its home.
type side struct {
	treesync.Dir
	trusted, working string // the paths of its indexes
}

func (v *Volume) side(root, name string) side {
	index := filepath.Join(v.lib.dir, "volumes", v.name+"."+name)
	s := side{Dir: treesync.Dir{Root: root}, trusted: index + ".trusted", working: index + ".working"}
	for _, mount := range append([]string{v.workdir, v.Home}, v.Mounts...) {
		if inside, ok := strings.CutPrefix(mount, root+"/"); ok {
			s.Leave = append(s.Leave, inside)
		}
	}
	return s
}

func (v *Volume) sides() [2]side {
	return [2]side{v.side(v.workdir, "workspace"), v.side(v.Home, "home")}
}

// Forget drops the indexes of a volume that is removed.
func (v *Volume) Forget() {
	v.lib.sealed.Delete(v.name)
	for _, s := range v.sides() {
		v.lib.memory.forget(s.trusted)
		v.lib.memory.forget(s.working)
	}
}

// Restore makes the volume equal a snapshot, whatever it holds, and sends only
// what is missing. No command may have run in the guest's sandbox.
func (v *Volume) Restore(ctx context.Context, guest *link.Guest, to Snapshot) error {
	return v.restore(ctx, guest, to, false)
}

// Fill is Restore for a volume that was just created. An empty tree costs nothing.
func (v *Volume) Fill(ctx context.Context, guest *link.Guest, with Snapshot) error {
	return v.restore(ctx, guest, with, true)
}

// Seal promises that nothing writes to a volume that was just restored before it is restored
// again. That restore then looks only at what differs. A seal does not outlive the server.
func (v *Volume) Seal() { v.lib.sealed.Store(v.name, nil) }

func (v *Volume) restore(ctx context.Context, guest *link.Guest, to Snapshot, empty bool) error {
	_, sealed := v.lib.sealed.LoadAndDelete(v.name)
	for i, id := range []string{to.Workspace, to.Home} {
		if empty && id == "" {
			continue
		}
		s := v.sides()[i]
		s.Sealed = sealed
		target, err := v.lib.Manifest(id)
		if err == nil {
			target, err = s.withMountPoints(target)
		}
		if err != nil {
			return err
		}
		stamped, err := treesync.Restore(ctx, guest.Conn(), s.Dir, vouched(target, v.lib.memory.index(s.trusted)), v.lib.send)
		if err != nil {
			return fmt.Errorf("fill %s: %w", s.Root, err)
		}
		v.lib.memory.setIndex(s.trusted, stamped)
		v.lib.memory.forget(s.working)
	}
	return nil
}

// withMountPoints adds the directories that lead to mounts, which cannot be removed.
func (s side) withMountPoints(target tree.Manifest) (tree.Manifest, error) {
	if s.Leave == nil {
		return target, nil
	}
	var points []tree.Entry
	for _, path := range s.Leave {
		points = append(points, tree.Entry{Path: path, Kind: tree.Dir, Mode: 0o755})
	}
	dirs, err := tree.Build(points)
	return dirs.Overlay(target), err
}

// vouched gives target the stamps of the files that index knows to be right.
func vouched(target, index tree.Manifest) tree.Manifest {
	if len(index) == 0 {
		return target
	}
	target = slices.Clone(target)
	for want, have := range tree.Pairs(target, index) {
		if want == nil || have == nil {
			// A directory's stamp vouches for its names.
			parent, _ := tree.Split(cmp.Or(want, have).Path)
			if dir := target.Find(parent); dir != nil {
				dir.Stamp = tree.Stamp{}
			}
		} else if want.Same(have) && want.ModTime == have.ModTime && want.Link == have.Link {
			want.Stamp = have.Stamp
		}
	}
	return target
}

func (l *Library) send(out *bufio.Writer, e *tree.Entry) error {
	content, err := l.Open(e.Hash)
	for left := e.Size; err == nil && left > 0; {
		if out.Available() == 0 {
			err = out.Flush()
			continue
		}
		piece := out.AvailableBuffer()[:min(int64(out.Available()), left)]
		if _, err = io.ReadFull(content, piece); err == nil {
			_, err = out.Write(piece)
		}
		left -= int64(len(piece))
	}
	return err
}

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
	c := &capture{batch: v.lib.newBatch(cmp.Or(options.MaxBytes, tree.MaxBytes))}
	defer c.close()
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
		listing, skipped, err := treesync.Capture(ctx, guest.Conn(), s.Dir, index, c)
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
	view   *view           // nil to read everything
	passed map[string]bool // files of unknown content that were not read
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

	// An ignored file is read only if nothing else can tell whether the workspace was written to.
	doubtful := c.view != nil && len(unknown) > 0 && !c.view.written(listing, true)
	c.passed = map[string]bool{}
	left := c.limit - c.read
	for _, i := range unknown {
		e := &listing[i]
		if c.view != nil && (!doubtful || e.Path == gitIndex) && !c.view.shows(e) {
			c.passed[e.Path] = true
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
	return slices.DeleteFunc(slices.Clone(listing), func(e tree.Entry) bool { return c.passed[e.Path] })
}
