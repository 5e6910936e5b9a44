package turn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/tool"
)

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

// Approve decides about the call that a turn is waiting on.
func (w *Worker) Approve(ctx context.Context, caller plan.Caller, id string, approval api.Approval) error {
	if _, _, err := w.find(ctx, caller, id); err != nil {
		return err
	}
	if r := w.live(id); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.awaiting != "" && r.awaiting == approval.Call {
			r.awaiting = ""
			r.decision <- approval.Approve
			return nil
		}
	}
	return fault.New(fault.Conflict, "turn %s is not waiting on the call %.80q", id, approval.Call).Fix("follow its events for the next request")
}
