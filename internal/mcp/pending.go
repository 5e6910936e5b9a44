package mcp

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// setupPatience leaves a call time to run within the minute that clients give it.
const setupPatience = 20 * time.Second

// Pending is a session that is being made in the background.
type Pending[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// Begin starts making a session.
func Begin[T any](create func() (T, error)) *Pending[T] {
	p := &Pending[T]{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.value, p.err = create()
	}()
	return p
}

// Wait returns what create did.
func (p *Pending[T]) Wait() (T, error) {
	<-p.done
	return p.value, p.err
}

// Await is Wait for a tool call, which a long setup must not leave unanswered.
func (p *Pending[T]) Await(ctx context.Context) (none T, _ error) {
	select {
	case <-p.done:
		return p.Wait()
	case <-ctx.Done():
		return none, context.Cause(ctx)
	case <-time.After(setupPatience):
		return none, fault.New(fault.Unavailable, "the sandbox is still being set up, so nothing was done").Fix("make the same call again")
	}
}
