// Package sleep waits for a time, unless a context ends first.
package sleep

import (
	"context"
	"time"
)

// For returns nil after length, or the cause of ctx's end if that comes first.
func For(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
