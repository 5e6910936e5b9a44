package turn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/tool"
)

const (
	// keptCheckpoints is how many of a session's latest turns can be undone.
	keptCheckpoints = 20
	// prefix starts the names of turns' checkpoints and the tags of their commands.
	prefix          = "turn-"
	cleanupPatience = 30 * time.Second
)

// run is one worker's attempt at a turn.
type run struct {
	w      *Worker
	id     string
	lease  int
	leased atomic.Bool // the lease is in the store
	ctx    context.Context
	stop   context.CancelCauseFunc
	done   chan struct{}

	// These belong to the run's own goroutine.
	rec     record
	profile config.Profile
	gate    *tool.Gate

	mu       sync.Mutex // the run's goroutine may read the rest without it
	steps    []step
	stored   int // how many of them are in the store, and so public
	draft    []byte
	drafts   int // counts the requests to the model
	changed  chan struct{}
	awaiting string // the call that decision is for
	decision chan bool
}

func newRun(w *Worker, rec record, lease int) *run {
	r := &run{w: w, id: rec.ID, lease: lease, rec: rec, done: make(chan struct{}), changed: make(chan struct{}), decision: make(chan bool, 1)}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	return r
}

// run takes the turn to its end, or to where another worker can take it up. It fails only if neither could be recorded.
func (r *run) run() error {
	err := r.work(r.ctx)
	if err != nil {
		err = cmp.Or(context.Cause(r.ctx), err)
	}
	_, unrecorded := errors.AsType[commitError](err)
	switch {
	case unrecorded || errors.Is(err, store.ErrLeaseLost):
		return err
	case errors.Is(err, tool.ErrSuspended):
		r.rec.Released = true
		return r.write(time.Now())
	case errors.Is(err, errCancelled):
		r.rec.Status = api.TurnCancelled
	case err != nil:
		r.rec.Status, r.rec.Error = api.TurnFailed, api.ErrorOf(err)
	default:
		r.rec.Status = api.TurnCompleted
	}
	if err := r.cleanUp(); err != nil && !fault.Is(err, fault.NotFound) {
		r.w.Log.Warn("a turn's commands were left to their time limits", "turn", r.id, "error", fault.Describe(err))
	}
	r.rec.EndedAt, r.rec.Gate, r.gate = time.Now(), tool.State{}, nil
	return r.write(time.Time{})
}

// cleanUp removes the turn's own sandbox or, unless the turn completed, ends what it left running in its session.
func (r *run) cleanUp() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupPatience)
	defer cancel()
	if scratch := r.w.Sessions.FindScratch(r.rec.Owner, r.id); scratch != nil {
		return scratch.Remove(ctx, true)
	}
	if r.rec.Session == "" || r.rec.Status == api.TurnCompleted {
		return nil
	}
	s, err := r.session(ctx)
	if err != nil {
		return err
	}
	processes, err := s.Processes(ctx)
	for _, process := range processes {
		if process.Exit == nil && strings.HasPrefix(process.Tag, prefix+r.id) {
			err = errors.Join(err, s.Cancel(ctx, process.ID))
		}
	}
	return err
}

func (r *run) session(ctx context.Context) (*session.Session, error) {
	if r.rec.Session != "" {
		return r.w.Sessions.Get(plan.Operator, r.rec.Session)
	}
	left := time.Until(r.rec.SandboxEnds)
	if left <= 0 {
		return nil, r.sandboxEnded()
	}
	return r.w.Sessions.Scratch(ctx, r.rec.Owner, r.id, r.rec.Profile, api.Duration(left))
}

func (r *run) sandboxEnded() error {
	return fault.New(fault.Exhausted, "the sandbox has reached the end of its lifetime of %s", r.profile.Turns.Lifetime).Fix("answer with what you have")
}

func (r *run) work(ctx context.Context) (err error) {
	if r.profile, err = r.w.profile(r.rec.Profile); err != nil || ctx.Err() != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	limits := r.profile.Turns
	ctx, cancel := context.WithDeadlineCause(ctx, r.rec.CreatedAt.Add(limits.Timeout.Std()), r.overLimit(api.TurnTimeLimit, limits.Timeout.String(), "timeout"))
	defer cancel()
	defer func() {
		if err != nil {
			err = cmp.Or(context.Cause(ctx), err)
		}
	}()
	r.gate = tool.NewGate(tool.Options{
		User: r.rec.Owner, Profile: r.profile, Scratch: r.rec.Session == "", Session: r.session, Gateway: r.w.Gateway, Quota: r.w.Quota,
	}, r.rec.Gate)
	talk, err := r.newChat(ctx)
	if err != nil {
		return err
	}
	if err := r.checkpoint(ctx); err != nil {
		return fmt.Errorf("make the checkpoint before the turn: %w", err)
	}
	for {
		replies := slices.DeleteFunc(slices.Clone(r.steps), func(s step) bool { return s.Type != api.TurnReply })
		if len(replies) > 0 {
			last := replies[len(replies)-1]
			if len(last.Calls) == 0 {
				return nil
			}
			if err := r.answerCalls(ctx, last); err != nil {
				return err
			}
		}
		if len(replies) >= limits.Rounds {
			return r.overLimit(api.TurnRoundLimit, fmt.Sprint(limits.Rounds, " rounds"), "rounds")
		}
		if err := talk.ask(ctx); err != nil {
			return err
		}
	}
}

func (r *run) overLimit(kind fault.Kind, limit, setting string) error {
	return fault.New(kind, "the turn reached its limit of %s", limit).
		Fix("ask it to go on, or ask the operator to raise profiles.%s.turns.%s", r.rec.Profile, setting)
}
