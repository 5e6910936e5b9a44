package session

import (
	"context"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/workspace"
)

// transferLimit bounds a restore or a capture, which a stalled guest could make endless.
const transferLimit = 30 * time.Minute

const maxLeftOut = 10

// files is what is known of a session's files.
type files struct {
	Stale   bool     `json:"stale,omitempty"`   // a sandbox has run since they were examined
	Written bool     `json:"written,omitempty"` // the agent phase wrote to the workspace
	Changed bool     `json:"changed,omitempty"` // there are unapplied changes
	Bytes   int64    `json:"bytes,omitempty"`
	LeftOut []string `json:"left_out,omitempty"` // the first of what Latest cannot hold

	Baseline  workspace.Baseline `json:"baseline,omitzero"`
	StartHome string             `json:"start_home,omitempty"` // the home that goes with Baseline.Start
	Latest    string             `json:"latest,omitempty"`     // the workspace when it was last examined, as far as a diff needs it
	Unmarked  *string            `json:"unmarked,omitempty"`   // Baseline.Applied before the latest mark
	Commit    string             `json:"commit,omitempty"`     // of a cloned repository
	HadRoot   bool               `json:"had_root,omitempty"`   // so files may have other owners

	Managed managed `json:"managed,omitzero"`

	Checkpoints []checkpoint        `json:"checkpoints,omitempty"`
	Restoring   *workspace.Snapshot `json:"restoring,omitempty"` // a rollback that the next sandbox must finish
}

// trees returns the ids of the trees that the session needs.
func (rec *record) trees() []string {
	f := &rec.Files
	ids := append(f.Baseline.Trees(), rec.Plan.Tree, f.StartHome, f.Latest, f.Managed.Given)
	if f.Unmarked != nil {
		ids = append(ids, *f.Unmarked)
	}
	if f.Restoring != nil {
		ids = append(ids, f.Restoring.Workspace, f.Restoring.Home)
	}
	for _, c := range f.Checkpoints {
		ids = append(ids, c.Files.Workspace, c.Files.Home)
	}
	return ids
}

// ReceiveTree stores a caller's upload, which is a delta against the tree base.
func (m *Manager) ReceiveTree(ctx context.Context, caller plan.Caller, upload io.Reader, base, project string) (api.TreeReceipt, error) {
	lib, err := m.workspaces.Owner(caller.User)
	if err != nil {
		return api.TreeReceipt{}, err
	}
	capacity := int64(m.config.Retention.DiskCap)
	if caller.Operator {
		capacity = math.MaxInt64
	}
	return lib.Receive(ctx, upload, base, project, capacity)
}

// Library returns the store of the content that the session's changes name.
func (s *Session) Library() (*workspace.Library, error) { return s.m.workspaces.Owner(s.owner) }

// transfer runs one restore or capture on the session's volume. Meanwhile the pool evicts
// other sessions, since this one could not give way.
func (s *Session) transfer(ctx context.Context, move func(context.Context, *workspace.Volume) error) error {
	count := func(by int) {
		s.update(func() {
			s.transfers += by
			s.reschedule()
		})
	}
	count(+1)
	defer count(-1)
	_, rec := s.view()
	return s.m.transfer(ctx, s.owner, rec.Volume, &rec.Plan, move)
}

func (m *Manager) transfer(ctx context.Context, owner, volume string, p *plan.Plan, move func(context.Context, *workspace.Volume) error) error {
	lib, err := m.workspaces.Owner(owner)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, transferLimit, fault.New(fault.Unavailable, "the sandbox took over %s to move its files", transferLimit))
	defer cancel()
	v := lib.Volume(volume, p.Workdir)
	v.Mounts = p.Mounts
	return move(ctx, v)
}

// restore needs a guest that has run no workload.
func (s *Session) restore(ctx context.Context, b *box, to workspace.Snapshot) error {
	return s.transfer(ctx, func(ctx context.Context, v *workspace.Volume) error { return v.Restore(ctx, b.Guest, to) })
}

// capture stores all the session's files or, with against, what a diff needs of them.
func (s *Session) capture(ctx context.Context, b *box, against *workspace.Baseline) (got workspace.Captured, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.update(func() {
		s.giveWay = cancel
		s.interruptCaptureIfOverdue()
	})
	_, rec := s.view()
	err = s.transfer(ctx, func(ctx context.Context, v *workspace.Volume) error {
		// What was written under an earlier, larger limit must still come out.
		got, err = v.Capture(ctx, b.Guest, workspace.CaptureOptions{Against: against, MaxBytes: int64(rec.granted().Limits.Disk)})
		return err
	})
	return got, err
}

// examine finds out what the agent phase has done to the workspace.
func (s *Session) examine(ctx context.Context, b *box) error {
	_, rec := s.view()
	got, err := s.capture(ctx, b, &rec.Files.Baseline)
	if err != nil {
		return err
	}
	changes, err := s.changesOf(rec.Files.Baseline, got.Workspace)
	if err != nil {
		return err
	}
	s.update(func() {
		f := &s.rec.Files
		f.Latest, f.Changed, f.Bytes = got.Workspace, len(changes) > 0, got.Bytes
		f.LeftOut = describeSkipped(got.Skipped[:min(len(got.Skipped), maxLeftOut)])
		f.Written = got.Written || f.Changed || len(f.Checkpoints) > 0
	})
	return nil
}

func (s *Session) changesOf(base workspace.Baseline, now string) ([]tree.Change, error) {
	lib, err := s.Library()
	if err != nil {
		return nil, err
	}
	return lib.Changes(base, now)
}

// visit gives look a live sandbox, and parks it again if it was woken only for that. The caller has the turn.
func (s *Session) visit(ctx context.Context, look func(*box) error) error {
	state, _ := s.view()
	b, err := s.wake(ctx)
	if err != nil {
		return err
	}
	err = look(b)
	var idle bool
	s.update(func() {
		if idle = state == api.StateParked && s.isIdle(); idle {
			s.box = nil
			s.reschedule()
		}
	})
	if idle {
		if parkErr := s.park(ctx, b, sandbox.Ended); err == nil {
			return parkErr
		}
	}
	return err
}

func describeSkipped(skipped []tree.Skipped) []string {
	var lines []string
	for _, entry := range skipped {
		lines = append(lines, fmt.Sprintf("%.300s: %.100s", entry.Path, entry.Reason))
	}
	return lines
}
