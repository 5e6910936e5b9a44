package session

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// Ending is what becomes of a session that is paused, or whose term ends.
type Ending string

// The endings.
const (
	Removal    Ending = "remove"
	Freezing   Ending = "freeze" // or an error, where the provider cannot
	Parking    Ending = "park"
	Suspension Ending = "suspend" // freeze where the provider can, and otherwise park
)

// Term is a time for which a session runs whether or not it is used. It holds across restarts.
type Term struct {
	Length api.Duration `json:"length"`
	Then   Ending       `json:"then"`
	Until  time.Time    `json:"until"`
	Paused bool         `json:"paused,omitempty"` // Until is when that began
}

func (t Term) running() bool { return t.Then != "" && !t.Paused }

// ErrPaused refuses what only a session with a running term can do.
var ErrPaused = fault.New(fault.Conflict, "it is paused").Fix("resume it first")

// Term returns the session's term, which is zero if it has none.
func (s *Session) Term() Term {
	_, rec := s.view()
	return rec.Term
}

// SetTerm makes the term end after length from now, even if that is sooner.
func (s *Session) SetTerm(ctx context.Context, length time.Duration) error {
	return s.locked(ctx, func(ctx context.Context) error {
		if s.Term().Paused {
			return ErrPaused
		}
		s.beginTerm(length)
		return s.save(ctx)
	})
}

// Resume wakes the session for at least length from now, and reports whether it was
// paused. With fresh, one that was paused starts from its files, without its processes.
func (s *Session) Resume(ctx context.Context, length time.Duration, fresh bool) (wasPaused bool, err error) {
	err = s.locked(ctx, func(ctx context.Context) error {
		state, rec := s.view()
		if wasPaused = rec.Term.Paused; wasPaused && fresh && state != api.StateParked {
			if err := s.park(ctx, s.takeBox(), sandbox.Requested); err != nil {
				return err
			}
		}
		if _, err := s.wake(ctx); err != nil || !wasPaused && time.Until(rec.Term.Until) >= length {
			return err
		}
		s.beginTerm(length)
		return s.save(ctx)
	})
	return wasPaused, err
}

// Pause freezes or parks the session, and stops its term until Resume.
func (s *Session) Pause(ctx context.Context, how Ending) error {
	return s.urgently(ctx, func(ctx context.Context) error { return s.pause(ctx, how) })
}

func (s *Session) pause(ctx context.Context, how Ending) (err error) {
	state, rec := s.view()
	if rec.Term.Paused {
		return ErrPaused
	}
	if how == Suspension {
		if how = Freezing; state == api.StateParked || s.CheckFreezable(ctx) != nil {
			how = Parking
		}
	}
	// It counts as paused first, so that those whose calls are cut learn why.
	s.changeTerm(func(t *Term) { t.Paused, t.Until = true, time.Now() })
	if how == Freezing {
		err = s.freeze(ctx)
	} else if state != api.StateParked {
		err = s.park(ctx, s.takeBox(), sandbox.Requested)
	}
	if err != nil {
		s.changeTerm(func(t *Term) { *t = rec.Term })
		return err
	}
	s.update(func() { s.rec.UsedAt = time.Now() }) // a term that ran was use, whether or not anyone called
	return s.save(ctx)
}

// SetTTL unpins the session, and keeps its files for ttl from now, and after each later use.
func (s *Session) SetTTL(ctx context.Context, ttl api.Duration) error {
	s.update(func() { s.rec.Retention.TTL, s.rec.Retention.Pinned, s.rec.UsedAt = ttl, false, time.Now() })
	return s.save(ctx)
}

// CheckFreezable says why the session's processes would not outlast a pause, if they would not.
func (s *Session) CheckFreezable(ctx context.Context) error {
	_, rec := s.view()
	h, err := s.m.host(ctx, rec.Plan.Provider)
	if err == nil && !h.Freeze {
		return fault.New(fault.Unsupported, "the provider %s cannot keep a sandbox's memory here", rec.Plan.Provider).Fix("keep its files only")
	}
	return err
}

// Settle waits for the change that is under way, if there is one. It fails if the session has gone.
func (s *Session) Settle(ctx context.Context) error {
	return s.locked(ctx, func(context.Context) error { return nil })
}

func (s *Session) beginTerm(length time.Duration) {
	s.changeTerm(func(t *Term) { t.Length, t.Until, t.Paused = api.Duration(length), time.Now().Add(length), false })
}

func (s *Session) changeTerm(change func(*Term)) {
	s.update(func() {
		change(&s.rec.Term)
		s.reschedule()
		s.awaitTerm(0)
	})
}

// awaitTerm sets the timer that ends the term, no sooner than after delay. s.mu is held.
func (s *Session) awaitTerm(delay time.Duration) {
	if s.termTimer != nil {
		s.termTimer.Stop()
	}
	if s.rec.Term.running() && !s.removed && s.state != api.StateSetupFailed {
		s.termTimer = time.AfterFunc(max(delay, time.Until(s.rec.Term.Until)), func() { s.inBackground("end the term of", s.endTerm) })
	}
}

func (s *Session) endTerm(ctx context.Context) error {
	const retry = 30 * time.Second
	switch term := s.Term(); {
	case !term.running() || time.Now().Before(term.Until):
		s.update(func() { s.awaitTerm(0) })
		return nil
	case term.Then == Removal:
		defer s.update(func() { s.awaitTerm(retry) })
		return s.destroy(ctx)
	default:
		defer s.update(func() { s.awaitTerm(retry) })
		return s.pause(ctx, term.Then)
	}
}
