package turn

import (
	"cmp"
	"context"
	"encoding/json"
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
		if err := s.RemoveCheckpoint(ctx, old.Name); err != nil && !fault.Is(err, fault.NotFound) {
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

// answerCalls gives each call of a reply a result, in order, unless it has one.
func (r *run) answerCalls(ctx context.Context, reply step) error {
	results := resultsIn(r.steps)
	for i, call := range reply.Calls {
		if results[call.ID] != nil {
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		result, err := r.dispatch(ctx, call, reply.Offered, fmt.Sprintf("%s%s-%d-%d", prefix, r.id, reply.Seq, i))
		if err != nil {
			return err
		}
		if cause := context.Cause(ctx); result.Failed && errors.Is(cause, tool.ErrSuspended) {
			return cause // it was only cut short
		}
		r.add(step{Type: api.TurnResult, Call: &api.ToolCall{ID: call.ID, Name: call.Name, Result: &result}})
	}
	return nil
}

// dispatch takes one call through the gate. Its start is stored before it has any effect, by a
// write that only the lease's holder can make: so no call is run twice, or by two workers.
func (r *run) dispatch(ctx context.Context, call api.ToolCall, offered []string, tag string) (none api.ToolResult, _ error) {
	if slices.ContainsFunc(r.steps, func(s step) bool { return s.Type == api.TurnCall && s.Call.ID == call.ID }) {
		return r.gate.Resume(ctx, tag, call.Name, call.Arguments), nil
	}
	checked, refusal := r.gate.Check(offered, call.Name, call.Arguments)
	if refusal == nil && slices.Contains(r.profile.Turns.Approve, call.Name) {
		if approved, err := r.awaitApproval(ctx, call); err != nil {
			return none, err
		} else if !approved {
			refusal = fault.New(fault.Denied, "the user declined this call").Fix("do not try it another way; ask what they want")
		}
	}
	if refusal == nil {
		refusal = checked.Admit()
	}
	if refusal != nil {
		return tool.Refusal(refusal), nil
	}
	if r.gate.Scratch && checked.Effect == tool.Runs {
		r.rec.SandboxEnds = cmp.Or(r.rec.SandboxEnds, time.Now().Add(r.profile.Turns.Lifetime.Std()))
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, r.rec.SandboxEnds, r.sandboxEnded())
		defer cancel()
	}
	r.add(step{Type: api.TurnCall, Call: &call})
	if err := r.commit(); err != nil {
		return none, err
	}
	checked.Tag = tag
	return checked.Run(ctx), nil
}

func (r *run) awaitApproval(ctx context.Context, call api.ToolCall) (bool, error) {
	r.change(func() { r.awaiting = call.ID })
	r.add(step{Type: api.TurnApproval, Call: &call})
	r.rec.Status = api.TurnWaiting
	if err := r.commit(); err != nil {
		return false, err
	}
	select {
	case approved := <-r.decision:
		r.rec.Status = api.TurnRunning
		return approved, nil
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
}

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
