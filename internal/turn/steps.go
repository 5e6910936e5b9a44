package turn

import (
	"context"
	"encoding/json"
	"time"

	"github.com/airlock-run/airlock/internal/store"
)

// add appends a step, which the next commit makes durable and public.
func (r *run) add(s step) {
	s.Seq = len(r.steps) + 1
	r.change(func() { r.steps = append(r.steps, s) })
}

// commitError is a failure of the store, and not of the turn.
type commitError struct{ error }

func (c commitError) Unwrap() error { return c.error }

// commit stores the new steps, if there are any. It comes before everything that takes time or has an effect.
func (r *run) commit() error {
	if r.stored == len(r.steps) {
		return nil
	}
	if err := r.write(time.Now().Add(leaseLength)); err != nil {
		return commitError{err}
	}
	return nil
}

func (r *run) write(leaseUntil time.Time) error {
	if r.gate != nil {
		r.rec.Gate = r.gate.State()
	}
	row := r.rec.row(r.lease, leaseUntil)
	var fresh []json.RawMessage
	for _, s := range r.steps[r.stored:] {
		encoded, _ := json.Marshal(s) // a step always encodes
		fresh = append(fresh, encoded)
	}
	err := r.w.Store.Write(context.Background(), func(tx *store.Tx) error {
		err := tx.UpdateTurn(row)
		for i := 0; err == nil && i < len(fresh); i++ {
			err = tx.AddTurnStep(r.id, r.stored+i+1, fresh[i])
		}
		return err
	})
	if err == nil && len(fresh) > 0 {
		r.change(func() { r.stored, r.draft, r.drafts = len(r.steps), nil, r.drafts+1 })
	}
	return err
}

// change alters what followers see, and wakes them.
func (r *run) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
	close(r.changed)
	r.changed = make(chan struct{})
}
