package tree

import (
	"context"
	"runtime"
	"sync"
)

// walk shares the directories of a tree among goroutines. Only as many as there
// are slots make system calls at once, because a guest has few threads to spare.
type walk struct {
	ctx   context.Context
	stop  context.CancelCauseFunc
	slots chan struct{}
}

// newWalk gives the first slot to the caller.
func newWalk(ctx context.Context) walk {
	ctx, stop := context.WithCancelCause(ctx)
	w := walk{ctx: ctx, stop: stop, slots: make(chan struct{}, min(max(runtime.GOMAXPROCS(0), 2), 8))}
	w.slots <- struct{}{}
	return w
}

// forks are the jobs that one goroutine gave away.
type forks struct {
	running sync.WaitGroup
	any     bool
}

// fork runs job in another goroutine if a slot is free, and otherwise at once.
func (w walk) fork(group *forks, job func()) {
	select {
	case w.slots <- struct{}{}:
		group.any = true
		group.running.Go(func() { job(); <-w.slots })
	default:
		job()
	}
}

// forkDir is fork for a directory that is thought to hold so many entries, or an
// unknown number if 0. A small one is done before another thread could wake.
func (w walk) forkDir(group *forks, entries int, job func()) {
	if entries > 0 && entries < 64 {
		job()
	} else {
		w.fork(group, job)
	}
}

// join waits for forked jobs, and lends out the caller's slot meanwhile.
func (w walk) join(group *forks) {
	if group.any {
		<-w.slots
		group.running.Wait()
		w.slots <- struct{}{}
	}
}
