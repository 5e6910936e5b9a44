package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

var (
	// errDraining ends a call by breaking its connection, after which its client resumes on the next server.
	errDraining = fault.New(fault.Unavailable, "the server is restarting").Fix("try again")
	// errStopped ends a stream for good.
	errStopped = fault.New(fault.Unavailable, "the server was stopped")
)

// traffic knows the calls in flight, and so when the server may leave.
type traffic struct {
	// withdraw hides the private socket from new clients.
	withdraw func()

	leaving     context.Context // ends, with errDraining or errStopped, when streams should end
	depart      context.CancelCauseFunc
	calls       sync.WaitGroup
	connections atomic.Int64

	mu       sync.Mutex
	closed   bool
	active   int
	streams  int // those of active that are resumable
	lastSeen time.Time
}

func newTraffic(withdraw func()) *traffic {
	t := &traffic{withdraw: withdraw, lastSeen: time.Now()}
	t.leaving, t.depart = context.WithCancelCause(context.Background())
	return t
}

// enter admits a call, unless the server is leaving.
func (t *traffic) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.active++
		t.calls.Add(1)
	}
	return !t.closed
}

func (t *traffic) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.active--
	t.lastSeen = time.Now()
	t.calls.Done()
}

// touch notes a sign of a client.
func (t *traffic) touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastSeen = time.Now()
}

func (t *traffic) resumable(cancel context.CancelCauseFunc) (done func()) {
	count := func(change int) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.streams += change
	}
	count(1)
	unwatch := context.AfterFunc(t.leaving, func() { cancel(context.Cause(t.leaving)) })
	return func() { unwatch(); count(-1) }
}

// quietFor returns how long there has been no client.
func (t *traffic) quietFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.active > 0 {
		return 0
	}
	return time.Since(t.lastSeen)
}

func (t *traffic) open() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.closed
}

// close refuses new calls.
func (t *traffic) close() {
	t.withdraw()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}

// closeIfAlone is close, unless a call other than the one that asks would be lost.
func (t *traffic) closeIfAlone() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.active-t.streams > 1 {
		return false
	}
	t.withdraw()
	t.closed = true
	return true
}

// wait returns once no call is in flight, or after patience. Call close first.
func (t *traffic) wait(patience time.Duration) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.calls.Wait()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}
