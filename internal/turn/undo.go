package turn

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/store"
)

func (r *run) checkpoint(ctx context.Context) error {
	if r.rec.Session == "" || r.rec.Checkpoint != "" {
		return nil
	}
	s, err := r.session(ctx)
	if err != nil {
		return err
	}
	name := prefix + r.id
	older := slices.DeleteFunc(s.Checkpoints(), func(c api.Checkpoint) bool {
		return !strings.HasPrefix(c.Name, prefix) || len(c.Name) != len(name)
	})
	for _, old := range older[:max(0, len(older)+1-keptCheckpoints)] {
		_, ofATurn, err := r.w.Store.Turn(ctx, old.Name[len(prefix):]) // a user may have chosen such a name
		if ofATurn {
			err = s.RemoveCheckpoint(ctx, old.Name)
		}
		if err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	// An earlier attempt may have made it, and then died before running anything.
	if _, err := s.Checkpoint(ctx, name); err != nil && !fault.Is(err, fault.Exists) {
		return err
	}
	r.rec.Checkpoint = name
	return nil
}

// Undo returns a session's files to what they were before a turn, and takes that turn and all
// later ones out of the conversation. It returns a checkpoint of the files as they were just before.
func (w *Worker) Undo(ctx context.Context, caller plan.Caller, id string) (none api.Checkpoint, _ error) {
	_, rec, err := w.find(ctx, caller, id)
	if err != nil {
		return none, err
	}
	if !rec.Status.Ended() {
		return none, underWay(id)
	}
	if rec.Checkpoint == "" || rec.Undone {
		return none, fault.New(fault.Conflict, "turn %s is undone already, or changed no session's files", id).Fix("see `airlock turn list`")
	}
	s, err := w.Sessions.Get(caller, rec.Session)
	if err != nil {
		return none, err
	}
	rows, err := w.Store.Turns(ctx, "", rec.Session, "", maxChain)
	if err != nil {
		return none, err
	}
	rows = rows[:1+slices.IndexFunc(rows, func(row store.Turn) bool { return row.ID == id })]
	for i, row := range rows {
		later, err := decode(row)
		if err != nil {
			return none, err
		}
		if !later.Status.Ended() {
			return none, underWay(row.ID)
		}
		later.Undone = true
		rows[i] = later.row(row.Lease, time.Time{})
	}
	before, err := s.Rollback(ctx, rec.Checkpoint)
	if err != nil {
		return none, err
	}
	return before, w.Store.Write(context.WithoutCancel(ctx), func(tx *store.Tx) (err error) {
		for i := 0; err == nil && i < len(rows); i++ {
			err = tx.UpdateTurn(rows[i])
		}
		return err
	})
}

func underWay(id string) error {
	return fault.New(fault.Conflict, "turn %s is under way", id).Fix("wait for it, or run `airlock turn cancel %s`", id)
}
