package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/internal/provider"
)

const (
	// spareDelay lets a new sandbox answer its first command, and a burst of starts end.
	spareDelay = 12 * time.Millisecond
	// spareLife is short: milliseconds matter only where starts come often, and an
	// idle server should hold no process, nor an old view of the host's mounts.
	spareLife = 2 * time.Second
)

// spares keeps one guest ready after each start, for the next. It has its
// namespaces and cgroups, which are half the work, and waits for its spec.
// It has never seen a sandbox's files, and serves only once.
//
// On disk it is a sandbox, so that one which a crash left is swept like any other.
// The sandbox that takes it takes its run directory, and its cgroups under their old name.
type spares struct {
	wanted bool

	mu     sync.Mutex
	ready  *spare
	timer  *time.Timer // makes the next, or ends the ready one
	closed bool
}

type spare struct {
	*launch
	waiting child
}

// spareName returns a new name for a spare or a probe. List leaves these out for as long as this provider lives.
func (p *Provider) spareName() string { return fmt.Sprint(p.sparePrefix, p.spareCount.Add(1)) }

func (p *Provider) isOwnSpare(name string) bool { return strings.HasPrefix(name, p.sparePrefix) }

// isSpare is true of earlier servers' spares too.
func (p *Provider) isSpare(name string) bool { return strings.HasPrefix(name, p.prefix+"spare-") }

// schedule replaces the pending work. The caller holds s.mu.
func (s *spares) schedule(after time.Duration, work func()) {
	if s.timer != nil {
		s.timer.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.timer == timer && !s.closed {
			work()
		}
	})
	s.timer = timer
}

// wantSpare asks for a spare of the kind that was just started.
func (p *Provider) wantSpare(root bool) {
	s := &p.spares
	if !s.wanted || !s.mu.TryLock() { // one is being made
		return
	}
	defer s.mu.Unlock()
	if s.ready == nil {
		s.schedule(spareDelay, func() { p.makeSpare(root) })
	}
}

// makeSpare keeps quiet about a failure: the next start meets it too, and has someone to tell.
func (p *Provider) makeSpare(root bool) {
	s := &p.spares
	if len(p.starting) > 0 {
		return
	}
	name := p.spareName()
	l := &launch{Provider: p, spec: provider.Spec{Name: name, Root: root}, group: p.cgroups().Group(name)}
	var err error
	if l.dir, err = p.path(provider.KindSandbox, name); err != nil || os.Mkdir(l.dir, 0o700) != nil {
		return
	}
	waiting, err := l.fork()
	if err != nil {
		_ = p.Remove(context.Background(), name)
		return
	}
	s.ready = &spare{l, waiting}
	s.schedule(spareLife, s.drop)
}

func (s *spares) drop() {
	if s.ready != nil {
		_ = s.ready.waiting.control.Close()
		_ = s.ready.Remove(context.Background(), s.ready.spec.Name) // or else the next server's sweep
		s.ready = nil
	}
}

func (s *spares) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.drop()
}

// startGuest returns a guest that waits for its spec: the spare, if it will do.
func (l *launch) startGuest() (child, error) {
	s := &l.spares
	s.mu.Lock()
	taken := s.ready
	if taken == nil || taken.spec.Root != l.spec.Root || !taken.waiting.alive() || os.Rename(taken.runPath(), l.runPath()) != nil {
		s.drop()
		s.mu.Unlock()
		return l.fork()
	}
	s.ready = nil
	s.mu.Unlock()

	guest := taken.waiting
	l.group = guest.group
	l.mu.Lock()
	delete(l.processes, guest.sandbox)
	guest.sandbox = l.spec.Name
	l.processes[guest.sandbox] = guest.process
	l.mu.Unlock()
	err := errors.Join(l.trash.Put(taken.dir), l.note(guest.process))
	if err != nil {
		_ = guest.control.Close()
	}
	return guest, err
}
