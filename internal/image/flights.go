package image

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/go-units"
)

const progressInterval = 2 * time.Second

// progress is how far a pull has come.
type progress struct {
	layers, ready, bytes atomic.Int64
}

func (p *progress) String() string {
	return fmt.Sprintf("%d of %d layers ready, %s unpacked", p.ready.Load(), p.layers.Load(), units.BytesSize(float64(p.bytes.Load())))
}

// flights merges concurrent work by key. Unlike with singleflight, the work
// goes on while anyone waits for it, and is cancelled when nobody does.
type flights struct {
	workers sync.WaitGroup
	mu      sync.Mutex
	running map[string]*flight
}

type flight struct {
	waiters  int // guarded by flights.mu
	cancel   context.CancelFunc
	progress progress
	done     chan struct{}
	err      error
}

func (g *flights) join(ctx context.Context, key string, status func(string), work func(context.Context, *progress) error) error {
	f := g.board(ctx, key, work)
	defer g.leave(key, f)
	var ticks <-chan time.Time
	if status != nil {
		status("pulling " + key)
		ticks = time.Tick(progressInterval)
	}
	for {
		select {
		case <-f.done:
			return f.err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticks:
			status(fmt.Sprintf("pulling %s: %s", key, &f.progress))
		}
	}
}

func (g *flights) board(ctx context.Context, key string, work func(context.Context, *progress) error) *flight {
	g.mu.Lock()
	defer g.mu.Unlock()
	f := g.running[key]
	if f == nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		f = &flight{cancel: cancel, done: make(chan struct{})}
		if g.running == nil {
			g.running = map[string]*flight{}
		}
		g.running[key] = f
		g.workers.Go(func() {
			defer close(f.done)
			f.err = work(ctx, &f.progress)
		})
	}
	f.waiters++
	return f
}

func (g *flights) leave(key string, f *flight) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if f.waiters--; f.waiters == 0 {
		f.cancel()
		delete(g.running, key)
	}
}

func (g *flights) close() {
	g.mu.Lock()
	for _, f := range g.running {
		f.cancel()
	}
	g.mu.Unlock()
	g.workers.Wait()
}
