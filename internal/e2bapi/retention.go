package e2bapi

import (
	"encoding/json"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const minRetention = time.Hour

// retention checks how long a request would keep a paused sandbox, in seconds. It returns zero for nil.
func (c *call) retention(seconds *int64) (api.Duration, error) {
	switch limit := c.Config.Retention.TTL; {
	case seconds == nil:
		return 0, nil
	case *seconds < int64(minRetention.Seconds()) || *seconds > int64(limit.Std().Seconds()):
		return 0, fault.New(fault.Invalid, "a paused retention must be between %s and %s", api.Duration(minRetention), limit).
			Fix("set it to null once the sandbox exists, to keep that until it is killed, or ask the operator to raise retention.ttl")
	}
	return api.Duration(time.Duration(*seconds) * time.Second), nil
}

func setRetention(c *call) error {
	var request struct {
		Seconds json.RawMessage `json:"pausedRetentionSeconds"`
	}
	var seconds *int64
	if err := c.read(&request); err != nil {
		return err
	}
	if json.Unmarshal(request.Seconds, &seconds) != nil {
		return fault.New(fault.Invalid, "pausedRetentionSeconds is a whole number, or null")
	}
	ttl, err := c.retention(seconds)
	if err != nil {
		return err
	}
	return c.sandbox.change(c.ctx, func(next *settings) error {
		if next.Retention = seconds; seconds == nil {
			return c.sandbox.Pin(c.ctx, true)
		}
		return c.sandbox.SetTTL(c.ctx, ttl)
	})
}
