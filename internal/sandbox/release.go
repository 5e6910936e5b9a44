package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
)

// Reason says why a sandbox is given up. The text is shown to users.
type Reason string

// The reasons.
const (
	IdleExpired  Reason = "it was idle"
	Evicted      Reason = "another session needed its place"
	Ended        Reason = "its work ended"
	Requested    Reason = "a user asked"
	Overspent    Reason = "its user reached the daily cap on spend"
	Barred       Reason = "the server no longer allows its image, or what its profile gave it"
	Killed       Reason = "it was removed"
	Incompatible Reason = "its configuration changed"
	Disallowed   Reason = "the server no longer allows its provider"
	ImageGone    Reason = "its image is gone"
	Broken       Reason = "its sandbox stopped answering"
)

// parks is the one place that decides between stopping a sandbox and deleting it.
func (r Reason) parks() bool {
	return r == IdleExpired || r == Evicted || r == Ended || r == Requested || r == Overspent || r == Barred
}

const teardownTimeout = 2 * time.Minute

// Release ends a sandbox's processes, and reports whether the sandbox was kept
// for a later start. It never touches the volume, carries on when ctx is
// cancelled, copes with half-built sandboxes, and may be repeated.
func Release(ctx context.Context, p provider.Provider, name string, reason Reason) (kept bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), teardownTimeout)
	defer cancel()
	var stopErr error
	if reason.parks() {
		if stopErr = p.Stop(ctx, name); stopErr == nil {
			return true, nil
		} else if fault.Is(stopErr, fault.NotFound) {
			stopErr = nil
		}
	}
	if err := p.Remove(ctx, name); err != nil {
		return false, fmt.Errorf("remove sandbox %s: %w", name, errors.Join(err, stopErr))
	}
	return false, nil
}
