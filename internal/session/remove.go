package session

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// End is a client's word that it has finished with the session. A session whose
// workspace was written to, or that has a coding agent's files, is parked and kept; any other is removed.
func (s *Session) End(ctx context.Context) (kept bool, err error) {
	err = s.locked(ctx, func(ctx context.Context) error {
		if state, _ := s.view(); state == api.StateSetupFailed || state == api.StateClosed {
			return nil
		}
		return s.end(ctx, s.takeBox(), true)
	})
	s.update(func() { kept = !s.removed })
	return kept, err
}

// end is End for a caller who has the turn and has taken the sandbox, if there was one.
func (s *Session) end(ctx context.Context, b *box, mayDiscard bool) error {
	if b != nil {
		s.settle(ctx, b)
	}
	state, rec := s.view()
	discard := rec.Retention.Discard && mayDiscard
	untouched := !rec.Files.Stale && !rec.Files.Written && rec.Files.Managed.Given == ""
	if !rec.Retention.Pinned && (discard || untouched) {
		return s.recycle(ctx)
	}
	s.prepareSpare()
	if state == api.StateParked {
		return nil
	}
	return s.releaseSandbox(ctx, sandbox.Ended)
}

// Remove deletes the session and its files. Unless forced, it refuses to drop unapplied changes.
func (s *Session) Remove(ctx context.Context, force bool) error {
	if force {
		defer s.oust()()
		return s.locked(ctx, func(ctx context.Context) error { return s.destroy(context.WithoutCancel(ctx)) })
	}
	s.interruptCreation(s.errRemoved())
	return s.urgently(ctx, func(ctx context.Context) error {
		if err := s.checkNothingUnapplied(ctx); err != nil {
			return err
		}
		if _, rec := s.view(); !rec.Files.Written {
			return s.recycle(ctx)
		}
		return s.destroy(ctx)
	})
}

// oust interrupts whoever has the turn, and all who get it until done is called.
func (s *Session) oust() (done func()) {
	s.update(func() {
		if s.ousting++; s.interrupt != nil {
			s.interrupt(s.errRemoved())
		}
	})
	return func() { s.update(func() { s.ousting-- }) }
}

func (s *Session) errRemoved() error {
	return fault.New(fault.Conflict, "session %s was removed", s.id)
}

func (s *Session) checkNothingUnapplied(ctx context.Context) error {
	state, rec := s.view()
	if rec.Removing {
		return nil
	}
	if awake(state) { // its guest may have stalled, unlike the new one that a parked session gets
		var cancel context.CancelFunc
		ctx, cancel = s.briefly(ctx)
		defer cancel()
	}
	if state != api.StateLost {
		if err := s.refresh(ctx); err != nil {
			hint := "use --force to remove it regardless"
			if ctx.Err() != nil {
				hint = "run `airlock park " + s.id + "` and try again, or " + hint
			}
			return fault.New(fault.KindOf(err), "look for unapplied changes in session %s: %w", s.id, err).Fix("%s", hint)
		}
	}
	if _, rec = s.view(); rec.Files.Changed {
		return fault.New(fault.Conflict, "session %s has changes that were not applied", s.id).
			Fix("see them with `airlock diff %s`, or drop them with --force", s.id)
	}
	return nil
}

// refresh brings what is known of the session's files up to date, waking it only if it must. The caller has the turn.
func (s *Session) refresh(ctx context.Context) error {
	if err := s.examineIfBarred(ctx); err != nil {
		return err
	}
	if _, rec := s.view(); !rec.Files.Stale {
		return nil
	}
	b, err := s.wake(ctx)
	if err != nil {
		return s.examineIfImageGone(ctx, err)
	}
	return s.examine(ctx, b)
}

// destroy removes the session with all that it holds. The record goes after the
// processes and before the files, so that a crash leaves either a whole session
// or orphans for the sweep. The caller has the turn.
func (s *Session) destroy(ctx context.Context) error {
	if err := s.dropRecord(ctx); err != nil {
		return err
	}
	if err := s.dropVolume(ctx); err != nil {
		s.m.log.Printf("remove the files of session %s, which the sweep will retry: %v", s.id, err)
	}
	return nil
}

// recycle is destroy, but keeps the volume for the next session of the same project if that is worthwhile.
func (s *Session) recycle(ctx context.Context) error {
	offered := s.offerVolume(ctx)
	if offered == nil {
		return s.destroy(ctx)
	}
	if err := s.dropRecord(ctx); err != nil {
		s.m.settleSpare(offered, false)
		return err
	}
	s.tidySpare(ctx, offered)
	return nil
}

// dropRecord removes the session's sandbox, and then the session.
func (s *Session) dropRecord(ctx context.Context) error {
	if b := s.takeBox(); b != nil {
		b.disconnect()
	}
	if err := s.dropSandbox(ctx, sandbox.Killed); err != nil {
		s.update(func() { s.rec.Removing = true })
		return s.failCleanup(ctx, err)
	}
	if err := s.erase(ctx); err != nil {
		s.update(func() {
			if s.rec.Removing = creating(s.state); s.rec.Removing {
				s.moveTo(api.StateCleanupFailed, err.Error())
			} else if awake(s.state) || s.state == api.StateFrozen {
				s.moveTo(api.StateParked, "it could not be removed")
			}
		})
		return err
	}
	return nil
}

// dropResources removes the sandbox and the files of a session that keeps its record.
func (s *Session) dropResources(ctx context.Context) error {
	if err := s.dropSandbox(ctx, sandbox.Killed); err != nil {
		return err
	}
	return s.dropVolume(ctx)
}

// dropVolume deletes the session's volume and root layer, which no sandbox may be using.
func (s *Session) dropVolume(ctx context.Context) error {
	_, rec := s.view()
	if rec.Volume == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	p, err := s.m.providers.ForCleanup(ctx, rec.Plan.Provider)
	if err != nil {
		return err
	}
	if err := s.m.removeVolume(ctx, p, s.owner, rec.Volume); err != nil {
		return err
	}
	return s.m.dropLayer(ctx, p, rec.Layer, s)
}
