package session

import (
	"context"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// expiry returns when a session's files will be deleted if it is not used, or zero for never.
func expiry(state api.State, rec *record) time.Time {
	resting := state == api.StateParked || state == api.StateFrozen || state == api.StateSetupFailed || state == api.StateLost
	// A lost volume may come back, with changes of which no patch is stored.
	unseen := state == api.StateLost && rec.Files.Stale
	if !resting || unseen || rec.Retention.Pinned || state == api.StateParked && rec.Term.running() {
		return time.Time{}
	}
	return rec.UsedAt.Add(rec.Retention.TTL.Std())
}

func (s *Session) expired() bool {
	state, rec := s.view()
	at := expiry(state, &rec)
	return !at.IsZero() && time.Now().After(at) || s.lifeLeft() < 0
}

// expire deletes a session's files. If they held unapplied changes, the session
// stays, closed, with its patch. The caller has the turn.
func (s *Session) expire(ctx context.Context) error {
	if !s.expired() {
		return nil
	}
	if s.scratch() {
		return s.destroy(ctx)
	}
	if err := s.examineIfBarred(ctx); err != nil {
		return err
	}
	_, rec := s.view()
	if rec.Files.Stale {
		_, err := s.wake(ctx)
		if err = s.examineIfImageGone(ctx, err); err != nil {
			return err
		}
		if b := s.takeBox(); b != nil {
			s.settle(ctx, b)
		}
		if err := s.releaseSandbox(ctx, sandbox.IdleExpired); err != nil {
			return err
		}
		usedAt := rec.UsedAt
		if _, rec = s.view(); rec.Files.Stale {
			return nil // its changes are unknown, so it gets another term
		}
		s.update(func() { s.rec.UsedAt = usedAt })
	}
	if !rec.Files.Changed {
		return s.destroy(ctx)
	}

	if err := s.dropSandbox(ctx, sandbox.Killed); err != nil {
		return err
	}
	const reason = "it expired, and only its unapplied changes are kept"
	s.emit(api.EventClosed, reason)
	s.update(func() {
		s.moveTo(api.StateClosed, reason)
		s.rec.Files.Stale, s.rec.Files.Bytes = false, 0
	})
	if err := s.save(ctx); err != nil {
		return err
	}
	return s.dropVolume(ctx)
}

// evictable reports whether the disk cap may take a session: nothing of a user's would be lost.
func (s *Session) evictable() bool {
	state, rec := s.view()
	return state == api.StateParked && rec.Term.Then == "" && !rec.Retention.Pinned && !rec.Files.Stale && !rec.Files.Changed
}

// overDiskCap returns the sessions to remove, longest unused first, to get under the disk cap.
func (m *Manager) overDiskCap(sessions []*Session) (victims []*Session) {
	type candidate struct {
		session *Session
		bytes   int64
		usedAt  time.Time
	}
	var candidates []candidate
	excess := -int64(m.config.Retention.DiskCap)
	for _, s := range sessions {
		_, rec := s.view()
		excess += rec.Files.Bytes
		if s.evictable() && rec.Files.Bytes > 0 {
			candidates = append(candidates, candidate{s, rec.Files.Bytes, rec.UsedAt})
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return a.usedAt.Compare(b.usedAt) })
	for _, c := range candidates {
		if excess <= 0 {
			break
		}
		victims, excess = append(victims, c.session), excess-c.bytes
	}
	return victims
}
