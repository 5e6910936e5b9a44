package session

import (
	"context"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/workspace"
)

// Changes is what the agent phase did to a workspace and is not yet applied.
type Changes struct {
	Tree         string // the state that they lead to
	List         []tree.Change
	SetupChanged []string
	LeftOut      []string
	SetupMade    []string
	Library      *workspace.Library // has the content of both sides
}

// Changes lists the changes at or below paths, or all of them. A parked or
// expired session answers from what was stored when its sandbox stopped.
func (s *Session) Changes(ctx context.Context, paths []string) (Changes, error) {
	err := s.locked(ctx, func(ctx context.Context) error {
		if err := s.examineIfBarred(ctx); err != nil {
			return err
		}
		state, rec := s.view()
		switch {
		case state == api.StateSetupFailed:
			return s.checkWakeable(state, &rec)
		case !rec.Files.Stale:
			return nil
		}
		return s.examineIfImageGone(ctx, s.visit(ctx, func(b *box) error { return s.examine(ctx, b) }))
	})
	if err != nil {
		return Changes{}, err
	}
	_, rec := s.view()
	return s.ChangesAt(rec.Files.Latest, paths)
}

// ChangesAt is Changes for a state that an earlier call named, without another look at the workspace.
func (s *Session) ChangesAt(id string, paths []string) (c Changes, err error) {
	if c.Library, err = s.Library(); err != nil {
		return c, err
	}
	_, rec := s.view()
	c.Tree, c.LeftOut = id, rec.Files.LeftOut
	if c.List, err = c.Library.Changes(rec.Files.Baseline, c.Tree); err != nil {
		return c, err
	}
	chosen := tree.Within(paths)
	c.List = slices.DeleteFunc(c.List, func(change tree.Change) bool { return !chosen(change.Path) })
	if c.SetupMade, err = c.Library.MadeBySetup(rec.Files.Baseline, c.List); err != nil {
		return c, err
	}
	c.SetupChanged, err = c.Library.SetupChanges(rec.Files.Baseline)
	return c, err
}

// MarkApplied records that a client has the changes of the tree id that are at or below paths, or all of them.
// With amend, UnmarkApplied takes this call back together with the one before.
func (s *Session) MarkApplied(ctx context.Context, id string, paths []string, amend bool) error {
	lib, err := s.Library()
	if err != nil {
		return err
	}
	return s.locked(ctx, func(ctx context.Context) error {
		_, rec := s.view()
		base, err := lib.MarkApplied(rec.Files.Baseline, id, tree.Within(paths))
		if err != nil || base == rec.Files.Baseline {
			return err
		}
		if amend && rec.Files.Unmarked != nil {
			return s.setApplied(ctx, base, rec.Files.Unmarked)
		}
		return s.setApplied(ctx, base, &rec.Files.Baseline.Applied)
	})
}

// UnmarkApplied takes back the latest MarkApplied.
func (s *Session) UnmarkApplied(ctx context.Context) error {
	return s.locked(ctx, func(ctx context.Context) error {
		_, rec := s.view()
		if rec.Files.Unmarked == nil {
			return fault.New(fault.Conflict, "session %s has no apply to take back", s.id)
		}
		base := rec.Files.Baseline
		base.Applied = *rec.Files.Unmarked
		return s.setApplied(ctx, base, nil)
	})
}

func (s *Session) setApplied(ctx context.Context, base workspace.Baseline, before *string) error {
	_, rec := s.view()
	left, err := s.changesOf(base, rec.Files.Latest)
	if err != nil {
		return err
	}
	s.update(func() {
		f := &s.rec.Files
		f.Baseline, f.Unmarked, f.Changed = base, before, len(left) > 0
		f.Written = f.Written || f.Changed
	})
	return s.save(ctx)
}
