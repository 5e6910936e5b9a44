package session

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/workspace"
)

const (
	maxCheckpoints = 200
	// beforeRollback names the checkpoint that each rollback leaves, so that it can be undone.
	beforeRollback = "before-rollback"
)

type checkpoint struct {
	Name    string             `json:"name"`
	Created time.Time          `json:"created"`
	Files   workspace.Snapshot `json:"files"`
	Managed api.Inventory      `json:"managed,omitzero"` // which of them are
}

func (f *files) checkpoint(name string) int {
	return slices.IndexFunc(f.Checkpoints, func(c checkpoint) bool { return c.Name == name })
}

func (s *Session) findCheckpoint(name string) (checkpoint, error) {
	_, rec := s.view()
	if i := rec.Files.checkpoint(name); i >= 0 {
		return rec.Files.Checkpoints[i], nil
	}
	missing := fault.New(fault.NotFound, "session %s has no checkpoint %.80q", s.id, name).Fix("make one with `airlock checkpoint %s`", s.id)
	var names []string
	for _, c := range rec.Files.Checkpoints[max(0, len(rec.Files.Checkpoints)-10):] {
		names = append(names, c.Name)
	}
	if names != nil {
		missing = missing.Fix("the latest are %s", strings.Join(names, ", "))
	}
	return checkpoint{}, missing
}

// Checkpoints lists the session's checkpoints, oldest first.
func (s *Session) Checkpoints() (all []api.Checkpoint) {
	_, rec := s.view()
	for _, c := range rec.Files.Checkpoints {
		all = append(all, api.Checkpoint{Name: c.Name, CreatedAt: c.Created})
	}
	return all
}

// Checkpoint saves the workspace and the home. Commands keep running meanwhile.
func (s *Session) Checkpoint(ctx context.Context, name string) (made api.Checkpoint, err error) {
	if err := plan.CheckName(name); err != nil {
		return made, err
	}
	err = s.locked(ctx, func(ctx context.Context) error {
		_, rec := s.view()
		switch {
		case name == beforeRollback:
			return fault.New(fault.Invalid, "each rollback replaces the checkpoint %q", name).Fix("choose another name")
		case rec.Files.checkpoint(name) >= 0:
			return fault.New(fault.Exists, "session %s already has a checkpoint %q", s.id, name).Fix("choose another name")
		case len(rec.Files.Checkpoints) >= maxCheckpoints:
			return fault.New(fault.TooLarge, "session %s has reached the limit of %d checkpoints", s.id, maxCheckpoints).Fix("remove some")
		}
		for n := len(rec.Files.Checkpoints) + 1; name == "" || rec.Files.checkpoint(name) >= 0; n++ {
			name = strconv.Itoa(n)
		}
		return s.visit(ctx, func(b *box) (err error) {
			if made, err = s.addCheckpoint(ctx, b, name); err != nil {
				return err
			}
			if err = s.save(ctx); err != nil {
				s.update(func() { s.rec.Files.Checkpoints = without(s.rec.Files.Checkpoints, name) })
			}
			return err
		})
	})
	return made, err
}

// addCheckpoint replaces any other of the name.
func (s *Session) addCheckpoint(ctx context.Context, b *box, name string) (api.Checkpoint, error) {
	got, err := s.capture(ctx, b, nil)
	if err != nil {
		return api.Checkpoint{}, err
	}
	added := checkpoint{Name: name, Created: time.Now(), Files: got.Snapshot}
	s.update(func() {
		added.Managed = s.rec.Files.Managed.Inventory
		s.rec.Files.Checkpoints = append(without(s.rec.Files.Checkpoints, name), added)
		s.rec.Files.Written, s.rec.UsedAt = true, added.Created
	})
	return api.Checkpoint{Name: name, CreatedAt: added.Created, Skipped: describeSkipped(got.Skipped)}, nil
}

func without(checkpoints []checkpoint, name string) []checkpoint {
	return slices.DeleteFunc(slices.Clone(checkpoints), func(c checkpoint) bool { return c.Name == name })
}

// RemoveCheckpoint deletes a checkpoint.
func (s *Session) RemoveCheckpoint(ctx context.Context, name string) error {
	return s.locked(ctx, func(ctx context.Context) error {
		if _, err := s.findCheckpoint(name); err != nil {
			return err
		}
		s.update(func() { s.rec.Files.Checkpoints = without(s.rec.Files.Checkpoints, name) })
		return s.save(ctx)
	})
}

// Rollback ends the session's processes and returns its files to a checkpoint.
// It returns a checkpoint of the files as they were just before.
func (s *Session) Rollback(ctx context.Context, name string) (undo api.Checkpoint, err error) {
	err = s.locked(ctx, func(ctx context.Context) error {
		target, err := s.findCheckpoint(name)
		if err != nil {
			return err
		}
		b, err := s.wake(ctx)
		if err != nil {
			return err
		}
		s.takeBox()
		if err = s.quiet(ctx, b); err == nil {
			undo, err = s.addCheckpoint(ctx, b, beforeRollback)
		}
		b.disconnect()
		if err == nil {
			s.update(func() { s.rec.Files.Restoring, s.rec.Files.Managed.Inventory = &target.Files, target.Managed })
		}
		// Only a guest that has run no workload restores, and the record outlives a crash halfway.
		if parkErr := s.releaseSandbox(ctx, sandbox.Requested); err != nil || parkErr != nil {
			return cmp.Or(err, parkErr)
		}
		s.emit(api.EventNotice, "rolled back to checkpoint %s", name)
		_, err = s.wake(ctx)
		return err
	})
	return undo, err
}

// finishRollback runs in each sandbox that wake starts, before any workload does.
func (s *Session) finishRollback(ctx context.Context, b *box) error {
	_, rec := s.view()
	if rec.Files.Restoring == nil {
		return nil
	}
	if err := s.restore(ctx, b, *rec.Files.Restoring); err != nil {
		return fault.New(fault.KindOf(err), "finish the rollback: %w", err)
	}
	s.withdrawManaged(ctx, b)
	s.update(func() { s.rec.Files.Restoring = nil })
	return s.save(ctx)
}

// Fork makes a session of the same owner, with this one's plan, baseline and a copy of its files.
func (s *Session) Fork(ctx context.Context, request api.ForkRequest, options CreateOptions) (*Session, error) {
	if err := plan.CheckName(request.Name); err != nil {
		return nil, err
	}
	_, rec := s.view()
	order := plan.Order{Plan: rec.Plan, Name: request.Name, Labels: rec.Labels, Retention: api.Retention{TTL: rec.Retention.TTL}}
	s.update(func() { order.Secrets.Credentials = s.network.credentials })
	return s.m.create(ctx, s.owner, order, options, func(ctx context.Context, child *Session) error {
		var from origin
		err := s.locked(ctx, func(ctx context.Context) (err error) {
			if from, err = s.origin(ctx, request.Checkpoint, options.Surroundings); err == nil {
				child.inherit(from)
				child.update(func() { child.rec.Granted, child.rec.Cuts = rec.Granted, rec.Cuts })
			}
			return err
		})
		if err != nil {
			return err
		}
		child.emit(api.EventNotice, "forked from session %s", s.id)
		return child.startCopy(ctx, from)
	})
}

func (s *Session) forkPoint(ctx context.Context, name string) (checkpoint, error) {
	state, rec := s.view()
	if state == api.StateClosed || state == api.StateSetupFailed {
		return checkpoint{}, s.checkWakeable(state, &rec)
	}
	if name != "" {
		h, err := s.probe(ctx)
		if err == nil {
			err = s.checkRunnable(h)
		}
		if err != nil {
			return checkpoint{}, err
		}
		return s.findCheckpoint(name)
	}
	var got workspace.Captured
	err := s.visit(ctx, func(b *box) (err error) {
		got, err = s.capture(ctx, b, nil)
		return err
	})
	return checkpoint{Files: got.Snapshot, Managed: rec.Files.Managed.Inventory}, err
}
