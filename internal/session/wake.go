package session

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// deathNotice is how long a provider may take to see the end of a guest whose connection has closed.
const deathNotice = 100 * time.Millisecond

// wake returns the session's live sandbox, or gets it one. The caller has the turn.
func (s *Session) wake(ctx context.Context) (_ *box, err error) {
	if b := s.liveBox(); b != nil {
		return b, nil
	}
	state, rec := s.view()
	if err := s.checkWakeable(state, &rec); err != nil {
		return nil, err
	}
	if dead := s.takeBox(); dead != nil {
		dead.disconnect()
	}
	started := time.Now()
	h, err := s.probe(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.checkRunnable(h); err != nil {
		return nil, err
	}
	b, err := s.connect(ctx, h)
	if err != nil {
		return nil, err
	}
	resumed := b.Info.Configured && (awake(state) || state == api.StateFrozen)
	if resumed {
		err = s.watchRunning(ctx, b)
	} else {
		err = s.restartServices(ctx, b)
	}
	if err != nil {
		b.disconnect()
		s.releaseSlot()
		return nil, err
	}
	if !resumed && (awake(state) || state == api.StateFrozen) {
		s.emit(api.EventSandboxGone, "the sandbox had stopped, and its processes are gone; the files are kept")
	}
	if !resumed || !awake(state) {
		s.emit(api.EventWoken, "")
	}
	s.timed(api.StageAcquireTotal, "", started)
	return b, s.publish(ctx, b)
}

// connect gets the session a place and a running sandbox over its files. The caller has the turn.
func (s *Session) connect(ctx context.Context, h host) (*box, error) {
	if err := s.admit(ctx); err != nil {
		return nil, err
	}
	b, err := s.startSandbox(ctx, h, api.PhaseAgent)
	if err != nil {
		s.releaseSlot()
		return nil, cmp.Or(s.checkVolume(ctx, h.Provider), err)
	}
	if err := s.finishRollback(ctx, b); err != nil {
		b.disconnect()
		s.releaseSlot()
		return nil, err
	}
	return b, nil
}

func (s *Session) checkWakeable(state api.State, rec *record) error {
	switch {
	case state == api.StateSetupFailed:
		return fault.New(fault.Conflict, "session %s has no agent phase, since %s", s.id, rec.Reason).Fix("see `airlock logs %s`, then create a new session", s.id)
	case state == api.StateClosed:
		return fault.New(fault.Conflict, "session %s has expired", s.id).Fix("its changes are kept for `airlock diff` and `airlock apply`")
	case rec.Removing || creating(state):
		return fault.New(fault.Conflict, "session %s is being removed", s.id).Fix("create a new session")
	}
	return nil
}

// checkVolume marks the session lost, and says so, if its provider no longer has its files.
func (s *Session) checkVolume(ctx context.Context, p provider.Provider) error {
	_, rec := s.view()
	resources, err := p.List(ctx)
	if err != nil || hasResource(resources, rec.Volume) {
		return nil // a provider that cannot answer has not shown that anything is lost
	}
	const reason = "its provider no longer has its workspace"
	if state, _ := s.view(); state != api.StateLost {
		s.emit(api.EventLost, reason)
		s.update(func() {
			s.moveTo(api.StateLost, reason)
			s.rec.Retention.Transient = false // as when it is parked
		})
	}
	return errors.Join(fault.New(fault.Conflict, "session %s is lost: %s", s.id, reason).Fix("restore the volume %s, give the server the cluster or account that has it, or run `airlock rm %s`", rec.Volume, s.id), s.save(ctx))
}

// watchRunning keeps a re-adopted sandbox's commands counted as running.
func (s *Session) watchRunning(ctx context.Context, b *box) error {
	if b.Info.Running == 0 {
		return nil
	}
	ctx, cancel := sandbox.Patiently(ctx)
	defer cancel()
	processes, err := b.Guest.Processes(ctx)
	for _, process := range processes {
		if process.Exit == nil && !strings.HasPrefix(process.Tag, serviceTag) && !strings.HasPrefix(process.Tag, HelperTag) {
			s.watch(b, process.ID, s.beginCommand())
		}
	}
	return err
}

// publish makes a sandbox the session's live one, once the store knows that its files may change.
func (s *Session) publish(ctx context.Context, b *box) error {
	s.update(func() {
		s.moveTo(api.StateReady, "")
		s.rec.Files.Stale, s.rec.UsedAt = true, time.Now()
	})
	if err := s.save(ctx); err != nil {
		b.disconnect()
		if dropErr := s.dropSandbox(ctx, sandbox.Broken); dropErr != nil {
			return s.failCleanup(ctx, dropErr)
		}
		s.markParked(sandbox.Broken) // another save would only fail alike
		return err
	}
	s.update(func() {
		s.box = b
		s.reschedule()
	})
	s.m.inflight.spawn(func(ctx context.Context) {
		select {
		case <-b.Guest.Done():
			if err := s.reconcile(ctx); err != nil && ctx.Err() == nil {
				s.m.log.Printf("recover session %s: %s", s.id, fault.Describe(err))
			}
		case <-ctx.Done():
		}
	})
	return nil
}

// unadopted reports whether the session should have a running sandbox, but is not connected to one.
func (s *Session) unadopted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return awake(s.state) && s.usableBox() == nil
}

// reconcile makes the session's state true after a restart or a broken connection.
func (s *Session) reconcile(ctx context.Context) error {
	if !s.unadopted() {
		return nil
	}
	if err := s.checkTended(); err != nil {
		return err
	}
	return s.chore("", "", s.unadopted, s.adopt).Do(ctx)
}

// adopt reconnects to a sandbox that should be running, or records that it is
// not. It never starts one. The caller has the turn.
func (s *Session) adopt(ctx context.Context) error {
	if dead := s.takeBox(); dead != nil {
		dead.disconnect()
		time.Sleep(deathNotice)
	}
	_, rec := s.view()
	p, err := s.m.providers.ForCleanup(ctx, rec.Plan.Provider)
	if err != nil {
		return err
	}
	reason := sandbox.Broken
	status, err := p.Inspect(ctx, rec.Sandbox)
	switch {
	case fault.Is(err, fault.NotFound):
		if lost := s.checkVolume(ctx, p); lost != nil { // as on a hosted provider, whose sandbox holds the files
			return s.releaseSandbox(ctx, reason)
		}
		status.Reason = "it was removed from outside Airlock"
	case err != nil:
		s.releaseSlot()
		return err
	case status.State != provider.Stopped:
		if _, err = s.wake(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		if status.Reason = fault.Describe(err); errors.Is(err, errBarred) {
			reason = sandbox.Barred
		} else if fault.Is(err, fault.Denied) {
			reason = sandbox.Disallowed
		}
	}
	s.emit(api.EventSandboxGone, "the sandbox stopped: %s; the files are kept", cmp.Or(status.Reason, "its guest ended"))
	return s.releaseSandbox(ctx, reason)
}

// liveBox returns the sandbox that takes commands, if there is one.
func (s *Session) liveBox() *box {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usableBox()
}

// usableBox is liveBox with s.mu held.
func (s *Session) usableBox() *box {
	if s.box == nil {
		return nil
	}
	select {
	case <-s.box.Guest.Done():
		return nil
	default:
		return s.box
	}
}

// takeBox stops handing out the live sandbox, and returns it.
func (s *Session) takeBox() (b *box) {
	s.update(func() {
		b, s.box = s.box, nil
		s.reschedule()
	})
	return b
}
