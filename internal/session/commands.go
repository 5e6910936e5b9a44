package session

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// Complete gives a command the session's environment, under its own.
func (l *Lease) Complete(command api.Command) api.Command { return l.box.complete(command) }

func (b *box) complete(command api.Command) api.Command {
	env := maps.Clone(*cmp.Or(b.laterEnv.Load(), &b.env))
	if command.Terminal != nil && env["TERM"] == "" {
		env["TERM"] = "xterm-256color"
	}
	maps.Copy(env, command.Env)
	command.Env = env
	return command
}

// useFor checks a command, and holds the sandbox that is to run it.
func (s *Session) useFor(ctx context.Context, command api.Command) (*Lease, error) {
	if len(command.Argv) == 0 || slices.ContainsFunc(command.Argv, func(arg string) bool { return strings.ContainsRune(arg, 0) }) {
		return nil, fault.New(fault.Invalid, "the command is empty or has a NUL byte").Fix("give a program and its arguments")
	}
	if err := plan.CheckEnv(command.Env); err != nil {
		return nil, err
	}
	return s.Use(ctx)
}

// Exec runs a command to its end. Cancelling ctx ends its whole tree.
func (s *Session) Exec(ctx context.Context, request api.ExecRequest) (api.ExecResult, error) {
	lease, err := s.useFor(ctx, request.Command)
	if err != nil {
		return api.ExecResult{}, err
	}
	defer lease.Release()
	defer s.beginCommand()()
	request.Command = lease.Complete(request.Command)
	return lease.Guest.Exec(ctx, request)
}

// Start runs a command with nobody reading its output.
func (s *Session) Start(ctx context.Context, command api.Command) (api.Process, error) {
	lease, err := s.useFor(ctx, command)
	if err != nil {
		return api.Process{}, err
	}
	defer lease.Release()
	ctx, cancel := sandbox.Patiently(context.WithoutCancel(ctx))
	defer cancel()
	process, err := lease.Guest.Start(ctx, lease.Complete(command))
	if err == nil && process.Exit == nil {
		s.watch(lease.box, process.ID, s.beginCommand())
	}
	return process, err
}

// Run starts a command and reads its output from the first byte, until ctx ends.
func (s *Session) Run(ctx context.Context, command api.Command) (*Output, error) {
	lease, err := s.useFor(ctx, command)
	if err != nil {
		return nil, err
	}
	end := s.beginCommand()
	// A command that has been asked for is counted until it ends, even if its caller leaves at once.
	calls, cancel := context.WithCancel(context.WithoutCancel(ctx))
	giveUp := context.AfterFunc(ctx, func() { time.AfterFunc(5*time.Second, cancel) })
	output, err := lease.Guest.Run(calls, lease.Complete(command))
	giveUp()
	if err != nil {
		cancel()
		end()
		lease.Release()
		return nil, err
	}
	o := s.newOutput(ctx, true)
	stop := context.AfterFunc(o.ctx, cancel)
	o.Process, o.offset = output.Process, output.Process.Offset
	o.read(lease, output, func(exited bool) {
		stop()
		cancel()
		s.noteAbandoned(!exited)
		if exited {
			end()
		} else {
			s.watch(lease.box, output.Process.ID, end)
		}
	})
	return o, nil
}

// Attach reads a command's output from offset on. Unless it follows, it stops at what has been written.
func (s *Session) Attach(ctx context.Context, id string, offset int64, follow bool) (*Output, error) {
	lease, err := s.useRunning(ctx, id)
	if err != nil {
		return nil, err
	}
	o := s.newOutput(ctx, follow)
	if o.Process, err = o.attach(lease, id, offset); err != nil {
		o.Interrupt()
		return nil, err
	}
	o.offset = o.Process.Offset
	return o, nil
}

// noteAbandoned records whether a client left a command that it was reading.
func (s *Session) noteAbandoned(abandoned bool) { s.update(func() { s.abandoned = abandoned }) }

// useRunning holds the sandbox in which a command may be found. A parked session has none, and is not woken.
func (s *Session) useRunning(ctx context.Context, id string) (*Lease, error) {
	if err := s.reconcile(ctx); err != nil {
		return nil, err
	}
	if state, rec := s.view(); !awake(state) && state != api.StateFrozen {
		return nil, fault.New(fault.NotFound, "the command %.40s is gone: session %s is %s (%s)", id, s.id, state, rec.Reason).
			Fix("run it again; `airlock events %s` has the details", s.id)
	}
	return s.Use(ctx)
}

// control makes one call about a running command.
func (s *Session) control(ctx context.Context, id string, call func(*link.Guest) error) error {
	lease, err := s.useRunning(ctx, id)
	if err != nil {
		return err
	}
	defer lease.Release()
	return call(lease.Guest)
}

// Input copies r to a command's standard input, and closes that afterwards if asked to.
func (s *Session) Input(ctx context.Context, id string, r io.Reader, closeAfter bool) error {
	return s.control(ctx, id, func(g *link.Guest) error { return g.Input(ctx, id, r, closeAfter) })
}

// Signal sends a Linux signal to a command's process group.
func (s *Session) Signal(ctx context.Context, id string, signal int) error {
	return s.control(ctx, id, func(g *link.Guest) error { return g.Signal(ctx, id, signal) })
}

// Cancel ends a command's whole tree.
func (s *Session) Cancel(ctx context.Context, id string) error {
	return s.control(ctx, id, func(g *link.Guest) error { return g.Cancel(ctx, id) })
}

// Resize changes the size of a command's terminal.
func (s *Session) Resize(ctx context.Context, id string, size api.TerminalSize) error {
	return s.control(ctx, id, func(g *link.Guest) error { return g.Resize(ctx, id, size) })
}

// Processes lists the running commands and the latest finished ones. Looking is
// not use: it neither wakes the session nor keeps it awake.
func (s *Session) Processes(ctx context.Context) ([]api.Process, error) {
	ctx, cancel := sandbox.Patiently(ctx)
	defer cancel()
	if err := s.reconcile(ctx); err != nil {
		return nil, err
	}
	b := s.liveBox()
	if b == nil {
		return nil, nil
	}
	processes, err := b.Guest.Processes(ctx)
	if err != nil && s.liveBox() != b {
		return nil, nil // it was parked meanwhile
	}
	return processes, err
}
