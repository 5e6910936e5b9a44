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
	s := side{Root: root, trusted: index + ".trusted", working: index + ".working"}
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
	reserved := v.lib.newReservation(ctx)
	defer reserved.release()
	if err := reserved.grow(v.lib.roughEntries(to.Workspace) + v.lib.roughEntries(to.Home)); err != nil {
		return err
	}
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
		stamped, err := treesync.Restore(ctx, guest.Conn(), s.Dir, vouched(target, v.lib.memory.index(s.trusted)), reserved.grow, v.lib.send)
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
