package interpreter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/session"
)

const (
	sigint = 2
	// interruptPatience is how long interrupted code may take to stop before its kernel is killed.
	interruptPatience = 3 * time.Second
	// settlePatience is how long a kernel may take over no code before it counts as busy.
	settlePatience = 500 * time.Millisecond
	// guestPatience is how long a guest may take to kill a kernel.
	guestPatience = 5 * time.Second

	stateLost = "restarted, state lost"
)

// kernel is a context and the process behind it.
type kernel struct {
	entry
	table *table
	turn  chan struct{} // held through each run; it guards the rest

	dropped   bool
	unsettled bool // it may still be running code whose caller has gone
}

func (k *kernel) process() string {
	k.table.mu.Lock()
	defer k.table.mu.Unlock()
	return k.Process
}

// start gives the context a new kernel. If ctx ends meanwhile it carries on, so that no kernel is left unknown.
func (k *kernel) start(ctx context.Context, lease *session.Lease) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	runtime := runtimes[k.Language]
	process, err := lease.Guest.Start(ctx, lease.Complete(api.Command{
		Argv: runtime.argv, Dir: k.Dir, Root: k.Root, Env: k.Env, Stdin: true, Tag: session.HelperTag + "context-" + k.ID,
	}))
	if err != nil {
		return err
	}
	if process.Pid == 0 && process.Exit != nil {
		if process.Exit.Reason == api.NotFound {
			return fault.New(fault.Unsupported, "the session has no %s on its PATH", runtime.argv[0]).Fix("use an image that has it, or install it during setup")
		}
		return fault.New(fault.Exhausted, "start %s: %s", k.Language, process.Exit.Message)
	}
	if err := lease.Guest.Input(ctx, process.ID, strings.NewReader(strings.Join(runtime.source, "")), false); err != nil {
		return err
	}
	k.table.mu.Lock()
	k.Process, k.unsettled = process.ID, false
	k.table.mu.Unlock()
	return k.table.save(ctx) // while the runtime loads
}

func (k *kernel) stop(ctx context.Context, lease *session.Lease) error {
	if id := k.process(); id != "" {
		if err := lease.Guest.Cancel(ctx, id); !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	return nil
}

func (k *kernel) restart(ctx context.Context, lease *session.Lease) error {
	if err := k.stop(ctx, lease); err != nil {
		return err
	}
	return k.start(ctx, lease)
}

func (k *kernel) run(ctx context.Context, lease *session.Lease, request api.CodeRequest, emit func(api.CodeEvent) error) error {
	if k.unsettled {
		// Running no code interrupts whatever is in the way, and only that.
		err := k.exchange(ctx, lease.Guest, api.CodeRequest{Timeout: api.Duration(settlePatience)}, func(api.CodeEvent) error { return nil })
		if _, isGone := errors.AsType[gone](err); err != nil && !isGone {
			return err
		}
	}
	if k.Process != "" {
		err := k.exchange(ctx, lease.Guest, request, emit)
		why, isGone := errors.AsType[gone](err)
		if !isGone {
			return err
		}
		if err := emit(api.CodeEvent{Type: api.CodeRestarted, Text: fmt.Sprintf("the %s context was %s: %s", k.Language, stateLost, why)}); err != nil {
			return err
		}
	}
	if err := k.start(ctx, lease); err != nil {
		return err
	}
	err := k.exchange(ctx, lease.Guest, request, emit)
	if why, isGone := errors.AsType[gone](err); isGone {
		return fault.New(fault.Conflict, "%s does not start in this session: %s", k.Language, why).Fix("run it as a command to see why")
	}
	return err
}

// gone says why a kernel ended before it began a run.
type gone string

func (g gone) Error() string { return string(g) }

func describe(exit api.Exit) string {
	if exit.Reason == api.Cancelled {
		return "its process was stopped"
	}
	return "its process ended (" + cmp.Or(exit.Message, fmt.Sprint("exit code ", exit.Code)) + ")"
}

var errTimeout = errors.New("timed out")

// exchange has the present kernel run code.
func (k *kernel) exchange(ctx context.Context, guest *link.Guest, request api.CodeRequest, emit func(api.CodeEvent) error) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	// Calls outlive ctx, since code that is no longer wanted must still be brought to a stop.
	calls, finish := context.WithCancel(context.WithoutCancel(ctx))
	defer finish()
	wanted, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	defer context.AfterFunc(wanted, func() { time.AfterFunc(interruptPatience+guestPatience, finish) })()
	if request.Timeout > 0 {
		defer time.AfterFunc(request.Timeout.Std(), func() { interrupt(errTimeout) }).Stop()
	}

	output, err := guest.Attach(calls, k.Process, math.MaxInt64, true)
	if fault.Is(err, fault.NotFound) {
		return gone("its sandbox was stopped, or its process ended")
	} else if err != nil {
		return err
	}
	defer output.Close()
	begun := make(chan struct{})
	var failure error // of emit
	var thrown *api.CodeError
	run := newDecoder(func(event api.CodeEvent) {
		switch event.Type {
		case api.CodeStarted:
			close(begun)
		case api.CodeFailed:
			thrown = event.Error
			return
		}
		if failure == nil && ctx.Err() == nil {
			if failure = emit(event); failure != nil {
				interrupt(failure)
			}
		}
	})
	k.unsettled = true
	// This fails only with the connection or the kernel, which the output reports.
	helpers.Go(func() { _ = guest.Input(calls, k.Process, strings.NewReader(run.request(request)), false) })
	helpers.Go(func() {
		select {
		case <-wanted.Done():
			k.interrupt(calls, guest, begun)
		case <-calls.Done():
		}
	})

	for !run.ended() && output.Exit.Reason == "" {
		frame, err := output.Next()
		if err == nil {
			err = run.feed(frame)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	k.unsettled = false
	timedOut := errors.Is(context.Cause(wanted), errTimeout)
	switch {
	case failure != nil || ctx.Err() != nil:
		return cmp.Or(failure, context.Cause(ctx))
	case !run.ended() && timedOut:
		thrown = &api.CodeError{Name: "TimeoutError", Value: fmt.Sprintf("timed out after %s and ignored the interrupt: %s", request.Timeout, stateLost)}
	case !run.begun():
		return gone(describe(output.Exit))
	case !run.ended():
		thrown = &api.CodeError{Name: "ContextLost", Value: describe(output.Exit) + ": " + stateLost}
	case thrown == nil:
		return nil
	case timedOut:
		thrown.Name, thrown.Value = "TimeoutError", fmt.Sprintf("interrupted after %s; the context keeps its state", request.Timeout)
	}
	return emit(api.CodeEvent{Type: api.CodeFailed, Error: thrown})
}

// interrupt stops the running code, by force if need be. It returns when ctx ends.
func (k *kernel) interrupt(ctx context.Context, guest *link.Guest, begun <-chan struct{}) {
	var blocked <-chan time.Time // by earlier code; a kernel that is only starting must not be signalled yet
	select {
	case <-begun:
	default:
		blocked = time.After(settlePatience)
	}
	for force := time.After(interruptPatience); ; {
		select {
		case <-begun:
			begun, blocked = nil, nil
			_ = guest.Signal(ctx, k.Process, sigint)
		case <-blocked:
			_ = guest.Signal(ctx, k.Process, sigint)
		case <-force:
			_ = guest.Cancel(ctx, k.Process)
		case <-ctx.Done():
			return
		}
	}
}
