package session

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
)

// Output is a command's output. The command waits while it is open and unread. If only the
// connection to the sandbox breaks, as one through a proxy or an API server may, it carries on from its offset.
type Output struct {
	Process api.Process // its Offset is where this output starts
	Exit    api.Exit    // set once Next has returned the FrameExit
	// Interrupt makes Next fail. Unlike the methods, it may be called from another goroutine.
	Interrupt context.CancelFunc

	ctx     context.Context
	session *Session
	follow  bool
	offset  int64 // of the next byte

	guest   *link.Guest
	frames  *link.Output
	release func()
}

func (s *Session) newOutput(ctx context.Context, follow bool) *Output {
	o := &Output{session: s, follow: follow, release: func() {}}
	o.ctx, o.Interrupt = context.WithCancel(ctx)
	return o
}

// read makes frames the source in place of any earlier one, and takes over the lease.
func (o *Output) read(lease *Lease, frames *link.Output, closed func(exited bool)) {
	o.release()
	o.guest, o.frames, o.release = lease.Guest, frames, sync.OnceFunc(func() {
		_ = frames.Close()
		closed(frames.Exit.Reason != "")
		lease.Release()
	})
}

// attach takes over the lease, even if it fails.
func (o *Output) attach(lease *Lease, id string, offset int64) (api.Process, error) {
	frames, err := lease.Guest.Attach(o.ctx, id, offset, o.follow)
	if err != nil {
		lease.Release()
		return api.Process{}, err
	}
	o.read(lease, frames, func(exited bool) { o.session.noteAbandoned(o.follow && !exited) })
	return frames.Process, nil
}

// Next returns the next frame, as link.Output.Next does.
func (o *Output) Next() (api.Frame, error) {
	frame, err := o.frames.Next()
	for err != nil && !errors.Is(err, io.EOF) && o.cutOff() && o.resume() {
		frame, err = o.frames.Next()
	}
	switch frame.Type {
	case api.FrameStdout, api.FrameStderr:
		o.offset += int64(len(frame.Payload))
	case api.FrameGap:
		var gap int64
		_ = json.Unmarshal(frame.Payload, &gap) // the link has checked it
		o.offset += gap
	case api.FrameExit:
		o.Exit = o.frames.Exit
	}
	return frame, err
}

func (o *Output) cutOff() bool {
	select {
	case <-o.guest.Done():
		return o.ctx.Err() == nil
	default:
		return false
	}
}

// resume neither wakes nor thaws the session.
func (o *Output) resume() bool {
	if o.session.reconcile(o.ctx) != nil {
		return false
	}
	lease := o.session.lease()
	if lease == nil {
		return false
	}
	_, err := o.attach(lease, o.Process.ID, o.offset)
	return err == nil
}

// Close stops reading. The command keeps running, unless the session is transient and no client returns.
func (o *Output) Close() error {
	o.release()
	o.Interrupt()
	return nil
}
