// Package process runs the guest's commands and keeps their output and exit codes.
package process

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/disk"
	"github.com/airlock-run/airlock/internal/guest/self"
)

// Table holds a guest's commands. It reaps every child of this process, so
// there is only one, and nothing else in the guest may start or wait for a child.
type Table struct {
	counters limitCounters
	activity func()
	disk     *disk.Gauge
	started  chan struct{} // wakes watchDisk
	cramped  atomic.Bool

	mu       sync.Mutex // held across a fork, so that no child is reaped before it is known
	workdir  string
	limits   api.Limits
	nextMark uint64
	all      []*process // in order of start
	finished []*process // in order of end
	children map[int]chan<- unix.WaitStatus
}

// NewTable starts reaping. It calls activity, which must not block, whenever a process starts or ends.
func NewTable(gauge *disk.Gauge, activity func()) *Table {
	t := &Table{
		counters: openLimitCounters(),
		activity: activity,
		disk:     gauge,
		started:  make(chan struct{}, 1),
		workdir:  "/",
		nextMark: firstMark,
		children: map[int]chan<- unix.WaitStatus{},
	}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	go func() {
		for range deaths {
			t.reap()
		}
	}()
	go t.watchDisk()
	return t
}

// Configure sets where commands start and which limits their exits name.
func (t *Table) Configure(workdir string, limits api.Limits) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.workdir, t.limits = workdir, limits
	t.wakeDiskWatch()
}

func (t *Table) wakeDiskWatch() {
	if t.disk.Last().Limit > 0 && !t.Empty() {
		select {
		case t.started <- struct{}{}:
		default:
		}
	}
}

// Running counts the commands whose main process has not ended.
func (t *Table) Running() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.children)
}

// Empty reports whether the workload has no process at all.
func (t *Table) Empty() bool {
	var info unix.Siginfo
	return errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}

func (t *Table) reap() {
	defer t.activity()
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, &usage)
		if pid <= 0 {
			return
		}
		t.disk.Wrote(usage.Oublock * disk.BlockSize)
		if status.Stopped() { // it made the guest its tracer
			_, _, _ = unix.Syscall(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(pid), 0)
		} else if waiter, ok := t.children[pid]; ok {
			delete(t.children, pid)
			waiter <- status
		}
	}
}

// start runs a command. With attach it also returns a reader that has missed nothing.
func (t *Table) start(command api.Command, attach bool) (_ *process, output *reader, err error) {
	if err := validate(command); err != nil {
		return nil, nil, err
	}
	self.ReserveThreads()
	cramped := t.cramped.Load() && t.disk.Check().Over()
	defer t.activity()
	t.mu.Lock()
	defer t.mu.Unlock()

	if command.Exclusive && slices.ContainsFunc(t.all, func(p *process) bool { return p.info.Tag == command.Tag && !p.reaped.Load() }) {
		return nil, nil, fault.New(fault.Conflict, "another command with the tag %.80q is still at work", command.Tag).Fix("wait for it, or end it; `airlock status` lists it")
	}
	command.Dir = resolve(t.workdir, command.Dir)
	t.nextMark++
	p := &process{
		info: api.Process{
			ID:   fmt.Sprintf("%016x", rand.Uint64()),
			Argv: command.Argv, Dir: command.Dir, Tag: command.Tag,
			Terminal: command.Terminal != nil, StartedAt: time.Now().UTC(),
		},
		mark: t.nextMark, log: newLog(), before: t.counters.read(), diskBefore: t.disk.Last(),
		done: make(chan struct{}), feeding: make(chan struct{}, 1),
	}
	if p.streams, err = openStdio(command, p.log); err != nil {
		return nil, nil, fault.New(fault.Exhausted, "%w", err).Fix("end some of the running commands")
	}
	if attach {
		output = p.log.attach(0, true)
	}
	program := lookPath(command.Argv[0], command.Env["PATH"], command.Dir)
	p.info.Pid, err = spawn(program, command, p.streams, p.mark)
	p.streams.closeChildEnds()
	if err != nil {
		p.streams.closeOwnEnds()
		if err := checkDir(command.Dir); err != nil {
			return nil, nil, err
		}
		p.reaped.Store(true)
		t.all = append(t.all, p)
		t.retire(p, failedStart(program, command, t.limits, err))
		return p, output, nil
	}
	if cramped {
		cramp(p.info.Pid)
	}
	t.wakeDiskWatch()
	status := make(chan unix.WaitStatus, 1)
	t.children[p.info.Pid] = status
	t.all = append(t.all, p)
	go t.supervise(p, command.Timeout, status)
	return p, output, nil
}

// supervise follows a command from its start to its exit.
func (t *Table) supervise(p *process, timeout api.Duration, status <-chan unix.WaitStatus) {
	for _, source := range p.streams.sources {
		go func() {
			source.pump()
			if p.info.Terminal {
				<-p.done // closing would hang up a command that only closed its streams
			}
			_ = source.file.Close()
		}()
	}
	if timeout > 0 {
		go p.limitTime(timeout)
	}
	exit := exitOf(<-status)
	p.reaped.Store(true)
	p.ending.Lock() // an exit by timeout or cancel means that the tree is gone
	verdict := p.verdict
	p.ending.Unlock()
	if !p.info.Terminal {
		_ = p.streams.input.Close()
	}
	p.settle()
	exit = t.blameDisk(exit, p.diskBefore)

	t.mu.Lock()
	defer t.mu.Unlock()
	if verdict != nil {
		exit = *verdict
	} else {
		exit = blame(exit, p.before, t.counters.read(), t.limits)
	}
	t.retire(p, exit)
}

func (t *Table) snapshot() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.all)
}

func (t *Table) find(id string) (*process, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.all, func(p *process) bool { return p.info.ID == id }); i >= 0 {
		return t.all[i], nil
	}
	return nil, fault.New(fault.NotFound, "the sandbox has no process %.64q", id).Fix("list the session's processes; only the latest finished ones are kept")
}

// KillAll returns once the workload has no process left.
func (t *Table) KillAll() error { return t.killAll(cancelled) }

func (t *Table) killAll(verdict api.Exit) error {
	all := t.snapshot()
	for _, p := range all {
		p.ending.Lock()
		p.sentence(verdict)
		p.ending.Unlock()
	}
	for deadline := time.Now().Add(killPatience); !t.Empty(); {
		if time.Now().After(deadline) {
			return fault.New(fault.Unavailable, "the workload still had processes after %s", killPatience).Fix("stop the sandbox")
		}
		if err := exterminate(everything); err != nil {
			return err
		}
	}
	for _, p := range all {
		<-p.done
	}
	return nil
}
