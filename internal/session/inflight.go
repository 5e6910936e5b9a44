package session

import (
	"context"
	"sync"

	"github.com/airlock-run/airlock/internal/fault"
)

var errStopping = fault.New(fault.Unavailable, "the server is stopping").Fix("try again")

// inflight is the registry of work under way, which the server drains before it stops.
type inflight struct {
	stopping context.Context
	stop     context.CancelCauseFunc

	mu    sync.Mutex // orders additions to group before the wait in drain
	group sync.WaitGroup
}

func newInflight() *inflight {
	f := new(inflight)
	f.stopping, f.stop = context.WithCancelCause(context.Background())
	return f
}

// begin registers work, and returns a context that ends when the server stops.
func (f *inflight) begin(ctx context.Context) (_ context.Context, done func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopping.Err() != nil {
		return nil, nil, errStopping
	}
	f.group.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(f.stopping, func() { cancel(errStopping) })
	return ctx, func() {
		detach()
		cancel(nil)
		f.group.Done()
	}, nil
}

// spawn runs work in the background, unless the server is stopping.
func (f *inflight) spawn(work func(context.Context)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopping.Err() == nil {
		f.group.Go(func() { work(f.stopping) })
	}
}

// drain cancels all work and waits for it to undo what it had half done, for as long as ctx allows.
func (f *inflight) drain(ctx context.Context) error {
	f.mu.Lock()
	f.stop(errStopping)
	f.mu.Unlock()
	drained := make(chan struct{})
	go func() {
		f.group.Wait()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		return fault.New(fault.Unavailable, "some work did not stop in time; the next start will clean up after it")
	}
}
