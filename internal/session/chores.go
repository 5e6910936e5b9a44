package session

import (
	"context"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// Chore is something that a sweep should do. Do looks again first, since the
// session may have moved on.
type Chore struct {
	api.SweepAction
	Do func(context.Context) error
	// Moot, unless nil, reports after Do that there was nothing left to do.
	Moot func() bool
}

// chore returns a chore that acts during the session's turn if due still holds then.
func (s *Session) chore(action, reason string, due func() bool, act func(context.Context) error) Chore {
	acted := false
	return Chore{
		Action: action, Kind: "session", Name: s.id, Reason: reason,
		Moot: func() bool { return !acted },
		Do: func(ctx context.Context) error {
			err := s.locked(ctx, func(ctx context.Context) error {
				if acted = due(); !acted {
					return nil
				}
				return act(ctx)
			})
			if fault.Is(err, fault.NotFound) {
				return nil
			}
			return err
		},
	}
}

// Chores lists what the sessions' own records call for: re-adoption, repeated
// cleanup, expiry and the disk cap.
func (m *Manager) Chores() (chores []Chore) {
	var staying []*Session
	for _, s := range m.tended() {
		switch {
		case s.unadopted():
			chores = append(chores, s.chore("adopt", "an earlier server left it running", s.unadopted, s.adopt))
		case s.cleanupFailed():
			chores = append(chores, s.chore("clean up", "an earlier try failed", s.cleanupFailed, s.retryCleanup))
		case s.expired():
			chores = append(chores, s.chore("expire", "it was not used within its TTL", s.expired, s.expire))
			continue
		}
		staying = append(staying, s)
	}
	for _, s := range m.overDiskCap(staying) {
		chores = append(chores, s.chore("remove", "it has no unapplied changes, and sessions are over the disk cap", s.evictable, s.destroy))
	}
	return slices.Concat(chores, m.spareChores(), m.setupChores())
}

func (s *Session) cleanupFailed() bool {
	state, _ := s.view()
	return state == api.StateCleanupFailed
}

func (s *Session) retryCleanup(ctx context.Context) error {
	if _, rec := s.view(); rec.Removing {
		return s.destroy(ctx)
	}
	return s.releaseSandbox(ctx, sandbox.Broken)
}

// Claims says which of a provider's resources the sessions still want.
type Claims struct {
	m        *Manager
	provider provider.Provider
	names    map[string]*Session
	kept     map[string]bool // for later sessions
}

// Claims looks at the sessions of one provider. Call it after listing the
// provider's resources: a session claims a name before it makes the resource.
func (m *Manager) Claims(name string, p provider.Provider) Claims {
	m.reuse.mu.Lock()
	defer m.reuse.mu.Unlock()
	claims := Claims{m: m, provider: p, names: map[string]*Session{}, kept: m.reuse.kept()}
	for _, s := range m.all() {
		if state, rec := s.view(); rec.Plan.Provider == name && state != api.StateClosed {
			claims.names[rec.Sandbox], claims.names[rec.Volume], claims.names[rec.Layer] = s, s, s
		}
	}
	return claims
}

// Has reports whether a session wants a resource.
func (c Claims) Has(name string) bool { return c.names[name] != nil || c.kept[name] }

// RemoveSandbox removes an unclaimed sandbox, unless its session has since made one of the same name.
func (c Claims) RemoveSandbox(ctx context.Context, name string) error {
	remove := func(ctx context.Context) error {
		_, err := sandbox.Release(ctx, c.provider, name, sandbox.Killed)
		return err
	}
	c.m.mu.Lock()
	s := c.m.byID[sandbox.SessionOf(c.m.db.Installation, name)]
	c.m.mu.Unlock()
	if s == nil {
		return remove(ctx)
	}
	return s.chore("", "", func() bool {
		_, rec := s.view()
		return rec.Sandbox != name
	}, remove).Do(ctx)
}

// Mismatches lists the chores for sessions whose resources are not as their records say.
func (c Claims) Mismatches(ctx context.Context, resources []provider.Resource) (chores []Chore) {
	listed := map[string]provider.Resource{}
	for _, resource := range resources {
		listed[resource.Name] = resource
	}
	for name, s := range c.names {
		resting := func() bool {
			state, _ := s.view()
			return state == api.StateParked
		}
		state, rec := s.view()
		resource, found := listed[name]
		switch {
		case name == "" || !c.m.Tends(s.owner):
		case name == rec.Volume && !found && resting():
			chores = append(chores, s.chore("mark lost", "its volume is missing", resting, func(ctx context.Context) error {
				if err := s.checkVolume(ctx, c.provider); !fault.Is(err, fault.Conflict) {
					return err
				}
				return nil
			}))
		case name == rec.Sandbox && found && resource.State != provider.Stopped && resting():
			stillRuns := func() bool { // it may have been parked since the listing
				if !resting() {
					return false
				}
				ctx, cancel := sandbox.Patiently(ctx)
				defer cancel()
				status, err := c.provider.Inspect(ctx, name)
				return !fault.Is(err, fault.NotFound) && status.State != provider.Stopped
			}
			chores = append(chores, s.chore("stop", "it is parked but has processes", stillRuns, func(ctx context.Context) error {
				return s.dropSandbox(ctx, sandbox.Ended)
			}))
		case name == rec.Sandbox && state == api.StateFrozen && (!found || resource.State == provider.Stopped):
			chores = append(chores, s.chore("park", "its frozen sandbox is gone", func() bool {
				state, _ := s.view()
				return state == api.StateFrozen
			}, s.adopt))
		}
	}
	return chores
}

func hasResource(resources []provider.Resource, name string) bool {
	return slices.ContainsFunc(resources, func(r provider.Resource) bool { return r.Name == name })
}
