package server

import (
	"bytes"
	"fmt"
	"time"

	"github.com/airlock-run/airlock/api"
)

const (
	progressQueue = 16
	// progressPatience is how long a creation waits for a caller who is not reading.
	progressPatience = 5 * time.Second
)

// progressFeed streams a creation's progress. A slow caller gets all of it. One who has stalled
// is passed over, since waiting would keep a setup and its secrets alive past any timeout or removal.
type progressFeed struct {
	steps chan api.Progress
	sent  chan struct{}

	stalled bool
	skipped int // bytes of output
}

// newProgressFeed has the call's writer until finish returns.
func newProgressFeed(c *call) *progressFeed {
	f := &progressFeed{steps: make(chan api.Progress, progressQueue), sent: make(chan struct{})}
	go func() {
		defer close(f.sent)
		for step := range f.steps {
			_ = c.sendLine(step) // a broken connection ends c.ctx
		}
	}()
	return f
}

// add must not overlap itself or finish.
func (f *progressFeed) add(step api.Progress) {
	if f.stalled && len(f.steps) == 0 {
		f.resume()
	}
	if !f.stalled {
		step.Output = bytes.Clone(step.Output)
		select {
		case f.steps <- step:
			return
		case <-time.After(progressPatience):
			f.stalled = true
		}
	}
	f.skipped += len(step.Output)
}

func (f *progressFeed) resume() {
	if f.skipped > 0 {
		f.steps <- api.Progress{Output: fmt.Appendf(nil, "\n[airlock: %d bytes were skipped while nobody was reading]\n", f.skipped)}
	}
	f.stalled, f.skipped = false, 0
}

// finish waits until the caller has taken the rest, or has gone.
func (f *progressFeed) finish() {
	f.resume()
	close(f.steps)
	<-f.sent
}
