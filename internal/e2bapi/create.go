package e2bapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/session"
)

// builtinTemplates are the default profile, unless a profile has their name.
var builtinTemplates = []string{"base", "code-interpreter-v1"}

type createRequest struct {
	TemplateID      string            `json:"templateID"`
	Timeout         *int64            `json:"timeout"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	Internet        *bool             `json:"allow_internet_access"`
	Network         networkRequest    `json:"network"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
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

// template is what a template's name stands for.
type template struct {
	name, profile, snapshot string
	root                    bool // if it can be had
}

// untagged drops a team's prefix, and the tag that E2B gives every template. Other tags are part of a name.
func untagged(name string) string {
	name = name[strings.LastIndex(name, "/")+1:]
	return strings.TrimSuffix(strings.TrimSuffix(name, ":default"), ":latest")
}

func (c *call) template(name string) (template, error) {
	t := template{name: cmp.Or(untagged(name), builtinTemplates[0])}
	profiles := c.Config.ProfileNames()
	switch snapshot, isSnapshot := c.Sessions.FindSnapshot(c.key.User, t.name); {
	case slices.Contains(profiles, t.name):
		t.profile = t.name
	case slices.Contains(builtinTemplates, t.name):
		t.profile, t.root = config.DefaultProfile, c.Config.E2B.Root
	case isSnapshot:
		t.profile, t.snapshot, t.root = snapshot.Plan.Profile, t.name, snapshot.Plan.Agent.RootIfOffered && c.Config.E2B.Root
	default:
		return t, fault.New(fault.NotFound, "the template %.80q was not found", name).
			Fix("use a snapshot of yours or one of: %s", strings.Join(slices.Concat(builtinTemplates, profiles), ", "))
	}
	return t, nil
}

// findTemplate lets an application that builds its template only when it is missing run as it is.
func findTemplate(c *call) error {
	found, err := c.template(c.request.PathValue("name"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, struct {
		TemplateID string `json:"templateID"`
		Public     bool   `json:"public"`
	}{TemplateID: found.name})
}

func create(c *call, usualTimeout time.Duration) error {
	var request createRequest
	if err := cmp.Or(c.read(&request), request.check()); err != nil {
		return err
	}
	timeout, err := c.timeout(request.Timeout, usualTimeout)
	if err != nil {
		return err
	}
	from, err := c.template(request.TemplateID)
	if err != nil {
		return err
	}
	c.entry.Detail = from.name
	if wish := request.Network.AllowPublicTraffic; wish != nil && *wish && !c.Config.Profiles[from.profile].PublicTraffic {
		return fault.New(fault.Denied, "the profile %q does not allow public traffic", from.profile).
			Fix("send the sandbox's traffic token, or ask the operator to set public_traffic")
	}
	wanted := settings{Template: from.name, Internet: request.Internet, Network: request.Network.network, AutoResume: request.AutoResume.Enabled}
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
	box, err := made(c.Sessions.Create(c.ctx, c.caller(), api.CreateRequest{Profile: from.profile, Labels: request.Metadata, Env: request.EnvVars}, options))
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
