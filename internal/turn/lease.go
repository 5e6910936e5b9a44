package turn

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/tool"
)

const (
	leaseLength = 3 * time.Second
	renewEvery  = time.Second
	pruneEvery  = time.Hour
	// maxReruns is how often a turn is taken up again after its server died.
	maxReruns = 3
)

var errCancelled = errors.New("the turn was cancelled")

// launch makes a run this worker's through take, which writes its row, and starts it.
func (w *Worker) launch(ctx context.Context, r *run, take func(*store.Tx, store.Turn) error) error {
	w.mu.Lock()
	closed, held := w.closed, w.runs[r.id] != nil
	if !closed && !held {
		w.runs[r.id] = r
		w.working.Add(1)
	}
	w.mu.Unlock()
	switch {
	case closed:
		return fault.New(fault.Unavailable, "the server is stopping").Fix("try again")
	case held:
		return store.ErrLeaseLost
	}

	row := r.rec.row(r.lease, time.Now().Add(leaseLength))
	if err := w.Store.Write(ctx, func(tx *store.Tx) error { return take(tx, row) }); err != nil {
		w.forget(r, true)
		return err
	}
	r.leased.Store(true)
	go func() {
		err := r.run()
		if err != nil && !errors.Is(err, store.ErrLeaseLost) {
			w.Log.Warn("a turn could not be recorded, and will be taken up again", "turn", r.id, "error", fault.Describe(err))
		}
		w.forget(r, err == nil)
	}()
	return nil
}

func (w *Worker) forget(r *run, settled bool) {
	w.mu.Lock()
	delete(w.runs, r.id)
	w.orphans = w.orphans || !settled
	w.mu.Unlock()
	r.stop(nil)
	close(r.done)
	w.working.Done()
}

func (w *Worker) live(id string) *run {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.runs[id]
}

func (w *Worker) allLive() []*run {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.runs))
}

// Idle reports whether no turn is under way.
func (w *Worker) Idle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.runs) == 0 && !w.orphans
}

// Run keeps this worker's leases and claims those that have lapsed. When ctx ends, it hands its turns to the next server.
func (w *Worker) Run(ctx context.Context) {
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for prune := time.Now().Add(time.Minute); ctx.Err() == nil; {
		err := errors.Join(w.renew(ctx), w.claimLapsed(ctx))
		if now := time.Now(); now.After(prune) {
			prune = now.Add(pruneEvery)
			err = errors.Join(err, w.prune(ctx, now))
		}
		if err != nil && ctx.Err() == nil {
			w.Log.Warn("the turns' leases could not be kept", "error", fault.Describe(err))
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	for _, r := range w.allLive() {
		r.stop(tool.ErrSuspended)
	}
	w.working.Wait()
}

// prune forgets the old turns of those whom this server tends.
func (w *Worker) prune(ctx context.Context, now time.Time) error {
	owner := plan.Operator.User
	if w.Config.Shared {
		owner = ""
	}
	return w.Store.Write(ctx, func(tx *store.Tx) error { return tx.DeleteTurnsBefore(now.Add(-w.Config.Retention.TTL.Std()), owner) })
}

func (w *Worker) renew(ctx context.Context) error {
	runs := slices.DeleteFunc(w.allLive(), func(r *run) bool { return !r.leased.Load() })
	if len(runs) == 0 {
		return nil
	}
	return w.Store.Write(ctx, func(tx *store.Tx) error {
		for _, r := range runs {
			if err := tx.RenewTurn(r.id, r.lease, time.Now().Add(leaseLength)); errors.Is(err, store.ErrLeaseLost) {
				r.stop(err)
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *Worker) claimLapsed(ctx context.Context) error {
	w.mu.Lock()
	look := w.orphans
	w.orphans = false
	w.mu.Unlock()
	if !look {
		return nil
	}
	rows, err := w.Store.TurnsUnderWay(ctx)
	left := false
	for _, row := range rows {
		switch {
		case w.live(row.ID) != nil || !w.Sessions.Tends(row.Owner):
		case time.Until(row.LeaseUntil) > 0 && time.Until(row.LeaseUntil) <= leaseLength: // any longer, and the clock was set back
			left = true
		default:
			claimErr := w.claim(ctx, row, nil)
			if left = left || claimErr != nil; !errors.Is(claimErr, store.ErrLeaseLost) {
				err = errors.Join(err, claimErr)
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.orphans = w.orphans || left || err != nil
	return err
}

// claim takes over a turn as it was seen. With a cause, it does so only to end it.
func (w *Worker) claim(ctx context.Context, seen store.Turn, cause error) error {
	rec, err := decode(seen)
	if err != nil {
		return err
	}
	switch {
	case cause != nil || rec.Released:
	case rec.Attempts > maxReruns:
		cause = fault.New(api.TurnInterrupted, "the server died under this turn %d times", rec.Attempts).Fix("ask again, and tell the operator")
	default:
		rec.Attempts++
	}
	rec.Released = false
	r := newRun(w, rec, seen.Lease+1)
	if r.steps, err = w.Store.TurnSteps[step](ctx, rec.ID, 0); err != nil {
		return err
	}
	if r.stored = len(r.steps); cause != nil {
		r.stop(cause)
	}
	return w.launch(ctx, r, func(tx *store.Tx, row store.Turn) error {
		if err := tx.ClaimTurn(seen, row.LeaseUntil); err != nil {
			return err
		}
		return tx.UpdateTurn(row)
	})
}

// Cancel ends a turn and the commands that it started, and returns once that is recorded. A turn that has ended stays as it is.
func (w *Worker) Cancel(ctx context.Context, caller plan.Caller, id string) error {
	for {
		row, rec, err := w.find(ctx, caller, id)
		if err != nil || rec.Status.Ended() {
			return err
		}
		if err := w.claim(ctx, row, errCancelled); err != nil && !errors.Is(err, store.ErrLeaseLost) {
			return err
		}
		if r := w.live(id); r != nil {
			r.stop(errCancelled)
			select {
			case <-r.done:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// CancelAll is Cancel for every turn under way.
func (w *Worker) CancelAll(ctx context.Context) error {
	for _, r := range w.allLive() {
		r.stop(errCancelled)
	}
	rows, err := w.Store.TurnsUnderWay(ctx)
	for _, row := range rows {
		err = errors.Join(err, w.Cancel(ctx, plan.Operator, row.ID))
	}
	return err
}
