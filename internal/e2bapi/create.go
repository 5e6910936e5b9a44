package e2bapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/session"
)

type createRequest struct {
	size
	TemplateID      string            `json:"templateID"`
	Timeout         *int64            `json:"timeout"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	Internet        *bool             `json:"allow_internet_access"`
	Network         networkRequest    `json:"network"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	Retention       *int64            `json:"pausedRetentionSeconds"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`

	VolumeMounts []json.RawMessage          `json:"volumeMounts"`
	MCP          map[string]json.RawMessage `json:"mcp"`
	IAM          map[string]json.RawMessage `json:"iam"`
}

func (r *createRequest) check() error {
	switch {
	case len(r.VolumeMounts) > 0:
		return unsupported("volumes", "use a snapshot, or a profile's mounts")
	case r.MCP != nil:
		return unsupported("E2B's MCP gateway", "start the MCP servers that you need as commands")
	case len(r.IAM) > 0:
		return unsupported("workload identity", "use a profile's credentials")
	case r.AutoResume.Enabled && (!r.AutoPause || pausing(r.AutoPauseMemory) == session.Parking):
		return fault.New(fault.Invalid, "autoResume needs autoPause, with memory")
	}
	return r.Network.check()
}

func create(c *call, usualTimeout time.Duration) error {
	var request createRequest
	if err := cmp.Or(c.read(&request), request.check()); err != nil {
		return err
	}
	timeout, timeoutErr := c.timeout(request.Timeout, usualTimeout)
	ttl, ttlErr := c.retention(request.Retention)
	from, templateErr := c.template(request.TemplateID)
	profile, profileErr := c.Config.Profile(from.profile)
	if err := cmp.Or(timeoutErr, ttlErr, templateErr, profileErr); err != nil {
		return err
	}
	c.entry.Detail = from.name
	if wish := request.Network.AllowPublicTraffic; wish != nil && *wish && !profile.PublicTraffic {
		return fault.New(fault.Denied, "the profile %q does not allow public traffic", from.profile).
			Fix("send the sandbox's traffic token, or ask the operator to set public_traffic")
	}
	wanted := settings{Template: from.name, Internet: request.Internet, Network: request.Network.network, AutoResume: request.AutoResume.Enabled, Retention: request.Retention}
	term := session.Term{Length: api.Duration(timeout), Then: session.Removal}
	if request.AutoPause {
		term.Then = pausing(request.AutoPauseMemory)
	}
	options, err := c.options(wanted, term)
	if err != nil {
		return err
	}
	options.Snapshot, options.IdempotencyKey = from.snapshot, c.request.Header.Get("Idempotency-Key")
	options.Amend = func(p *plan.Plan) error {
		p.Agent.RootIfOffered = from.root && !p.Agent.Root
		return c.Planner.SetReach(c.caller(), p, wanted.reach())
	}
	box, err := made(c.Sessions.Create(c.ctx, c.caller(), api.CreateRequest{
		Profile: from.profile, Labels: request.Metadata, Env: request.EnvVars, Limits: request.limits(profile.Limits), Retention: api.Retention{TTL: ttl},
	}, options))
	if err != nil {
		return err
	}
	c.entry.Session = box.ID()
	if term.Then == session.Freezing {
		if err := box.CheckFreezable(c.ctx); err != nil {
			return errors.Join(err, box.Remove(context.WithoutCancel(c.ctx), true))
		}
	}
	return c.replyHandle(http.StatusCreated, box)
}

func (c *call) options(wanted settings, term session.Term) (session.CreateOptions, error) {
	wanted.Keys = []string{c.key.ID}
	notes, err := stored.Of(wanted)
	return session.CreateOptions{Term: term, Notes: notes, Surroundings: true}, err
}

// made returns the sandbox of a session that has just been made.
func made(s *session.Session, err error) (*sandbox, error) {
	if err != nil {
		return nil, err
	}
	if box := sandboxOf(s); box != nil {
		return box, nil
	}
	return nil, fault.New(fault.Conflict, "session %s is not an E2B sandbox that can be used", s.ID()).Fix("use a new idempotency key")
}

type forkResult struct {
	Sandbox *handle  `json:"sandbox,omitempty"`
	Error   *failure `json:"error,omitempty"`
}

func fork(c *call) error {
	const maxForks = 20
	request := struct {
		lifeRequest
		Count int `json:"count"`
	}{Count: 1}
	if err := cmp.Or(c.read(&request), c.checkCopyable(request.Memory)); err != nil {
		return err
	}
	if request.Count < 1 || request.Count > maxForks {
		return fault.New(fault.Invalid, "count must be between 1 and %d", maxForks)
	}
	timeout, err := c.timeout(request.Timeout, briefTimeout)
	if err != nil {
		return err
	}
	options, err := c.options(c.sandbox.settings(), session.Term{Length: api.Duration(timeout), Then: c.sandbox.Term().Then})
	if err != nil {
		return err
	}
	results := make([]forkResult, request.Count)
	for i := range results {
		var child handle
		box, err := made(c.sandbox.Fork(c.ctx, api.ForkRequest{}, options))
		if err == nil && c.sandbox.Info().Pinned {
			err = box.Pin(c.ctx, true)
		}
		if err == nil {
			child, err = c.handle(box)
		}
		if results[i].Sandbox = &child; err != nil {
			results[i] = forkResult{Error: new(c.failureOf(err))}
		}
	}
	return c.reply(http.StatusCreated, results)
}

func (c *call) checkCopyable(memory *bool) error {
	switch {
	case memory != nil && *memory:
		return unsupported("copies of a sandbox's memory", "ask for its files only, and start its processes again")
	case c.sandbox.Term().Paused:
		return session.ErrPaused
	}
	return nil
}
