package link

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	defaultMaxOutput = 1 << 20
	maxMaxOutput     = 64 << 20
	// cancelPatience is how long a guest may take to end a command before Exec gives up on it.
	cancelPatience = 5 * time.Second
)

// Exec runs a command to its end. Cancelling ctx ends its whole tree; the
// error is then ctx's cause, and the result holds the output so far.
func (g *Guest) Exec(ctx context.Context, request api.ExecRequest) (api.ExecResult, error) {
	limit := cmp.Or(request.MaxOutput, defaultMaxOutput)
	if limit < 0 || limit > maxMaxOutput {
		return api.ExecResult{}, fault.New(fault.TooLarge, "max_output must be between 0 and %s", api.Size(maxMaxOutput)).Fix("stream the command's output instead")
	}
	if ctx.Err() != nil {
		return api.ExecResult{}, context.Cause(ctx)
	}
	var feeder sync.WaitGroup
	defer feeder.Wait()
	// Calls outlive ctx a little: a command can be ended only once its id is known.
	calls, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cancelPatience, giveUp) })()

	request.Stdin = len(request.Input) > 0
	output, err := g.Run(calls, request.Command)
	if err != nil {
		return api.ExecResult{}, cmp.Or(context.Cause(ctx), err)
	}
	defer output.Close()
	id := output.Process.ID
	defer context.AfterFunc(ctx, func() { _ = g.Cancel(calls, id) })()
	if request.Stdin {
		// This fails only with the connection, which the output reports.
		feeder.Go(func() { _ = g.Input(calls, id, bytes.NewReader(request.Input), true) })
	}

	stdout, stderr := NewCapture(int(limit)), NewCapture(int(limit))
	var frame api.Frame
	for err == nil && frame.Type != api.FrameExit {
		switch frame, err = output.Next(); frame.Type {
		case api.FrameStdout:
			stdout.add(frame.Payload)
		case api.FrameStderr:
			stderr.add(frame.Payload)
		case api.FrameGap:
			err = misbehaved(errors.New("a gap to a live reader"))
		}
	}
	return api.ExecResult{Exit: output.Exit, Stdout: stdout.Output(), Stderr: stderr.Output()}, cmp.Or(context.Cause(ctx), err)
}
