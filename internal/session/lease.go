package session

import (
	"context"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// How long a transient session waits for its client.
const (
	abandonedPatience = 3 * time.Second // after the client dropped a running command's output
	transientPatience = time.Minute     // between two calls, or across a restart of the server
)

// Lease is the use of a session's live sandbox. The session is not idle until it is released.
type Lease struct {
	Guest   *link.Guest
	Release func() // may be called more than once

	box *box
}

// Use wakes the session if need be, and holds its sandbox for the caller.
func (s *Session) Use(ctx context.Context) (*Lease, error) {
	if lease := s.lease(); lease != nil {
		return lease, nil
	}
	var lease *Lease
	err := s.locked(ctx, func(ctx context.Context) error {
		b, err := s.wake(ctx)
		if err == nil {
			s.update(func() { lease = s.leaseOf(b) })
		}
		return err
	})
	return lease, err
}

// lease returns a lease if the session is awake, and otherwise nil.
func (s *Session) lease() *Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.usableBox(); b != nil {
		return s.leaseOf(b)
	}
	return nil
}

// leaseOf needs s.mu held.
func (s *Session) leaseOf(b *box) *Lease {
	s.abandoned = false
	return &Lease{Guest: b.Guest, box: b, Release: s.count(&s.clients)}
}

// beginCommand marks the session as running until end is called.
func (s *Session) beginCommand() (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count(&s.commands)
}

// count adds one to a counter of the session's activity until end is called. s.mu is held.
func (s *Session) count(counter *int) (end func()) {
	change := func(by int) {
		*counter += by
		s.rec.UsedAt = time.Now()
		s.reschedule()
	}
	change(+1)
	return sync.OnceFunc(func() { s.update(func() { change(-1) }) })
}

// watch calls end when a command that nobody reads has ended, or its sandbox has.
func (s *Session) watch(b *box, id string, end func()) {
	s.m.inflight.spawn(func(ctx context.Context) {
		defer end()
		_, _ = b.Guest.Wait(ctx, id)
	})
}

// reschedule derives from the session's activity its state, whether the pool may
// evict it, and when it will have been idle for too long. s.mu is held.
func (s *Session) reschedule() {
	if s.idle != nil {
		s.idle.Stop()
	}
	if awake(s.state) && s.commands > 0 {
		s.moveTo(api.StateRunning, "")
	} else if awake(s.state) {
		s.moveTo(api.StateReady, "")
	}
	if s.slot != nil && s.box != nil { // without a sandbox, the slot is on its way in or out
		if s.isIdle() && !s.rec.Retention.Transient {
			s.slot.Idle(s.rec.UsedAt)
		} else {
			s.slot.Busy()
		}
	}
	if deadline, ok := s.idleDeadline(); ok {
		if s.idle == nil {
			s.idle = time.AfterFunc(time.Until(deadline), func() { s.parkIfIdle(sandbox.IdleExpired) })
		}
		s.idle.Reset(time.Until(deadline))
	}
}

// isIdle needs s.mu held. A transient session's commands run only for its client.
func (s *Session) isIdle() bool {
	return s.box != nil && !s.rec.Term.running() && s.clients == 0 && s.transfers == 0 && (s.commands == 0 || s.rec.Retention.Transient)
}

// idleDeadline needs s.mu held.
func (s *Session) idleDeadline() (time.Time, bool) {
	patience := s.m.config.Pool.Idle.Std()
	if s.rec.Retention.Transient {
		if patience = transientPatience; s.abandoned {
			patience = abandonedPatience
		}
	}
	return s.rec.UsedAt.Add(patience), s.isIdle()
}

// parkIfIdle gives up the sandbox, unless it has found work by the time that the session's turn comes.
func (s *Session) parkIfIdle(reason sandbox.Reason) {
	s.inBackground("park", func(ctx context.Context) error {
		var b *box
		var transient, abandoned bool
		s.update(func() {
			if deadline, idle := s.idleDeadline(); idle && (reason == sandbox.Evicted || !time.Now().Before(deadline)) {
				b, s.box = s.box, nil
			}
			transient, abandoned = s.rec.Retention.Transient, s.abandoned
			s.reschedule()
		})
		switch {
		case b == nil:
			return nil
		case transient:
			ctx, cancel := s.briefly(ctx)
			defer cancel()
			// A client that is only slow may yet want the changes that it meant to discard.
			return s.end(ctx, b, abandoned)
		}
		return s.park(ctx, b, reason)
	})
}
