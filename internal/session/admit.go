package session

import (
	"context"
	"sync/atomic"

	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// admit gets the session a place among the running sandboxes, and on the meter. The caller has the turn.
func (s *Session) admit(ctx context.Context) error {
	if err := s.checkLifetime(); err != nil {
		return err
	}
	var admitted, running bool
	metered := &quota.Sandbox{User: s.owner, Stop: s.overspendStopper()}
	s.update(func() {
		admitted, running, metered.Provider = s.slot != nil, awake(s.state), s.rec.Plan.Provider
		metered.Adopted = running && s.metered == nil
	})
	if admitted {
		return nil
	}
	if !metered.Adopted { // before another session is evicted for this one
		if err := s.m.quota.CheckSandbox(s.owner); err != nil {
			return err
		}
	}
	slot, err := s.takeSlot(ctx, running)
	if err != nil {
		return err
	}
	if err := s.m.quota.AdmitSandbox(metered); err != nil {
		slot.Release()
		return err
	}
	s.update(func() { s.slot, s.metered = slot, metered })
	return nil
}

func (s *Session) takeSlot(ctx context.Context, running bool) (*sandbox.Slot, error) {
	evict := func() { s.parkIfIdle(sandbox.Evicted) }
	if running { // left in the queue, it would have no server, and would stop itself
		return s.m.pool.Adopt(evict), nil
	}
	return s.m.pool.Admit(ctx, evict, func() { s.status("waiting for a free sandbox") })
}

func (s *Session) releaseSlot() {
	s.update(func() {
		if s.slot != nil {
			s.slot.Release()
			s.metered.Release()
			s.slot = nil
		}
	})
}

// overspendStopper returns a function that has the session parked, one request at a time.
func (s *Session) overspendStopper() func() {
	var asked atomic.Bool
	return func() {
		if asked.Swap(true) {
			return
		}
		s.inBackground("park", func(ctx context.Context) error {
			defer asked.Store(false)
			if state, _ := s.view(); !awake(state) {
				return nil
			}
			return s.park(ctx, s.takeBox(), sandbox.Overspent)
		})
	}
}
