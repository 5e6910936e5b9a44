package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// errBarred marks a session that its profile or the allowlist of images lets run no more commands.
var errBarred = errors.New("can no longer run commands")

// bound reports whether the session's profile is a ceiling for it.
func (s *Session) bound() bool { return s.owner != plan.Operator.User }

// confine holds a session that has just been loaded to its profile. Settings change only with a
// restart, so this covers every later adoption, wake and fork. What it takes is kept in the
// record, so that one start with the wrong settings does no lasting harm.
func (s *Session) confine(ctx context.Context) error {
	state, rec := s.view()
	if !s.bound() || state == api.StateSetupFailed || state == api.StateClosed {
		return nil
	}
	granted := rec.granted()
	confined, cuts := s.m.planner.Confine(*granted)
	if rec.Granted == nil && len(cuts) == 0 {
		s.update(func() { s.rec.Plan = confined })
		return nil
	}
	if awake(state) || state == api.StateFrozen { // to give these back would end its processes
		current, _ := s.m.planner.Confine(rec.Plan)
		confined.Limits, confined.Mounts = current.Limits, current.Mounts
	}
	s.update(func() { s.rec.Plan, s.rec.Granted, s.rec.Cuts = confined, granted, cuts })
	if len(cuts) > 0 && !slices.Equal(cuts, rec.Cuts) {
		s.emit(api.EventNotice, "the profile %q has changed, so the session now has %s; for more, ask the operator or create a session with another profile",
			granted.Profile, strings.Join(cuts, ", "))
	}
	return s.save(ctx)
}

// granted returns the plan as it was before any change of its profile cut it down.
func (rec *record) granted() *plan.Plan {
	if rec.Granted != nil {
		return rec.Granted
	}
	return new(rec.Plan)
}

// checkRunnable fails with errBarred, if it fails.
func (s *Session) checkRunnable(h host) error {
	_, rec := s.view()
	_, err := s.m.planner.AllowImage(rec.Plan.Image)
	if err == nil && s.bound() {
		err = s.m.planner.CheckRunnable(&rec.Plan, h.Controls)
	}
	if err != nil {
		return fault.New(fault.Denied, "session %s %w: %s", s.id, errBarred, err.Error()).
			Fix("its files are kept: take its changes with `airlock diff %s` or `airlock apply %[1]s` and create a new session, or ask the operator to restore the settings", s.id)
	}
	return nil
}

// examineIfBarred examines the files of a session that may not wake. The caller has the turn.
func (s *Session) examineIfBarred(ctx context.Context) error {
	state, rec := s.view()
	if !rec.Files.Stale || s.liveBox() != nil || s.checkWakeable(state, &rec) != nil {
		return nil
	}
	h, err := s.probe(ctx)
	if err != nil || s.checkRunnable(h) == nil {
		return err
	}
	return s.examineAside(ctx, h, sandbox.Barred)
}

// examineIfImageGone takes the error of a wake. If that found the session's image or root layer
// gone, it examines the files over a fresh copy of the image. The caller has the turn.
func (s *Session) examineIfImageGone(ctx context.Context, wakeErr error) error {
	if !fault.Is(wakeErr, fault.NotFound) || s.liveBox() != nil {
		return wakeErr
	}
	h, err := s.probe(ctx)
	if err != nil {
		return err
	}
	_, rec := s.view()
	image, err := h.ResolveImage(ctx, rec.Plan.Image, nil)
	if err != nil {
		return fmt.Errorf("the files of session %s are kept, but reading them needs its image: %w", s.id, err)
	}
	h.standIn = &image
	return s.examineAside(ctx, h, sandbox.ImageGone)
}

// examineAside brings what is known of the files up to date, in a sandbox where
// only the guest runs and that no caller gets. The caller has the turn.
func (s *Session) examineAside(ctx context.Context, h host, reason sandbox.Reason) error {
	if state, _ := s.view(); awake(state) || state == api.StateFrozen {
		if err := s.releaseSandbox(ctx, reason); err != nil {
			return err
		}
	}
	b, err := s.connect(ctx, h)
	if err != nil {
		return err
	}
	if err = killAll(ctx, b); err == nil {
		err = s.examine(ctx, b)
	}
	b.disconnect()
	s.update(func() { s.rec.Files.Stale = err != nil })
	return errors.Join(err, s.releaseSandbox(ctx, reason))
}
