// Package session is the life of a session: its two phases, its states and its
// events. Front doors call it; it drives sandboxes, workspaces and the gateway.
package session

import (
	"context"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// Session is a checked plan, a state and an event log, with durable files.
// Sandboxes come and go under it. Its methods are safe for concurrent use.
//
// The lock order is turn, saving, mu.
type Session struct {
	m                           *Manager
	id, owner, name, requestKey string
	created                     time.Time

	turn   chan struct{} // held through each change of sandbox or volume; see lock
	saving sync.Mutex    // keeps commits in the order of the changes that they hold
	stored bool          // the database has the session; guarded by saving

	locals sync.Map // see Local

	traffic traffic

	mu        sync.Mutex
	state     api.State
	rec       record
	unsaved   []api.Event
	changed   chan struct{} // closed and replaced at each commit
	removed   bool
	interrupt context.CancelCauseFunc // of whoever has the turn
	ousting   int                     // forced removals that wait for the turn
	giveWay   context.CancelCauseFunc // of the latest capture; see urgently
	overdue   int                     // urgent changes that have waited too long for the turn
	report    func(api.Progress)      // set while the session is being created
	network   network

	box       *box // nil unless connected to an agent-phase sandbox
	slot      *sandbox.Slot
	metered   *quota.Sandbox // of the latest slot; nil until this server has admitted the session
	clients   int            // leases held for callers
	commands  int            // commands known to be running
	transfers int            // restores and captures under way
	abandoned bool
	idle      *time.Timer
	termTimer *time.Timer
}

// ID returns the session's identifier: lower-case letters and digits.
func (s *Session) ID() string { return s.id }

// Owner returns the user whose session this is.
func (s *Session) Owner() string { return s.owner }

// Info describes the session. It never wakes it.
func (s *Session) Info() api.Session {
	state, rec := s.view()
	info := api.Session{
		ID: s.id, Name: s.name, Owner: s.owner, Labels: rec.Labels, State: state, Reason: rec.Reason,
		Profile: rec.Plan.Profile, Provider: rec.Plan.Provider, Image: rec.Plan.Image,
		Project: rec.Plan.Project, Workdir: rec.Plan.Workdir, Sandbox: rec.Sandbox,
		Limits: rec.Plan.Limits, Controls: rec.Controls, Withheld: rec.Exported.Withheld,
		Commit: rec.Files.Commit, Changed: rec.Files.Changed, Pinned: rec.Retention.Pinned, Timings: rec.Timings,
		CreatedAt: s.created, UsedAt: rec.UsedAt, ExpiresAt: expiry(state, &rec),
		Allow: ruleTexts(rec.Plan.Agent.Allow), MissingCredentials: s.missingCredentials(), Spend: rec.Spend, Budget: rec.Plan.Budget,
		Tightened: rec.Cuts,
	}
	return info
}

// Pin keeps the session's files until it is removed, or lets them expire again.
func (s *Session) Pin(ctx context.Context, pinned bool) error {
	s.update(func() { s.rec.Retention.Pinned, s.rec.UsedAt = pinned, time.Now() })
	return s.save(ctx)
}

// Usage reports what the session's sandbox has consumed. It never wakes it.
func (s *Session) Usage(ctx context.Context) (api.Usage, error) {
	state, rec := s.view()
	if !awake(state) && state != api.StateFrozen {
		return api.Usage{DiskBytes: rec.Files.Bytes}, nil
	}
	p, err := s.m.providers.ForCleanup(ctx, rec.Plan.Provider)
	if err != nil {
		return api.Usage{}, err
	}
	status, err := p.Inspect(ctx, rec.Sandbox)
	if fault.Is(err, fault.NotFound) {
		err = nil // it has just ended
	}
	status.Usage.DiskBytes = rec.Files.Bytes
	if b := s.liveBox(); b != nil {
		ctx, cancel := sandbox.Patiently(ctx)
		defer cancel()
		if used, err := b.Guest.DiskUsed(ctx); err == nil {
			status.Usage.DiskBytes = used
		}
	}
	return status.Usage, err
}

// lock waits for the session's turn. The context that it returns also ends when
// the session is removed by force or the server stops.
func (s *Session) lock(ctx context.Context) (_ context.Context, unlock func(), err error) {
	ctx, done, err := s.m.inflight.begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		defer done()
		return nil, nil, context.Cause(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unlock = func() {
		cancel(nil)
		<-s.turn
		done()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removed {
		unlock()
		return nil, nil, notFound(s.id)
	}
	if s.interrupt = cancel; s.ousting > 0 {
		cancel(s.errRemoved())
	}
	return ctx, unlock, nil
}

// locked runs a change during the session's turn.
func (s *Session) locked(ctx context.Context, change func(context.Context) error) error {
	ctx, unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return change(ctx)
}

// urgently is locked for a change that ends the sandbox. Once it has waited for pool.settle, the captures
// ahead of it are interrupted: a stalled guest would keep each for transferLimit, and they only read.
func (s *Session) urgently(ctx context.Context, change func(context.Context) error) error {
	count := func(by int) {
		s.update(func() {
			s.overdue += by
			s.interruptCaptureIfOverdue()
		})
	}
	timer := time.AfterFunc(s.m.config.Pool.Settle.Std(), func() { count(+1) })
	ctx, unlock, err := s.lock(ctx)
	if !timer.Stop() {
		count(-1)
	}
	if err != nil {
		return err
	}
	defer unlock()
	return change(ctx)
}

// interruptCaptureIfOverdue needs s.mu held. It spares a creation, which would be lost.
func (s *Session) interruptCaptureIfOverdue() {
	if s.overdue > 0 && s.giveWay != nil && !creating(s.state) {
		s.giveWay(fault.New(fault.Unavailable, "a park or a removal of session %s had waited for pool.settle, %s", s.id, s.m.config.Pool.Settle).Fix("try again"))
	}
}

// inBackground runs a change that no caller waits for, during the session's turn.
func (s *Session) inBackground(what string, change func(context.Context) error) {
	s.m.inflight.spawn(func(ctx context.Context) {
		if err := s.locked(ctx, change); err != nil && ctx.Err() == nil && !fault.Is(err, fault.NotFound) {
			s.m.log.Printf("%s session %s: %s", what, s.id, fault.Describe(err))
		}
	})
}

func notFound(ref string) error {
	return fault.New(fault.NotFound, "there is no session %.80q", ref).Fix("see `airlock ls`")
}
