package session

import (
	"context"
	"slices"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/store"
)

const (
	storedSetups store.Reusable[cachedSetup] = "setup"
	storedSpares store.Reusable[spare]       = "spare"
)

// reuse holds what outlives the session that made it. A volume or a layer moves
// between it and a session only under mu, so whoever holds mu sees every claim.
type reuse struct {
	mu      sync.Mutex // taken before a session's
	spares  []*spare
	setups  map[string]cachedSetup   // by the id of their key
	running map[string]chan struct{} // setups under way; closed when they end

	snapshots    map[string]Snapshot
	snapshotting sync.Mutex // keeps their commits in order; taken before mu
}

// loadReusables takes the spares out of the store, and saveSpares puts them back.
// After a crash the store therefore names none, which a session might have taken.
func (m *Manager) loadReusables(ctx context.Context) error {
	m.reuse.setups, m.reuse.running = map[string]cachedSetup{}, map[string]chan struct{}{}
	if err := m.loadSnapshots(ctx); err != nil {
		return err
	}
	setups, err := storedSetups.All(ctx, m.db)
	if err != nil {
		return err
	}
	for _, setup := range setups {
		m.reuse.setups[setup.Key.id()] = setup
	}
	spares, err := storedSpares.All(ctx, m.db)
	if err != nil || len(spares) == 0 {
		return err
	}
	return m.db.Write(ctx, func(tx *store.Tx) error {
		m.reuse.spares = nil
		for _, stored := range spares {
			if err := storedSpares.Delete(tx, stored.Volume); err != nil {
				return err
			}
			m.reuse.spares = append(m.reuse.spares, &stored)
		}
		return nil
	})
}

func (m *Manager) saveSpares(ctx context.Context) error {
	m.reuse.mu.Lock()
	spares := slices.DeleteFunc(m.reuse.spares, func(s *spare) bool { return s.pending != nil })
	m.reuse.spares = nil
	m.reuse.mu.Unlock()
	if len(spares) == 0 {
		return nil
	}
	return m.db.Write(context.WithoutCancel(ctx), func(tx *store.Tx) error {
		for _, s := range spares {
			if err := storedSpares.Put(tx, s.Volume, *s); err != nil {
				return err
			}
		}
		return nil
	})
}

// kept returns the names of the resources that spares, cached setups and snapshots hold. r.mu is held.
func (r *reuse) kept() map[string]bool {
	names := map[string]bool{}
	for _, s := range r.spares {
		names[s.Volume], names[s.sandbox] = true, true
	}
	for _, setup := range r.setups {
		names[setup.Layer] = true
	}
	for _, snapshot := range r.snapshots {
		names[snapshot.Origin.Layer] = true
	}
	return names
}

// dropLayer removes a root layer unless a cached setup or a session but leaving still has it.
func (m *Manager) dropLayer(ctx context.Context, p provider.Provider, layer string, leaving *Session) error {
	committer, ok := p.(provider.Committer)
	if !ok || layer == "" {
		return nil
	}
	m.reuse.mu.Lock()
	wanted := m.reuse.kept()[layer] || slices.ContainsFunc(m.all(), func(s *Session) bool {
		state, rec := s.view()
		return s != leaving && rec.Layer == layer && state != api.StateClosed
	})
	m.reuse.mu.Unlock()
	if wanted {
		return nil
	}
	return committer.RemoveLayer(ctx, layer)
}

// CollectContent frees the stored content that nothing needs, and returns how many bytes that was.
func (m *Manager) CollectContent(ctx context.Context) (int64, error) {
	roots := map[string][]string{}
	m.reuse.mu.Lock()
	for _, setup := range m.reuse.setups {
		roots[setup.Key.Owner] = append(roots[setup.Key.Owner], setup.Given, setup.Files.Workspace, setup.Files.Home)
	}
	for _, snapshot := range m.reuse.snapshots {
		from, rec := snapshot.Origin.From, record{Files: snapshot.Origin.Files}
		roots[snapshot.Owner] = append(append(roots[snapshot.Owner], from.Workspace, from.Home, snapshot.Origin.Surroundings), rec.trees()...)
	}
	m.reuse.mu.Unlock()
	for _, s := range m.all() {
		_, rec := s.view()
		roots[s.owner] = append(roots[s.owner], rec.trees()...)
	}
	return m.workspaces.Collect(ctx, roots, m.config.Retention.UnusedContent.Std())
}
