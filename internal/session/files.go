package session

import (
	"context"

	"github.com/airlock-run/airlock/internal/fault"
)

// files is what is known of a session's files.
type files struct {
	Stale   bool  `json:"stale,omitempty"`   // a sandbox has run since they were examined
	Written bool  `json:"written,omitempty"` // the agent phase wrote to the workspace
	Changed bool  `json:"changed,omitempty"` // there are unapplied changes
	Bytes   int64 `json:"bytes,omitempty"`
}

// copyIn fills a new volume, through a guest that has run no workload.
func (s *Session) copyIn(context.Context, *box) error {
	if _, rec := s.view(); rec.Plan.Tree != "" || rec.Plan.Repo != "" {
		return fault.New(fault.Unsupported, "this build starts only empty workspaces").Fix("use --empty")
	}
	return nil
}

// takeBaseline records the files as setup left them, through a guest that has run no workload.
func (s *Session) takeBaseline(context.Context, *box) error { return nil }

// examine finds out what the agent phase has done to the workspace.
func (s *Session) examine(ctx context.Context, b *box) error {
	entries, err := b.Guest.List(ctx, ".")
	if err == nil {
		s.update(func() { s.rec.Files.Written, s.rec.Files.Changed = len(entries) > 0, len(entries) > 0 })
	}
	return err
}
