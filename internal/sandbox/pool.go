package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Pool bounds how many sessions have a running sandbox. When it is full, it has
// the longest-idle one evicted; if none is idle, requests queue in order.
type Pool struct {
	capacity int
	closed   context.Context
	close    context.CancelCauseFunc

	mu      sync.Mutex
	held    map[*Slot]struct{}
	waiting []*Slot
}

// Slot is one session's place in a Pool.
type Slot struct {
	pool     *Pool
	evict    func()
	admitted chan struct{}

	// Guarded by pool.mu.
	idleSince time.Time // zero while busy
	evicting  bool
}

// NewPool returns a pool of the given size.
func NewPool(capacity int) *Pool {
	p := &Pool{capacity: capacity, held: map[*Slot]struct{}{}}
	p.closed, p.close = context.WithCancelCause(context.Background())
	return p
}

// Close turns away those who wait, and all who come later.
func (p *Pool) Close(cause error) { p.close(cause) }

// Adopt is Admit for a sandbox that is running already. It never waits, so it may overfill the pool.
func (p *Pool) Adopt(evict func()) *Slot {
	slot := &Slot{pool: p, evict: evict}
	p.change(func() { p.held[slot] = struct{}{} })
	return slot
}

// Admit waits for a slot, which starts out busy; queued is called first if there
// is a wait. evict asks the holder to give up an idle slot: it must not block or
// call the pool, and the holder answers later with Release, Busy or Idle.
func (p *Pool) Admit(ctx context.Context, evict, queued func()) (*Slot, error) {
	if err := context.Cause(p.closed); err != nil {
		return nil, err
	}
	slot := &Slot{pool: p, evict: evict, admitted: make(chan struct{})}
	p.change(func() { p.waiting = append(p.waiting, slot) })
	select {
	case <-slot.admitted:
		return slot, nil
	default:
		queued()
	}
	select {
	case <-slot.admitted:
		return slot, nil
	case <-ctx.Done():
		slot.Release()
		return nil, context.Cause(ctx)
	case <-p.closed.Done():
		slot.Release()
		return nil, context.Cause(p.closed)
	}
}

// Load returns how many slots are held and how many requests wait for one.
func (p *Pool) Load() (running, queued int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.held), len(p.waiting)
}

// Busy protects the slot from eviction.
func (s *Slot) Busy() { s.Idle(time.Time{}) }

// Idle offers the slot for eviction.
func (s *Slot) Idle(since time.Time) {
	s.pool.change(func() { s.idleSince, s.evicting = since, false })
}

// Release gives the slot up. A second call does nothing.
func (s *Slot) Release() {
	p := s.pool
	p.change(func() {
		delete(p.held, s)
		p.waiting = slices.DeleteFunc(p.waiting, func(other *Slot) bool { return other == s })
	})
}

// change applies a change, then admits whom it can and makes room for the rest.
func (p *Pool) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	for len(p.waiting) > 0 && len(p.held) < p.capacity {
		next := p.waiting[0]
		p.waiting = p.waiting[1:]
		p.held[next] = struct{}{}
		close(next.admitted)
	}
	if excess := len(p.held) + len(p.waiting) - p.capacity; excess > 0 {
		p.makeRoom(excess)
	}
}

func (p *Pool) makeRoom(needed int) {
	var idle []*Slot
	for slot := range p.held {
		if slot.evicting {
			needed--
		} else if !slot.idleSince.IsZero() {
			idle = append(idle, slot)
		}
	}
	slices.SortFunc(idle, func(a, b *Slot) int { return a.idleSince.Compare(b.idleSince) })
	for _, slot := range idle[:max(0, min(needed, len(idle)))] {
		slot.evicting = true
		slot.evict()
	}
}
