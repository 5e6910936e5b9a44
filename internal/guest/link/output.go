package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// timeoutPatience is how long a guest may be silent past a command's timeout, which it is meant to keep itself.
const timeoutPatience = time.Minute

var errOverdue = fault.New(fault.Unavailable, "the sandbox's guest stopped answering, and did not end the command at its timeout").
	Fix("end the sandbox with `airlock park`, or `airlock rm --force`")

// Output is a command's output. A command waits while its Output is open and unread.
type Output struct {
	Process api.Process // its Offset is where this output starts
	Exit    api.Exit    // set once Next has returned the FrameExit

	ctx     context.Context
	unwatch func() bool
	stream  *wire.Stream
	frames  *api.FrameReader
	follow  bool
	due     time.Time // when the command's timeout passes, if it has one
	err     error
}

func (g *Guest) openOutput[Request any](ctx context.Context, method wire.Method[Request, api.Process], request Request, follow bool) (*Output, error) {
	process, stream, err := method.Open(ctx, g.conn, request)
	if err != nil {
		return nil, err
	}
	return newOutput(ctx, process, stream, follow)
}

func newOutput(ctx context.Context, process api.Process, stream *wire.Stream, follow bool) (*Output, error) {
	if err := checkProcess(process); err != nil {
		stream.Abort()
		return nil, err
	}
	return &Output{
		Process: process, ctx: ctx, stream: stream, frames: api.NewFrameReader(stream), follow: follow,
		unwatch: context.AfterFunc(ctx, stream.Abort),
	}, nil
}

// Next returns a frame of stdout, stderr, gap or exit, whose payload is valid
// until the following call. After the exit it returns io.EOF, as it does with no
// exit when it does not follow a running command. The context or Close unblocks it.
func (o *Output) Next() (api.Frame, error) {
	if o.err != nil {
		return api.Frame{}, o.err
	}
	if !o.due.IsZero() {
		_ = o.stream.SetReadDeadline(time.Now().Add(max(time.Until(o.due), 0)).Add(timeoutPatience))
	}
	frame, err := o.frames.Next()
	switch {
	case err == nil:
		frame, o.err = o.check(frame)
	case o.ctx.Err() != nil:
		o.err = context.Cause(o.ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		o.err = errOverdue
	case errors.Is(err, io.EOF) && !o.follow:
		o.err = io.EOF
	default:
		o.err = fault.New(fault.Unavailable, "the connection to the sandbox broke during a command: %s", err.Error()).
			Fix("if the sandbox stopped, `airlock events` says why")
	}
	if o.err != nil {
		return api.Frame{}, o.err
	}
	if frame.Type == api.FrameExit {
		o.err = io.EOF
	}
	return frame, nil
}

// check encodes JSON afresh, so that only what was checked is passed on.
func (o *Output) check(frame api.Frame) (api.Frame, error) {
	switch frame.Type {
	case api.FrameStdout, api.FrameStderr:
		return frame, nil
	case api.FrameGap:
		const maxGap = 1 << 56
		var gap int64
		if json.Unmarshal(frame.Payload, &gap) == nil && gap > 0 && gap < maxGap {
			return api.JSONFrame(api.FrameGap, gap), nil
		}
	case api.FrameExit:
		if json.Unmarshal(frame.Payload, &o.Exit) == nil {
			return api.JSONFrame(api.FrameExit, o.Exit), checkExit(o.Exit)
		}
	}
	return api.Frame{}, misbehaved(fmt.Errorf("a malformed frame of type %d", frame.Type))
}

// Close stops reading. The command keeps running.
func (o *Output) Close() error {
	o.unwatch()
	o.stream.Abort()
	return nil
}
