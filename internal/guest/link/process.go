package link

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const (
	maxIDLength    = 32
	maxExitMessage = 1 << 10
	maxExitCode    = 255
)

// Start runs a command with nobody reading its output. Command.Env is its whole
// environment. A program that cannot be started is not an error, but a process with an Exit.
func (g *Guest) Start(ctx context.Context, command api.Command) (api.Process, error) {
	process, err := wire.Start.Call(ctx, g.conn, command)
	if err != nil {
		return api.Process{}, err
	}
	return process, checkProcess(process)
}

// Run is Start and Attach in one step, so that no output is lost.
func (g *Guest) Run(ctx context.Context, command api.Command) (*Output, error) {
	if command.Timeout == 0 {
		return g.openOutput(ctx, wire.Run, command, true)
	}
	due := time.Now().Add(command.Timeout.Std())
	// Once the reply has come, the output's reads have deadlines of their own.
	opening, cancel := context.WithDeadlineCause(ctx, due.Add(timeoutPatience), errOverdue)
	defer cancel()
	process, stream, err := wire.Run.Open(opening, g.conn, command)
	if err != nil {
		return nil, err
	}
	output, err := newOutput(ctx, process, stream, true)
	if err == nil {
		output.due = due
	}
	return output, err
}

// Attach reads a command's output from offset on, or from its end if that comes
// first. Unless it follows, it stops at what has been written so far.
func (g *Guest) Attach(ctx context.Context, id string, offset int64, follow bool) (*Output, error) {
	return g.openOutput(ctx, wire.Attach, wire.Attachment{ID: id, Offset: offset, Follow: follow}, follow)
}

// Peek reads what a command has written from offset on. The guest keeps it as if nobody had.
func (g *Guest) Peek(ctx context.Context, id string, offset int64) (*Output, error) {
	return g.openOutput(ctx, wire.Attach, wire.Attachment{ID: id, Offset: offset, Peek: true}, false)
}

// Input copies r to a command's standard input, and returns early, without an
// error, if the command stops reading. On a terminal, closeAfter types Ctrl-D.
func (g *Guest) Input(ctx context.Context, id string, r io.Reader, closeAfter bool) error {
	return wire.Input.Upload(ctx, g.conn, wire.Feed{ID: id, Close: closeAfter}, r)
}

// Signal sends a Linux signal to a command's process group, or to its terminal's foreground.
func (g *Guest) Signal(ctx context.Context, id string, signal int) error {
	return g.do(ctx, wire.Signal, wire.Signalling{ID: id, Signal: signal})
}

// Cancel returns once all of a command's processes are gone, its daemons included.
func (g *Guest) Cancel(ctx context.Context, id string) error { return g.do(ctx, wire.Cancel, id) }

// Resize changes the size of a command's terminal.
func (g *Guest) Resize(ctx context.Context, id string, size api.TerminalSize) error {
	return g.do(ctx, wire.Resize, wire.Resizing{ID: id, Size: size})
}

// Wait returns how a command ended, once it has.
func (g *Guest) Wait(ctx context.Context, id string) (api.Exit, error) {
	exit, err := wire.Wait.Call(ctx, g.conn, id)
	if err != nil {
		return api.Exit{}, err
	}
	return exit, checkExit(exit)
}

// Processes lists the running commands and the latest finished ones, in order of start.
func (g *Guest) Processes(ctx context.Context) ([]api.Process, error) {
	list, err := wire.Processes.Call(ctx, g.conn, wire.None{})
	if err != nil {
		return nil, err
	}
	for _, process := range list {
		if err := checkProcess(process); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// KillAll returns once the workload has no process left.
func (g *Guest) KillAll(ctx context.Context) error { return g.do(ctx, wire.KillAll, wire.None{}) }

// Listening reports whether any of a command's processes listens on a TCP or unix socket.
func (g *Guest) Listening(ctx context.Context, id string) (bool, error) {
	return wire.Listening.Call(ctx, g.conn, id)
}

func checkProcess(process api.Process) error {
	if process.ID == "" || len(process.ID) > maxIDLength || strings.Trim(process.ID, "0123456789abcdef") != "" || process.Offset < 0 {
		return misbehaved(errors.New("a malformed process"))
	}
	if process.Exit != nil {
		return checkExit(*process.Exit)
	}
	return nil
}

func checkExit(exit api.Exit) error {
	switch exit.Reason {
	case api.Exited, api.Signalled, api.TimedOut, api.Cancelled, api.OutOfMemory, api.PidLimit, api.DiskLimit, api.NotFound, api.NotExecutable:
		if exit.Code >= 0 && exit.Code <= maxExitCode && len(exit.Message) <= maxExitMessage {
			return nil
		}
	}
	return misbehaved(errors.New("a malformed exit"))
}

func misbehaved(what error) error {
	return fault.New(fault.Unavailable, "the sandbox's guest sent %w", what)
}
