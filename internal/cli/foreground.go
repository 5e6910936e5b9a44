package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	// signalGrace is how long a command has to end by itself after Ctrl-C, before its tree is killed.
	signalGrace = 3 * time.Second
	// cleanupPatience bounds the calls that are made after the user has asked to stop.
	cleanupPatience = 30 * time.Second
)

// commandFlags are the flags that shape one command.
type commandFlags struct {
	terminal bool
	timeout  api.Duration
}

func (f *commandFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.terminal, "tty", "t", false, "run the command on a terminal")
	cmd.Flags().BoolP("interactive", "i", false, "accepted from habit: stdin is always passed on")
	_ = cmd.Flags().MarkHidden("interactive")
	cmd.Flags().Func("timeout", "end the command's whole process tree after `DURATION`, with exit code 124", textFlag(f.timeout.UnmarshalText))
}

// checkDash makes sure that neither Airlock's words nor the command's are taken for the other's.
// before is how many arguments come before the command.
func checkDash(cmd *cobra.Command, args []string, before int) error {
	switch dash := cmd.ArgsLenAtDash(); {
	case dash < 0 && cmd.Flags().NFlag() > 0:
		return fault.New(fault.Invalid, "it is not clear which flags are Airlock's and which are the command's").Fix("put -- before the command")
	case dash > before:
		return fault.New(fault.Invalid, "%q stands before --, where only flags may", args[before]).
			Fix("put a flag's value in quotes if it has spaces, and the command after --")
	case dash >= 0 && dash < before:
		return fault.New(fault.Invalid, "the session is missing before --").Fix("write `%s`", cmd.UseLine())
	}
	return nil
}

// command returns the command for argv, connected as this process is.
func (a *app) command(argv []string, flags commandFlags) api.Command {
	command := api.Command{Argv: argv, Timeout: flags.timeout, Stdin: a.hasInput(), Env: map[string]string{}}
	if flags.terminal {
		size := terminalSize()
		command.Terminal = &size
		command.Env["TERM"] = cmp.Or(os.Getenv("TERM"), "xterm")
	}
	return command
}

// hasInput reports whether there may be anything to read from stdin.
func (a *app) hasInput() bool {
	if isTerminal(a.stdin) {
		return inForeground(a.stdin)
	}
	info, err := a.stdin.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && (nullErr != nil || !os.SameFile(info, null))
}

// foreground joins this process's streams and signals to a command in a session.
type foreground struct {
	app     *app
	client  *client.Client
	session string
	// open starts the command or attaches to it.
	open func(context.Context) (*client.Output, error)
	// owned is set if the command ends with this process, and not if it is only being watched.
	owned      bool
	input      bool
	detachable bool

	process api.Process
}

// errDetached ends a foreground whose command goes on.
var errDetached = errors.New("detached")

// runInForeground runs a command. The exit is nil if the user detached or the error is not.
func (a *app) runInForeground(ctx context.Context, c *client.Client, session string, command api.Command, detachable bool) (*api.Exit, error) {
	f := &foreground{app: a, client: c, session: session, owned: true, input: command.Stdin || command.Terminal != nil, detachable: detachable}
	f.open = func(ctx context.Context) (*client.Output, error) { return c.Run(ctx, session, command) }
	return f.run(ctx)
}

func (f *foreground) run(parent context.Context) (*api.Exit, error) {
	received := make(chan syscall.Signal, 16)
	defer f.app.signals.divert(func(signal syscall.Signal) {
		select {
		case received <- signal:
		default:
		}
	})()
	if parent.Err() != nil {
		return nil, context.Cause(parent)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	defer cancel()

	output, err := f.openUnlessInterrupted(ctx, cancel, received)
	if err != nil {
		return nil, err
	}
	f.process = output.Process
	output.Resumed = func() {
		if isTerminal(f.app.stdin) {
			f.resize(ctx)
		}
		if err := f.app.restoreCredentials(ctx, f.client, f.session); err != nil {
			f.app.notice("the session's credentials were not supplied again: %s", err)
		}
	}
	exit, err := f.supervise(ctx, output, received)
	if errors.Is(err, errDetached) {
		f.app.notice("detached; return with `airlock attach %s %s`", f.session, f.process.ID)
		return nil, nil
	}
	return exit, err
}

// openUnlessInterrupted gives up soon after a signal, but not at once: a command can be ended only once its id is known.
func (f *foreground) openUnlessInterrupted(ctx context.Context, cancel func(), received chan syscall.Signal) (output *client.Output, err error) {
	f.app.busy("waiting for the sandbox")
	defer f.app.busy("")
	opened := make(chan struct{})
	go func() {
		defer close(opened)
		output, err = f.open(ctx)
	}()
	for {
		select {
		case <-opened:
			return output, err
		case signal := <-received:
			if !endsCommand(signal) {
				continue
			}
			defer time.AfterFunc(time.Second, cancel).Stop()
			if <-opened; err != nil {
				return nil, exitStatus(128 + signal)
			}
			go func() { received <- signal }()
			return output, nil
		}
	}
}

func (f *foreground) supervise(ctx context.Context, output *client.Output, received <-chan syscall.Signal) (*api.Exit, error) {
	fed := make(chan error, 1)
	if f.input && f.process.Exit == nil {
		feeding, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		input, restore, err := f.openInput(ctx, func() { time.AfterFunc(detachPatience, func() { stop(errDetached) }) })
		if err != nil {
			return nil, f.abort(ctx, err)
		}
		defer restore()
		feed := f.client.Feed
		if f.process.Terminal && isTerminal(f.app.stdin) {
			feed = f.client.Type
		}
		go func() { fed <- feed(feeding, f.session, f.process.ID, input) }()
	}
	copied := make(chan error, 1)
	go func() {
		defer output.Close()
		copied <- output.Copy(f.app.stdout, f.app.stderr)
	}()

	var interrupt syscall.Signal
	var graceOver <-chan time.Time
	for {
		select {
		case err := <-copied:
			if err != nil {
				return nil, f.abort(ctx, err)
			}
			if interrupt != 0 {
				_ = f.abort(ctx, nil) // its daemons go too
			}
			return output.Exit, f.checkComplete(output)
		case err := <-fed:
			switch {
			case errors.Is(err, errDetached):
				return nil, err
			case err != nil && !ended(copied):
				// A command that went on would take part of its input for the whole.
				return nil, f.abort(ctx, fault.New(fault.KindOf(err), "pass on standard input: %w", err))
			}
		case signal := <-received:
			switch {
			case signal == resizeSignal:
				f.resize(ctx)
			case !f.owned && endsCommand(signal):
				return nil, exitStatus(128 + signal)
			case !f.owned:
			case interrupt != 0 && endsCommand(signal):
				graceOver = time.After(0)
			default:
				go func() { _ = f.client.Signal(ctx, f.session, f.process.ID, linuxSignal(signal)) }()
				if endsCommand(signal) {
					interrupt, graceOver = signal, time.After(signalGrace)
				}
			}
		case <-graceOver:
			err := f.abort(ctx, exitStatus(128+interrupt))
			ended(copied)
			return nil, err
		}
	}
}

// ended waits a moment for the last of the output, and leaves its result to be received again.
func ended(copied chan error) bool {
	select {
	case err := <-copied:
		copied <- err
		return true
	case <-time.After(time.Second):
		return false
	}
}

// abort ends the whole tree of a command that this process owns, and returns cause.
func (f *foreground) abort(ctx context.Context, cause error) error {
	if f.owned {
		ctx, cancel := context.WithTimeout(ctx, cleanupPatience)
		defer cancel()
		_, ours := errors.AsType[exitStatus](cause)
		// Any other cause says more than the failure that it brings about here.
		if err := f.client.Cancel(ctx, f.session, f.process.ID); err != nil && (ours || isClosedPipe(cause)) {
			f.app.notice("the command may still be running: %s", err)
		}
	}
	return cause
}

// checkComplete keeps output with a hole in it from passing as a command's whole result.
func (f *foreground) checkComplete(output *client.Output) error {
	switch {
	case output.Missed == 0 || f.process.Terminal:
		return nil
	case !f.owned:
		f.app.notice("%d bytes of output had already left the sandbox's log", output.Missed)
		return nil
	}
	return fault.New(fault.Unavailable, "the command exited with %d, but %d bytes of its output were lost while the server was out of reach", output.Exit.Code, output.Missed).
		Fix("run it again, or send long output to a file in the workspace")
}

// exitWith tells the user of a limit that a command hit, and returns its exit code as an error.
func (a *app) exitWith(exit *api.Exit) error {
	if exit == nil {
		return nil
	}
	if exit.Reason == api.Cancelled {
		a.notice("the command was ended from outside: it was killed, or its session was parked or removed")
	} else if exit.Message != "" {
		a.notice("%s", exit.Message)
	}
	if exit.Code == 0 {
		return nil
	}
	return exitStatus(exit.Code)
}
