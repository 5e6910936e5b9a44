package session

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/workspace"
)

const maxCachedSetups = 1000

// cachedSetup is all that a successful setup left.
type cachedSetup struct {
	Key     setupKey `json:"key"`
	Project string   `json:"project,omitempty"`
	Given   string   `json:"given,omitempty"` // the tree that setup saw, to explain a later miss

	Files    workspace.Snapshot `json:"files"`
	Image    string             `json:"image"` // its ID
	Layer    string             `json:"layer,omitempty"`
	Exported exported           `json:"exported,omitzero"`

	Bytes   int64     `json:"bytes"`
	Created time.Time `json:"created"`
	Used    time.Time `json:"used"`
}

func (m *Manager) expiredSetup(setup cachedSetup) bool {
	return time.Since(setup.Created) > m.config.Retention.CacheTTL.Std()
}

// findSetup gives the session the layer and the variables of a cached setup.
// If there is none, or use is false, the session is to run setup, and others with
// its key wait until it calls done.
func (s *Session) findSetup(ctx context.Context, key setupKey, use bool) (found *cachedSetup, done func(), err error) {
	r, id := &s.m.reuse, key.id()
	for {
		r.mu.Lock()
		setup, cached := r.setups[id]
		running := r.running[id]
		switch {
		case cached && use && !s.m.expiredSetup(setup):
			setup.Used = time.Now()
			r.setups[id] = setup
			s.update(func() { s.rec.Layer, s.rec.Exported = setup.Layer, setup.Exported })
			r.mu.Unlock()
			return &setup, nil, nil
		case running != nil && !use:
			r.mu.Unlock()
			return nil, func() {}, nil
		case running == nil:
			running = make(chan struct{})
			r.running[id] = running
			r.mu.Unlock()
			return nil, func() {
				r.mu.Lock()
				defer r.mu.Unlock()
				delete(r.running, id)
				close(running)
			}, nil
		}
		r.mu.Unlock()
		s.status("waiting for the same setup in another session")
		select {
		case <-running:
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
}

// keepSetup caches a setup, and makes room for it. The sweep removes the layers and the content of what goes.
func (m *Manager) keepSetup(ctx context.Context, setup cachedSetup) error {
	id := setup.Key.id()
	m.reuse.mu.Lock()
	m.reuse.setups[id] = setup
	m.reuse.mu.Unlock()
	changed := []string{id}
	for _, surplus := range m.surplusSetups() {
		m.forgetSetup(surplus)
		changed = append(changed, surplus.Key.id())
	}
	return m.saveSetups(ctx, changed...)
}

// forgetSetup leaves alone a newer setup with the same key.
func (m *Manager) forgetSetup(setup cachedSetup) {
	m.reuse.mu.Lock()
	defer m.reuse.mu.Unlock()
	if id := setup.Key.id(); m.reuse.setups[id].Created.Equal(setup.Created) {
		delete(m.reuse.setups, id)
	}
}

// saveSetups brings the store up to date with memory. It looks during the commit, so the last one wins.
func (m *Manager) saveSetups(ctx context.Context, ids ...string) error {
	return m.db.Write(context.WithoutCancel(ctx), func(tx *store.Tx) (err error) {
		for i := 0; i < len(ids) && err == nil; i++ {
			m.reuse.mu.Lock()
			setup, cached := m.reuse.setups[ids[i]]
			m.reuse.mu.Unlock()
			if cached {
				err = storedSetups.Put(tx, ids[i], setup)
			} else {
				err = storedSetups.Delete(tx, ids[i])
			}
		}
		return err
	})
}

// surplusSetups returns those that have expired, and the longest unused of those over the cap.
func (m *Manager) surplusSetups() (surplus []cachedSetup) {
	m.reuse.mu.Lock()
	setups := slices.Collect(maps.Values(m.reuse.setups))
	m.reuse.mu.Unlock()
	setups = slices.DeleteFunc(setups, func(setup cachedSetup) bool { return !m.Tends(setup.Key.Owner) })
	slices.SortFunc(setups, func(a, b cachedSetup) int { return b.Used.Compare(a.Used) })
	room, places := int64(m.config.Retention.CacheSize), maxCachedSetups
	for _, setup := range setups {
		if m.expiredSetup(setup) || setup.Bytes >= room || places == 0 {
			surplus = append(surplus, setup)
		} else {
			room, places = room-setup.Bytes, places-1
		}
	}
	return surplus
}

func (m *Manager) setupChores() (chores []Chore) {
	for _, setup := range m.surplusSetups() {
		id, reason := setup.Key.id(), "the cache is over its size"
		if m.expiredSetup(setup) {
			reason = "it has expired"
		}
		chores = append(chores, Chore{
			Action: "remove", Kind: "cached setup", Name: id[:12], Reason: reason,
			Do: func(ctx context.Context) error {
				m.forgetSetup(setup)
				return m.saveSetups(ctx, id)
			},
		})
	}
	return chores
}
