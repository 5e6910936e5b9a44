package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/workspace"
)

const (
	maxSpares           = 16
	maxSparesPerProject = 4
	spareLife           = 24 * time.Hour
	largeSpare          = 3000 // entries, which take about as long to check as a sandbox takes to start
)

// spare is a volume that holds roughly what a project's next session needs.
// Restoring it costs a look at each file, and leaves nothing of its past.
type spare struct {
	Key    spareKey  `json:"key"`
	Volume string    `json:"volume"`
	Since  time.Time `json:"since"`

	pending chan struct{} // closed, then nil, when it can be taken
	awaited bool
	sandbox string // that fills it
}

// spareKey says which sessions may share a volume, one after another.
type spareKey struct {
	Owner    string   `json:"owner"`
	Provider string   `json:"provider"`
	Project  string   `json:"project"`
	Disk     api.Size `json:"disk"`
}

// spareKey reports false for a session whose volume is not worth keeping, or
// may have files that an ordinary guest cannot reset.
func (s *Session) spareKey(h host, rec *record) (spareKey, bool) {
	p := &rec.Plan
	filled := p.Tree != "" || len(p.Setup.Commands) > 0
	ok := h.ReuseVolumes && filled && !isSeeded(p) && !p.Agent.Root
	return spareKey{Owner: s.owner, Provider: p.Provider, Project: p.Project, Disk: p.Limits.Disk}, ok
}

// takeSpare gives the session a spare volume, if there is one or one is being filled.
func (s *Session) takeSpare(ctx context.Context, h host) bool {
	_, rec := s.view()
	key, ok := s.spareKey(h, &rec)
	for ok {
		taken, pending := s.m.reuse.take(key, func(volume string) { s.update(func() { s.rec.Volume = volume }) })
		if pending == nil {
			return taken
		}
		select {
		case <-pending:
		case <-ctx.Done():
			return false
		}
	}
	return false
}

func (r *reuse) take(key spareKey, claim func(volume string)) (taken bool, pending <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, s := range slices.Backward(r.spares) {
		if s.Key == key && s.pending == nil {
			claim(s.Volume)
			r.spares = slices.Delete(r.spares, i, i+1)
			return true, nil
		}
	}
	for _, s := range r.spares {
		if s.Key == key && !s.awaited {
			s.awaited = true
			return false, s.pending
		}
	}
	return false, nil
}

// offer adds a pending spare, unless its project has so many already.
func (r *reuse) offer(s *spare, enough int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.spares {
		if other.Key == s.Key {
			enough--
		}
	}
	if enough > 0 {
		s.Since, s.pending = time.Now(), make(chan struct{})
		r.spares = append(r.spares, s)
	}
	return enough > 0
}

// settleSpare makes a pending spare available, or withdraws it.
func (m *Manager) settleSpare(s *spare, usable bool) {
	m.reuse.mu.Lock()
	close(s.pending)
	s.pending, s.sandbox = nil, ""
	if !usable {
		m.reuse.spares = slices.DeleteFunc(m.reuse.spares, func(other *spare) bool { return other == s })
	}
	crowded := len(m.reuse.spares) > maxSpares
	m.reuse.mu.Unlock()
	if crowded {
		m.inflight.spawn(func(ctx context.Context) {
			for _, chore := range m.spareChores() {
				_ = chore.Do(ctx) // the sweep removes what this leaves
			}
		})
	}
}

// offerVolume claims the volume of a session that is about to go as a spare. It returns nil if it is not wanted.
func (s *Session) offerVolume(ctx context.Context) *spare {
	state, rec := s.view()
	if !awake(state) && state != api.StateParked || rec.Files.HadRoot {
		return nil
	}
	h, err := s.m.host(ctx, rec.Plan.Provider)
	key, ok := s.spareKey(h, &rec)
	if offered := (&spare{Key: key, Volume: rec.Volume}); err == nil && ok && s.m.reuse.offer(offered, maxSparesPerProject) {
		return offered
	}
	return nil
}

// prepareSpare fills a volume in the background for the next session of a
// project, when this one keeps its own.
func (s *Session) prepareSpare() {
	s.m.inflight.spawn(func(ctx context.Context) {
		_, rec := s.view()
		h, err := s.m.host(ctx, rec.Plan.Provider)
		key, ok := s.spareKey(h, &rec)
		if err != nil || !ok {
			return
		}
		spec := s.spareSpec(h, &rec, s.m.resourceName(provider.KindVolume))
		made := &spare{Key: key, Volume: spec.Volume, sandbox: spec.Name}
		if !s.m.reuse.offer(made, 1) {
			return
		}
		err = h.CreateVolume(ctx, provider.VolumeSpec{Name: spec.Volume, Labels: provider.Labels{Created: time.Now()}, Size: spec.Limits.Disk})
		if err == nil {
			err = s.sealSpare(ctx, h, spec, &rec)
		}
		s.finishSpare(ctx, h, made, err)
	})
}

// tidySpare settles the volume of a session that has gone. A large one is first restored in the
// background, so that the next session need not wait for a look at each file.
func (s *Session) tidySpare(ctx context.Context, offered *spare) {
	_, rec := s.view()
	h, err := s.m.host(ctx, rec.Plan.Provider)
	if err != nil || !h.QuickStart || !s.startedLarge(&rec) {
		s.m.settleSpare(offered, true)
		return
	}
	spec := s.spareSpec(h, &rec, offered.Volume)
	s.m.reuse.mu.Lock()
	offered.sandbox = spec.Name
	s.m.reuse.mu.Unlock()
	// A server that stops meanwhile gives the volume up.
	s.m.inflight.spawn(func(ctx context.Context) {
		s.finishSpare(ctx, h, offered, s.sealSpare(ctx, h, spec, &rec))
	})
}

func (s *Session) startedLarge(rec *record) bool {
	lib, err := s.Library()
	if err != nil {
		return false
	}
	workspace, _ := lib.Manifest(rec.Files.Baseline.Start)
	home, _ := lib.Manifest(rec.Files.StartHome)
	return len(workspace)+len(home) >= largeSpare
}

// spareSpec describes a sandbox of no session, in which only the guest runs.
func (s *Session) spareSpec(h host, rec *record, volume string) provider.Spec {
	spec := s.spec(h, rec, api.PhaseAgent)
	spec.Labels = provider.Labels{Session: store.NewID(), Phase: api.PhaseAgent, Created: time.Now()}
	spec.Volume, spec.Layer = volume, ""
	spec.Name = sandbox.Name(s.m.db.Installation, spec)
	return spec
}

// sealSpare gives a volume the files with which the session's agent phase began.
func (s *Session) sealSpare(ctx context.Context, h host, spec provider.Spec, rec *record) error {
	b, err := sandbox.Acquire(ctx, sandbox.Request{
		Provider: h.Provider, Spec: spec, Key: s.m.db.Key, Settings: wire.Settings{Workdir: spec.Workdir},
		Prepare: func(context.Context, *link.Guest) error { return nil },
	})
	if err != nil {
		return err
	}
	err = s.m.transfer(ctx, s.owner, spec.Volume, &rec.Plan, func(ctx context.Context, v *workspace.Volume) error {
		if err := v.Restore(ctx, b.Guest, workspace.Snapshot{Workspace: rec.Files.Baseline.Start, Home: rec.Files.StartHome}); err != nil {
			return err
		}
		v.Seal()
		return nil
	})
	_ = b.Guest.Close()
	_, releaseErr := sandbox.Release(ctx, h.Provider, spec.Name, sandbox.Killed)
	return errors.Join(err, releaseErr)
}

// finishSpare settles a pending spare, or removes it after a failure.
func (s *Session) finishSpare(ctx context.Context, h host, pending *spare, err error) {
	if err != nil {
		err = errors.Join(err, s.m.removeVolume(ctx, h.Provider, s.owner, pending.Volume))
	}
	if s.m.settleSpare(pending, err == nil); err != nil && ctx.Err() == nil {
		s.m.log.Printf("prepare a spare volume: %v", err)
	}
}

// spareChores removes the spares that are old, or the oldest of too many.
func (m *Manager) spareChores() (chores []Chore) {
	m.reuse.mu.Lock()
	defer m.reuse.mu.Unlock()
	slices.SortStableFunc(m.reuse.spares, func(a, b *spare) int { return a.Since.Compare(b.Since) })
	for i, s := range m.reuse.spares {
		if s.pending == nil && (i < len(m.reuse.spares)-maxSpares || time.Since(s.Since) > spareLife) {
			chores = append(chores, Chore{
				Action: "remove", Kind: string(provider.KindVolume), Name: s.Volume, Reason: "it is a spare that no session took",
				Do: func(ctx context.Context) error { return m.dropSpare(ctx, s) },
			})
		}
	}
	return chores
}

func (m *Manager) dropSpare(ctx context.Context, s *spare) error {
	m.reuse.mu.Lock()
	i := slices.Index(m.reuse.spares, s)
	if i >= 0 {
		m.reuse.spares = slices.Delete(m.reuse.spares, i, i+1)
	}
	m.reuse.mu.Unlock()
	if i < 0 {
		return nil // a session took it
	}
	p, err := m.providers.ForCleanup(ctx, s.Key.Provider)
	if err != nil {
		return err
	}
	return m.removeVolume(ctx, p, s.Key.Owner, s.Volume)
}
