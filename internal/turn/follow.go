package turn

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sleep"
)

// claimPoll is how often a follower looks for a turn that no worker has.
const claimPoll = 100 * time.Millisecond

// Follow sends a turn's events after the one numbered after, up to its end. A slow follower holds up nothing.
func (w *Worker) Follow(ctx context.Context, caller plan.Caller, id string, after int, send func(api.TurnEvent) error) error {
	sendSteps := func(steps []step) error {
		for _, s := range steps {
			if err := send(s.TurnEvent); err != nil {
				return err
			}
			after = s.Seq
		}
		return nil
	}
	for {
		_, rec, err := w.find(ctx, caller, id)
		if err != nil {
			return err
		}
		if r := w.live(id); r != nil && !rec.Status.Ended() {
			if err := r.follow(ctx, &after, sendSteps, send); err != nil {
				return err
			}
			continue
		}
		steps, err := w.Store.TurnSteps[step](ctx, id, after)
		if err == nil {
			err = sendSteps(steps)
		}
		if err != nil {
			return err
		}
		if rec.Status.Ended() {
			return send(api.TurnEvent{Type: api.TurnEnded, Turn: &rec.Turn})
		}
		if err := sleep.For(ctx, claimPoll); err != nil {
			return err
		}
	}
}

// follow sends steps and text as they come, until the run is over.
func (r *run) follow(ctx context.Context, after *int, sendSteps func([]step) error, send func(api.TurnEvent) error) error {
	var following, offset int // a draft, and how much of it was sent
	for {
		r.mu.Lock()
		steps, draft, drafts, changed := r.steps[min(*after, r.stored):r.stored], r.draft, r.drafts, r.changed
		r.mu.Unlock()
		if err := sendSteps(steps); err != nil {
			return err
		}
		if drafts != following {
			following, offset = drafts, 0
		}
		if len(draft) > offset {
			if err := send(api.TurnEvent{Type: api.TurnText, Text: string(draft[offset:]), Offset: offset}); err != nil {
				return err
			}
			offset = len(draft)
		}
		select {
		case <-changed:
		case <-r.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
