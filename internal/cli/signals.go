package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

// exitClosedPipe is what a shell reports for a program whose reader has gone.
const exitClosedPipe = exitStatus(128 + syscall.SIGPIPE)

func isClosedPipe(err error) bool {
	failed, ok := errors.AsType[*os.PathError](err)
	return ok && failed.Op == "write" && errors.Is(failed, syscall.EPIPE)
}

// signals turns the first signal into the end of the command's context, so that
// it can clean up, and the second into the end of the program.
type signals struct {
	incoming chan os.Signal
	diverted atomic.Pointer[func(syscall.Signal)]
}

// watchSignals lasts as long as the process: to stop watching would only delay its exit.
func watchSignals(ctx context.Context) (context.Context, *signals) {
	ctx, cancel := context.WithCancelCause(ctx)
	s := &signals{incoming: make(chan os.Signal, 8)}
	// While SIGPIPE is watched, writing to a closed stdout is an error and not sudden death.
	for _, watched := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE} {
		if watched != syscall.SIGHUP || !signal.Ignored(watched) { // as under nohup
			signal.Notify(s.incoming, watched)
		}
	}
	go func() {
		for received := range s.incoming {
			number, _ := received.(syscall.Signal)
			switch handle := s.diverted.Load(); {
			case number == syscall.SIGPIPE:
			case handle != nil:
				(*handle)(number)
			case !endsCommand(number) && number != syscall.SIGQUIT:
			case ctx.Err() == nil:
				cancel(exitStatus(128 + number))
			default:
				os.Exit(128 + int(number))
			}
		}
	}()
	return ctx, s
}

// divert hands all signals, extraSignals too, to handle until restore is called.
func (s *signals) divert(handle func(syscall.Signal)) (restore func()) {
	s.diverted.Store(&handle)
	for _, extra := range extraSignals {
		signal.Notify(s.incoming, extra)
	}
	return func() { s.diverted.Store(nil) }
}

func endsCommand(signal syscall.Signal) bool {
	return signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGHUP
}

// linuxSignals holds the numbers that signals have in a sandbox.
var linuxSignals = map[string]int{
	"SIGHUP": 1, "SIGINT": 2, "SIGQUIT": 3, "SIGKILL": 9, "SIGUSR1": 10, "SIGUSR2": 12, "SIGTERM": 15, "SIGCONT": 18, "SIGSTOP": 19,
}
