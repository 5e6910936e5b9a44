package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	resumePatience = time.Minute // long enough for a server to restart
	retryPatience  = 5 * time.Second
	firstPause     = 10 * time.Millisecond
	longestPause   = time.Second
)

var (
	// errNoAnswer marks a failure of the connection. The server may have acted on the call.
	errNoAnswer = errors.New("no answer")
	// errNotTaken marks a call that the server has certainly not acted on.
	errNotTaken = errors.New("not taken")
	// errTurnedAway is errNotTaken from a server that was there.
	errTurnedAway = fmt.Errorf("turned away: %w", errNotTaken)
)

// marked is an error that also matches a mark, with its text unchanged.
type marked struct {
	error
	mark error
}

func (m marked) Unwrap() []error { return []error{m.error, m.mark} }

func mayPass(err error) bool { return errors.Is(err, errNoAnswer) || errors.Is(err, errNotTaken) }

// outage paces the attempts to get past one loss of the server.
type outage struct {
	patience time.Duration // resumePatience if zero
	since    time.Time
	pause    time.Duration
}

// wait returns nil when it is time for another attempt, and the failure when it is time to give up.
func (o *outage) wait(ctx context.Context, failure error) error {
	if o.since.IsZero() {
		o.since = time.Now()
	} else if time.Since(o.since) > cmp.Or(o.patience, resumePatience) {
		return failure
	}
	o.pause = min(max(firstPause, 2*o.pause), longestPause)
	return sleep.For(ctx, o.pause)
}
