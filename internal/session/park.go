package session

import (
	"context"
	"errors"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// Park ends the session's processes and keeps its files. The next use wakes it.
func (s *Session) Park(ctx context.Context) error {
	return s.urgently(ctx, func(ctx context.Context) error {
		if state, _ := s.view(); !awake(state) && state != api.StateFrozen {
			return nil
		}
		return s.park(ctx, s.takeBox(), sandbox.Requested)
	})
}

// park stops a sandbox that the caller has taken, which is nil if there is no
// connection to it. The caller has the turn.
func (s *Session) park(ctx context.Context, b *box, reason sandbox.Reason) error {
	if b != nil {
		ctx, cancel := s.briefly(ctx)
		defer cancel()
		s.settle(ctx, b)
	}
	return s.releaseSandbox(ctx, reason)
}

// briefly bounds a look at the files that is only a step towards ending the sandbox, whose
// place others may be waiting for. What it leaves unknown, a later look with a new guest finds out.
func (s *Session) briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := s.m.config.Pool.Settle
	return context.WithTimeoutCause(ctx, limit.Std(), fault.New(fault.Unavailable, "it took longer than pool.settle, %s", limit))
}

// settle ends a sandbox's processes, looks at the files that they left, and
// disconnects. If that fails, the files stay marked as not examined.
func (s *Session) settle(ctx context.Context, b *box) {
	defer b.disconnect()
	err := s.quiet(ctx, b)
	if err == nil {
		err = s.examine(ctx, b)
	}
	if err != nil {
		s.m.log.Printf("examine the files of session %s: %v", s.id, err)
		if fault.Is(err, fault.TooLarge) { // there are more changes than can be stored
			s.update(func() { s.rec.Files.Changed = true })
		}
		return
	}
	s.update(func() { s.rec.Files.Stale = false })
}

// quiet ends all of a sandbox's processes, after giving its services time to stop.
func (s *Session) quiet(ctx context.Context, b *box) error {
	if _, rec := s.view(); len(rec.Plan.Agent.Services) > 0 {
		stopServices(ctx, b.Guest)
	}
	return killAll(ctx, b)
}

func killAll(ctx context.Context, b *box) error {
	ctx, cancel := sandbox.Patiently(ctx)
	defer cancel()
	return b.Guest.KillAll(ctx)
}

// releaseSandbox leaves the session with files only, and records how that went. The caller has the turn.
func (s *Session) releaseSandbox(ctx context.Context, reason sandbox.Reason) error {
	if err := s.dropSandbox(ctx, reason); err != nil {
		return s.failCleanup(ctx, err)
	}
	s.markParked(reason)
	return s.save(ctx)
}

func (s *Session) markParked(reason sandbox.Reason) {
	if state, _ := s.view(); state != api.StateLost {
		s.emit(api.EventParked, "%s", reason)
		s.update(func() {
			s.moveTo(api.StateParked, string(reason))
			s.rec.Retention.Transient = false
		})
	}
}

// dropSandbox stops or deletes the session's sandbox, and gives up its place in the pool.
func (s *Session) dropSandbox(ctx context.Context, reason sandbox.Reason) error {
	defer s.releaseSlot()
	return s.removeSandbox(ctx, reason)
}

// removeSandbox stops or deletes the session's sandbox, as the reason has it.
func (s *Session) removeSandbox(ctx context.Context, reason sandbox.Reason) error {
	_, rec := s.view()
	if rec.Sandbox == "" {
		return nil
	}
	p, err := s.m.providers.ForCleanup(context.WithoutCancel(ctx), rec.Plan.Provider)
	if err != nil {
		return err
	}
	kept, err := sandbox.Release(ctx, p, rec.Sandbox, reason)
	if err == nil && !kept {
		s.update(func() { s.rec.Sandbox = "" })
	}
	return err
}

func (s *Session) failCleanup(ctx context.Context, cause error) error {
	if state, _ := s.view(); state != api.StateCleanupFailed {
		s.emit(api.EventCleanupFailed, "%v", cause)
	}
	s.update(func() { s.moveTo(api.StateCleanupFailed, cause.Error()) })
	return errors.Join(fault.New(fault.Unavailable, "clean up session %s: %w", s.id, cause).
		Fix("the server will keep trying; `airlock gc` tries now"), s.save(ctx))
}

// Freeze suspends the session with its processes in memory. The next use thaws it.
func (s *Session) Freeze(ctx context.Context) error { return s.locked(ctx, s.freeze) }

func (s *Session) freeze(ctx context.Context) error {
	if state, _ := s.view(); state == api.StateFrozen {
		return nil
	}
	h, err := s.probe(ctx)
	if err != nil {
		return err
	}
	freezer, ok := h.Provider.(provider.Freezer)
	if !ok || !h.Freeze {
		return fault.New(fault.Unsupported, "this session's provider cannot freeze a sandbox here").Fix("park it, which keeps its files only")
	}
	b, err := s.wake(ctx)
	if err != nil {
		return err
	}
	if err := freezer.Freeze(ctx, b.Name); err != nil {
		return err
	}
	s.takeBox()
	s.emit(api.EventFrozen, "")
	s.update(func() {
		s.moveTo(api.StateFrozen, "")
		s.rec.UsedAt = time.Now()
	})
	b.disconnect()
	s.releaseSlot()
	return s.save(ctx)
}
