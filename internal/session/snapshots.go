package session

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/workspace"
)

const (
	maxSnapshots = 1000 // for each owner

	storedSnapshots store.Reusable[Snapshot] = "snapshot"
)

// origin is all that a session needs in order to start as a copy of another.
type origin struct {
	Image    provider.Image     `json:"image"`
	Layer    string             `json:"layer,omitempty"`
	Exported exported           `json:"exported,omitzero"`
	Files    files              `json:"files,omitzero"`
	From     workspace.Snapshot `json:"from"`

	Surroundings string `json:"surroundings,omitempty"`
}

// origin describes the session's files now, or at a checkpoint. The caller has the turn.
func (s *Session) origin(ctx context.Context, checkpoint string, withSurroundings bool) (origin, error) {
	from, err := s.forkPoint(ctx, checkpoint)
	_, rec := s.view()
	var surroundings string
	if err == nil && withSurroundings {
		err = s.visit(ctx, func(b *box) error {
			return s.transfer(ctx, func(ctx context.Context, v *workspace.Volume) (err error) {
				wanted := wire.Surroundings{Since: rec.Pristine, Root: rec.Plan.Agent.Root}
				surroundings, err = v.CaptureSurroundings(ctx, b.Guest, wanted, 2*int64(rec.Plan.Limits.Disk)) // with room for headers
				return err
			})
		})
	}
	rec.Files.Managed.Inventory = from.Managed
	return origin{
		Surroundings: surroundings,

		Image: rec.Image, Layer: rec.Layer, Exported: rec.Exported, From: from.Files,
		Files: files{Baseline: rec.Files.Baseline, StartHome: rec.Files.StartHome, Latest: from.Files.Workspace, Commit: rec.Files.Commit, Managed: rec.Files.Managed},
	}, err
}

// inherit claims an origin's layer and files for a new session.
func (s *Session) inherit(o origin) {
	s.update(func() { s.rec.Image, s.rec.Layer, s.rec.Exported, s.rec.Files = o.Image, o.Layer, o.Exported, o.Files })
}

// startCopy takes a new session that has inherited an origin to its agent phase. The caller has the turn.
func (s *Session) startCopy(ctx context.Context, o origin) error {
	h, err := s.probe(ctx)
	if err == nil {
		err = s.admit(ctx)
	}
	if err != nil {
		return err
	}
	b, err := s.startWith(ctx, h, api.PhaseAgent, o.From)
	if err != nil {
		return err
	}
	if o.Surroundings != "" {
		err := s.transfer(ctx, func(ctx context.Context, v *workspace.Volume) error {
			return v.RestoreSurroundings(ctx, b.Guest, o.Surroundings, s.HasRoot())
		})
		if err != nil {
			b.disconnect()
			return err
		}
	}
	s.withdrawManaged(ctx, b)
	return s.beginAgent(ctx, b)
}

// Snapshot is a copy of a session's files that outlives the session.
type Snapshot struct {
	Name    string    `json:"name"` // unique for its owner
	Named   bool      `json:"named,omitempty"`
	Owner   string    `json:"owner"`
	Session string    `json:"session"`
	Created time.Time `json:"created"`
	Plan    plan.Plan `json:"plan"`
	Origin  origin    `json:"origin"`
}

func snapshotKey(owner, name string) string { return owner + "/" + name }

func (m *Manager) loadSnapshots(ctx context.Context) error {
	all, err := storedSnapshots.All(ctx, m.db)
	m.reuse.snapshots = map[string]Snapshot{}
	for _, snapshot := range all {
		m.reuse.snapshots[snapshotKey(snapshot.Owner, snapshot.Name)] = snapshot
	}
	return err
}

// Snapshot saves the session's files under a NAME or NAME:TAG, in place of any snapshot that has it.
func (s *Session) Snapshot(ctx context.Context, name string) (made Snapshot, err error) {
	base, tag, _ := strings.Cut(name, ":")
	if err := cmp.Or(plan.CheckName(base), plan.CheckName(tag)); err != nil {
		return made, err
	}
	if _, taken := s.m.FindSnapshot(s.owner, name); !taken && len(s.m.Snapshots(s.owner)) >= maxSnapshots {
		return made, fault.New(fault.TooLarge, "you have reached the limit of %d snapshots", maxSnapshots).Fix("delete some")
	}
	err = s.locked(ctx, func(ctx context.Context) error {
		from, err := s.origin(ctx, "", true)
		if err != nil {
			return err
		}
		_, rec := s.view()
		made = Snapshot{Name: cmp.Or(name, store.NewID()), Named: name != "", Owner: s.owner, Session: s.id, Created: time.Now(), Plan: rec.Plan, Origin: from}
		return s.m.putSnapshot(ctx, snapshotKey(s.owner, made.Name), &made)
	})
	return made, err
}

// RemoveSnapshot deletes a snapshot. Sessions that started from it are not affected.
func (m *Manager) RemoveSnapshot(ctx context.Context, owner, name string) error {
	if _, ok := m.FindSnapshot(owner, name); !ok {
		return errNoSnapshot(name)
	}
	return m.putSnapshot(ctx, snapshotKey(owner, name), nil)
}

// putSnapshot stores a snapshot or, for nil, deletes it. The sweep frees what is no longer needed.
func (m *Manager) putSnapshot(ctx context.Context, key string, snapshot *Snapshot) error {
	m.reuse.snapshotting.Lock()
	defer m.reuse.snapshotting.Unlock()
	err := m.db.Write(context.WithoutCancel(ctx), func(tx *store.Tx) error {
		if snapshot == nil {
			return storedSnapshots.Delete(tx, key)
		}
		return storedSnapshots.Put(tx, key, *snapshot)
	})
	if err != nil {
		return err
	}
	m.reuse.mu.Lock()
	defer m.reuse.mu.Unlock()
	if delete(m.reuse.snapshots, key); snapshot != nil {
		m.reuse.snapshots[key] = *snapshot
	}
	return nil
}

// Snapshots lists an owner's snapshots, newest first.
func (m *Manager) Snapshots(owner string) []Snapshot {
	m.reuse.mu.Lock()
	defer m.reuse.mu.Unlock()
	all := slices.DeleteFunc(slices.Collect(maps.Values(m.reuse.snapshots)), func(s Snapshot) bool { return s.Owner != owner })
	slices.SortFunc(all, func(a, b Snapshot) int { return b.Created.Compare(a.Created) })
	return all
}

// FindSnapshot finds one of an owner's snapshots.
func (m *Manager) FindSnapshot(owner, name string) (Snapshot, bool) {
	m.reuse.mu.Lock()
	defer m.reuse.mu.Unlock()
	snapshot, ok := m.reuse.snapshots[snapshotKey(owner, name)]
	return snapshot, ok
}

func errNoSnapshot(name string) error {
	return fault.New(fault.NotFound, "there is no snapshot %.80q", name).Fix("list the snapshots")
}

// startFromSnapshot takes the place of provision. What the files depend on comes from
// the snapshot, and so do variables that the plan lacks; the rest stays as planned.
func (s *Session) startFromSnapshot(ctx context.Context, name string) error {
	s.m.reuse.mu.Lock()
	snapshot, ok := s.m.reuse.snapshots[snapshotKey(s.owner, name)]
	s.inherit(snapshot.Origin)
	s.m.reuse.mu.Unlock()
	if !ok {
		return errNoSnapshot(name)
	}
	s.update(func() {
		p, was, env := &s.rec.Plan, snapshot.Plan, map[string]string{}
		maps.Copy(env, was.Env)
		maps.Copy(env, p.Env)
		p.Provider, p.Image, p.Workdir, p.Seed, p.Setup, p.Env = was.Provider, was.Image, was.Workdir, was.Seed, was.Setup, env
		s.takeRootIfOffered()
	})
	s.emit(api.EventNotice, "started from the snapshot %s", name)
	return s.startCopy(ctx, snapshot.Origin)
}

// takeRootIfOffered settles the plan's wish for root, once the image is known. s.mu is held.
func (s *Session) takeRootIfOffered() {
	agent := &s.rec.Plan.Agent
	agent.Root = agent.Root || agent.RootIfOffered && s.rec.Image.NoRoot == ""
}

// HasRoot reports whether the session's commands may ask for root.
func (s *Session) HasRoot() bool {
	_, rec := s.view()
	return rec.Plan.Agent.Root
}
