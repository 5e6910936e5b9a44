package client

import (
	"context"
	"errors"
	"time"
)

const (
	resumePatience = time.Minute // long enough for a server to restart
	firstPause     = 10 * time.Millisecond
	longestPause   = time.Second
)

var (
	// errNoAnswer marks a failure of the connection. The server may have acted on the call.
	errNoAnswer = errors.New("no answer")
	// errNotTaken marks a call that the server has certainly not acted on.
	errNotTaken = errors.New("not taken")
)

// marked is an error that also matches errNotTaken, with its text unchanged.
type marked struct{ error }

func (m marked) Unwrap() []error { return []error{m.error, errNotTaken} }

func mayPass(err error) bool { return errors.Is(err, errNoAnswer) || errors.Is(err, errNotTaken) }

// outage paces the attempts to get past one loss of the server.
type outage struct {
	since time.Time
	pause time.Duration
}

// wait returns nil when it is time for another attempt, and the failure when it is time to give up.
func (o *outage) wait(ctx context.Context, failure error) error {
	if o.since.IsZero() {
		o.since = time.Now()
	} else if time.Since(o.since) > resumePatience {
		return failure
	}
	o.pause = min(max(firstPause, 2*o.pause), longestPause)
	select {
	case <-time.After(o.pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
