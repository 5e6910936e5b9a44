package e2bapi

import (
	"net/http"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/session"
)

const (
	defaultTimeout = 5 * time.Minute
	// briefTimeout is the default of the calls that are older than /v2, and of forks.
	briefTimeout = 15 * time.Second
)

func controlRoutes() (routes []route) {
	const one = "/sandboxes/{sandbox}"
	for prefix, timeout := range map[string]time.Duration{"": briefTimeout, "/v2": defaultTimeout} {
		routes = append(routes,
			route{id: "create", pattern: "POST " + prefix + "/sandboxes", audited: true, handler: func(c *call) error { return create(c, timeout) }},
			route{id: "list", pattern: "GET " + prefix + "/sandboxes", handler: func(c *call) error { return list(c, prefix == "") }},
			route{id: "connect", pattern: "POST " + prefix + one + "/connect", audited: true, handler: connect},
		)
	}
	volumes := refuse("volumes", "use a snapshot, or a profile's mounts")
	for prefix, handler := range map[string]func(*call) error{
		"/templates": refuseBuilds, "/v2/templates": refuseBuilds, "/v3/templates": refuseBuilds, "/volumes": volumes, "/volumecontent": volumes,
		"/secrets": refuse("stored secrets", "use a profile's credentials"),
	} {
		routes = append(routes, route{id: "unsupported", pattern: prefix, handler: handler}, route{id: "unsupported", pattern: prefix + "/", handler: handler})
	}
	return append(routes,
		route{id: "info", pattern: "GET " + one, handler: func(c *call) error { return c.reply(http.StatusOK, c.detail(c.sandbox)) }},
		route{id: "kill", pattern: "DELETE " + one, audited: true, handler: func(c *call) error { return c.sandbox.Remove(c.ctx, true) }},
		route{id: "timeout", pattern: "POST " + one + "/timeout", handler: setTimeout},
		route{id: "pause", pattern: "POST " + one + "/pause", audited: true, handler: pause},
		route{id: "resume", pattern: "POST " + one + "/resume", audited: true, handler: connect},
		route{id: "retention", pattern: "PUT " + one + "/paused-retention", audited: true, handler: setRetention},
		route{id: "network", pattern: "PUT " + one + "/network", audited: true, handler: updateNetwork},
		route{id: "metrics", pattern: "GET " + one + "/metrics", handler: metrics},
		route{id: "fork", pattern: "POST " + one + "/fork", audited: true, handler: fork},
		route{id: "snapshot", pattern: "POST " + one + "/snapshots", audited: true, handler: createSnapshot},
		route{id: "list-snapshots", pattern: "GET /snapshots", handler: listSnapshots},
		route{id: "delete-snapshot", pattern: "DELETE /templates/{name}", audited: true, handler: deleteSnapshot},
		route{id: "unsupported", pattern: "DELETE /templates/tags", handler: refuseBuilds},
		route{id: "list-templates", pattern: "GET /v2/templates", handler: listTemplates},
		route{id: "template", pattern: "GET /v2/templates/{name}", handler: getTemplate},
		route{id: "list-builds", pattern: "GET /templates/{name}/{part}", handler: listBuilds},
		route{id: "find-template", pattern: "GET /templates/aliases/{name}", handler: findTemplate},
		route{id: "unsupported", pattern: one + "/", handler: refuse("this call about a sandbox", "see docs/e2b.md")},
	)
}

// timeout checks a request's timeout, which is in seconds.
func (c *call) timeout(seconds *int64, usual time.Duration) (time.Duration, error) {
	limit := c.Config.E2B.MaxTimeout
	switch {
	case seconds == nil:
		return min(usual, limit.Std()), nil
	case *seconds < 0 || *seconds > int64(limit.Std().Seconds()):
		return 0, fault.New(fault.Invalid, "a timeout must be between 0 and %s", limit).Fix("renew it as you go, or ask the operator to raise e2b.max_timeout")
	}
	return time.Duration(*seconds) * time.Second, nil
}

// lifeRequest is the body of the calls that stop, start or extend a sandbox.
type lifeRequest struct {
	Timeout *int64 `json:"timeout"`
	Memory  *bool  `json:"memory"`
}

func connect(c *call) error {
	var request struct {
		lifeRequest
		size
	}
	if err := c.read(&request); err != nil {
		return err
	}
	if c.sandbox.Term().Paused && request.differsFrom(sizeOf(c.sandbox.Info().Limits)) {
		return unsupported("a new size for a sandbox", "resume it as it is, take a snapshot, and create a sandbox of the new size from that")
	}
	timeout, err := c.timeout(request.Timeout, defaultTimeout)
	if err != nil {
		return err
	}
	resumed, err := c.sandbox.Resume(c.ctx, timeout, request.Memory != nil && !*request.Memory)
	if err != nil {
		return err
	}
	if resumed {
		return c.replyHandle(http.StatusCreated, c.sandbox)
	}
	return c.replyHandle(http.StatusOK, c.sandbox)
}

func (c *call) replyHandle(status int, s *sandbox) error {
	handle, err := c.handle(s)
	if err != nil {
		return err
	}
	return c.reply(status, handle)
}

func setTimeout(c *call) error {
	var request lifeRequest
	if err := c.read(&request); err != nil {
		return err
	}
	if request.Timeout == nil {
		return fault.New(fault.Invalid, "the request has no timeout")
	}
	timeout, err := c.timeout(request.Timeout, 0)
	if err != nil {
		return err
	}
	if err = c.sandbox.SetTerm(c.ctx, timeout); fault.Is(err, fault.Conflict) {
		return statusError{err, http.StatusNotFound} // E2B knows only running sandboxes here
	}
	return err
}

func pause(c *call) error {
	var request lifeRequest
	if err := c.read(&request); err != nil {
		return err
	}
	return c.sandbox.Pause(c.ctx, pausing(request.Memory))
}

// pausing keeps memory where that is possible, unless the caller has said which they want.
func pausing(memory *bool) session.Ending {
	switch {
	case memory == nil:
		return session.Suspension
	case *memory:
		return session.Freezing
	}
	return session.Parking
}

func health(*call) error { return nil }
