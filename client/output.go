package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Output is a command's output. When the connection breaks or the server
// restarts, it carries on from its offset, so that each byte comes once. The
// command waits while its Output is open and unread.
type Output struct {
	Process api.Process // its Offset is where this output starts
	Offset  int64       // of the next byte
	Missed  int64       // bytes that left the sandbox's bounded log before they were read
	Exit    *api.Exit   // set once the command's end has been read
	// Resumed, if set, is called from Next when the output is back after a broken connection.
	Resumed func()

	ctx     context.Context
	client  *Client
	session string
	follow  bool
	body    io.ReadCloser
	frames  *api.FrameReader
	err     error
}

// Run starts a command and returns its output, from the first byte. The command
// outlives ctx and Close; Cancel ends it.
func (c *Client) Run(ctx context.Context, session string, command api.Command) (*Output, error) {
	o := &Output{ctx: ctx, client: c, session: session, follow: true}
	return o.first(request{
		method: http.MethodPost,
		path:   sessionPath(session, "processes"),
		header: http.Header{"Accept": {api.FrameContentType}},
		json:   command,
	})
}

// Attach returns a command's output from offset on. Unless it follows, it stops at what has been written so far.
func (c *Client) Attach(ctx context.Context, session, process string, offset int64, follow bool) (*Output, error) {
	o := &Output{Process: api.Process{ID: process}, Offset: offset, ctx: ctx, client: c, session: session, follow: follow}
	return o.first(o.attachment())
}

func (o *Output) attachment() request {
	return request{
		method: http.MethodGet,
		path:   sessionPath(o.session, "processes", o.Process.ID, "output"),
		query:  url.Values{"offset": {strconv.FormatInt(o.Offset, 10)}, "follow": {strconv.FormatBool(o.follow)}},
	}
}

func (o *Output) first(r request) (*Output, error) {
	process, err := o.connect(r)
	if err != nil {
		return nil, err
	}
	o.Process, o.Offset = process, process.Offset
	return o, nil
}

func (o *Output) connect(r request) (process api.Process, err error) {
	response, err := o.client.open(o.ctx, r)
	if err != nil {
		return process, err
	}
	o.body, o.frames = response.Body, api.NewFrameReader(response.Body)
	frame, err := o.frames.Next()
	if err != nil {
		err = o.client.broken(o.ctx, err)
	} else if frame.Type != api.FrameStarted || json.Unmarshal(frame.Payload, &process) != nil {
		err = o.client.foreign("the output does not start with its process")
	}
	if err != nil {
		_ = o.body.Close()
	}
	return process, err
}

// Next returns a frame of stdout, stderr, gap or exit, whose payload is valid
// until the following call. At the end it returns io.EOF.
func (o *Output) Next() (api.Frame, error) {
	for lost := (outage{}); o.err == nil; {
		frame, err := o.frames.Next()
		switch {
		case err == nil:
			if o.err = o.count(frame); o.err == nil || frame.Type == api.FrameExit && o.Exit != nil {
				return frame, nil
			}
		case errors.Is(err, io.EOF) && !o.follow:
			o.err = io.EOF
		default:
			o.err = o.resume(&lost, o.client.broken(o.ctx, err))
		}
	}
	return api.Frame{}, o.err
}

// count takes note of a frame, and returns the error that follows it, if any.
func (o *Output) count(frame api.Frame) error {
	switch frame.Type {
	case api.FrameStdout, api.FrameStderr:
		o.Offset += int64(len(frame.Payload))
		return nil
	case api.FrameGap:
		var gap int64
		if json.Unmarshal(frame.Payload, &gap) == nil {
			o.Offset, o.Missed = o.Offset+gap, o.Missed+gap
			return nil
		}
	case api.FrameExit:
		var exit api.Exit
		if json.Unmarshal(frame.Payload, &exit) == nil {
			o.Exit = &exit
			_, _ = o.frames.Next() // reaching the end frees the connection for the next call
			return io.EOF
		}
	case api.FrameError:
		var failure api.Error
		if json.Unmarshal(frame.Payload, &failure) == nil {
			return &failure
		}
	}
	return o.client.foreign("a malformed frame of type " + strconv.Itoa(int(frame.Type)))
}

func (o *Output) resume(lost *outage, err error) error {
	_ = o.body.Close()
	for mayPass(err) {
		if err := lost.wait(o.ctx, err); err != nil {
			return err
		}
		var process api.Process
		if process, err = o.connect(o.attachment()); err == nil && process.Offset != o.Offset {
			return fault.New(fault.Unavailable, "the output came back at offset %d, not %d", process.Offset, o.Offset)
		}
		if err == nil {
			*lost = outage{} // a silent command may see many restarts
			if o.Resumed != nil {
				o.Resumed()
			}
		}
	}
	return err
}

// Copy writes the rest of the output to stdout and stderr. Exit and Missed then say how it ended.
func (o *Output) Copy(stdout, stderr io.Writer) error {
	for {
		frame, err := o.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case frame.Type == api.FrameStdout:
			_, err = stdout.Write(frame.Payload)
		case frame.Type == api.FrameStderr:
			_, err = stderr.Write(frame.Payload)
		}
		if err != nil {
			return err
		}
	}
}

// Close stops reading. To interrupt Next from another goroutine, cancel the context instead.
func (o *Output) Close() error {
	if o.err == nil {
		o.err = io.ErrClosedPipe
	}
	return o.body.Close()
}
