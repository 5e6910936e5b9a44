package tool

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/tool/web"
)

// maxResult bounds what a model is told of one call. More would crowd out its context.
const maxResult = 32 << 10

// ErrSuspended is the cause of a cancellation that leaves the call's command running, for Resume.
var ErrSuspended = errors.New("the call will be resumed")

// State is what a gate remembers. Its JSON is a stored format.
type State struct {
	Tainted   bool     `json:"tainted,omitempty"` // the web has been read
	Runs      int      `json:"runs,omitempty"`
	Searches  int      `json:"searches,omitempty"`
	Fetches   int      `json:"fetches,omitempty"`
	Addresses []string `json:"addresses,omitempty"` // those that fetch_url may open
}

// StateFor returns the state of a gate that has seen only a prompt.
func StateFor(prompt string) State { return State{Addresses: web.Addresses(prompt)} }

// Options says for whom a gate works.
type Options struct {
	User    string
	Profile config.Profile
	// Scratch marks a turn without a session. It has no files to work on, and the profile limits its runs.
	Scratch bool
	// Session is called only by the calls that need a sandbox.
	Session func(context.Context) (*session.Session, error)
	Gateway *gateway.Gateway
	Quota   *quota.Meter
}

// Gate decides which calls of one turn, or one MCP connection, may run. It is safe for concurrent use.
type Gate struct {
	Options

	mu    sync.Mutex
	state State
}

// NewGate returns a gate that carries on from a state.
func NewGate(o Options, state State) *Gate { return &Gate{Options: o, state: state} }

// State returns what the gate remembers now.
func (g *Gate) State() State {
	g.mu.Lock()
	defer g.mu.Unlock()
	state := g.state
	state.Addresses = slices.Clip(state.Addresses)
	return state
}

// CheckProfile finds the mistakes in a profile's choice of tools.
func CheckProfile(p config.Profile) error {
	for _, name := range slices.Concat(p.Tools.Offer, p.Turns.Approve) {
		if Find(name) == nil {
			return invalid("there is no tool %q", name).Fix("choose from %s", strings.Join(Names(all()), ", "))
		}
	}
	for _, name := range p.Tools.Offer {
		if !configured(p.Tools, name) {
			return invalid("%s is offered but not configured", name).Fix("set tools.search or tools.fetch")
		}
	}
	if u, err := url.Parse(p.Tools.Search); p.Tools.Search != "" && (err != nil || u.Host == "") {
		return invalid("tools.search is not a URL").Fix("write one such as http://searxng:8080/search")
	}
	if min(p.Tools.Searches, p.Tools.Fetches) < 0 {
		return invalid("a limit under tools is negative").Fix("raise it, or remove it for the default")
	}
	return nil
}

func configured(t config.Tools, name string) bool {
	return (name != "web_search" || t.Search != "") && (name != "fetch_url" || t.Fetch)
}

// Granted returns the tools that the profile gives this gate, whatever has happened since.
func (g *Gate) Granted() []*Tool {
	chosen := g.Profile.Tools
	if slices.Contains(chosen.Offer, "run_command") { // its handles are of no use without these
		chosen.Offer = slices.Concat(chosen.Offer, []string{"poll_command", "stop_command"})
	}
	return slices.DeleteFunc(slices.Clone(all()), func(t *Tool) bool {
		return !configured(chosen, t.Name) || chosen.Offer != nil && !slices.Contains(chosen.Offer, t.Name) ||
			g.Scratch && t.Effect != Runs && t.Effect != ReadsWeb
	})
}

// Offer returns the tools that may be called now.
func (g *Gate) Offer() []*Tool {
	state := g.State()
	return slices.DeleteFunc(g.Granted(), func(t *Tool) bool { return g.bar(t, &state) != nil })
}

// bar gives the reason why a granted tool can no longer be called, if there is one.
func (g *Gate) bar(t *Tool, state *State) error {
	if state.Tainted && t.Effect.Changes() {
		return fault.New(fault.Denied, "%s is closed, because the web has been read and a page could have asked for this call", t.Name).
			Fix("read, search, fetch or answer; the user can start afresh to run or write")
	}
	if used, limit, of := g.allowance(t, state); used != nil && *used >= limit {
		return fault.New(fault.Exhausted, "the limit of %d %s is used up", limit, of).Fix("answer with what you have")
	}
	return nil
}

// allowance returns the count that a call adds to, if there is one.
func (g *Gate) allowance(t *Tool, state *State) (used *int, limit int, of string) {
	switch {
	case t.Effect == Runs && g.Scratch:
		return &state.Runs, g.Profile.Turns.Runs, "runs"
	case t.Name == "web_search":
		return &state.Searches, g.Profile.Tools.Searches, "searches"
	case t.Name == "fetch_url":
		return &state.Fetches, g.Profile.Tools.Fetches, "fetches"
	}
	return nil, 0, ""
}

// Call is a call whose tool was offered and whose arguments are sound.
type Call struct {
	*Tool
	// Tag marks the command that the call starts, so that it can be found after a restart.
	Tag string

	gate   *Gate
	action action
}

// Check looks at a call without counting it. offered names the tools of the very request that the model answered with it.
func (g *Gate) Check(offered []string, name, arguments string) (*Call, error) {
	t, state := Find(name), g.State()
	granted := slices.Contains(g.Granted(), t)
	if granted {
		if err := g.bar(t, &state); err != nil {
			return nil, err
		}
	}
	if !granted || !slices.Contains(offered, name) {
		return nil, fault.New(fault.Denied, "the tool %.80q was not offered", name).Fix("choose from: %s", strings.Join(offered, ", "))
	}
	parsed, err := t.parse(arguments)
	return &Call{Tool: t, gate: g, action: parsed}, err
}

// Admit counts the call, and taints the gate if it reads the web. A call that it refuses uses up nothing.
func (c *Call) Admit() error {
	g := c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.bar(c.Tool, &g.state); err != nil {
		return err
	}
	if own, ok := c.action.(admitter); ok {
		if err := own.admit(g, &g.state); err != nil {
			return err
		}
	}
	if used, _, _ := g.allowance(c.Tool, &g.state); used != nil {
		*used++
	}
	g.state.Tainted = g.state.Tainted || c.Effect == ReadsWeb
	return nil
}

// Run carries out an admitted call.
func (c *Call) Run(ctx context.Context) api.ToolResult {
	out := link.NewCapture(maxResult)
	return resultOf(out, explain(ctx, c.action.run(ctx, c, out)))
}

// explain returns why ctx ended, in place of the failure that followed from that.
func explain(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Resume finishes a call that was admitted under a server which has since died. Nothing that could
// have taken effect is done again: a command is picked up where it is, and the rest is left to the model.
func (g *Gate) Resume(ctx context.Context, tag, name, arguments string) api.ToolResult {
	unknown := fault.New(fault.Unavailable, "the server restarted during this call, which may or may not have taken effect").Fix("check before you repeat it")
	t := Find(name)
	if t == nil {
		return Refusal(unknown)
	}
	parsed, err := t.parse(arguments)
	if err != nil {
		return Refusal(unknown)
	}
	c := &Call{Tool: t, Tag: tag, gate: g, action: parsed}
	if !t.Effect.Changes() {
		return c.Run(ctx)
	}
	if command, ok := parsed.(*runCommand); ok {
		out := link.NewCapture(maxResult)
		if found, err := command.rejoin(ctx, c, out); found {
			return resultOf(out, explain(ctx, err))
		}
	}
	return Refusal(unknown)
}

// Refusal tells a model why its call was not run.
func Refusal(err error) api.ToolResult { return resultOf(link.NewCapture(0), err) }

// failure is an outcome that is the model's own to mend, such as an exit code. It needs no "error:" before it.
type failure string

func (f failure) Error() string { return string(f) }

func resultOf(out *link.Capture, err error) api.ToolResult {
	text := string(out.Output().Bytes())
	if err != nil && text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if own, ok := errors.AsType[failure](err); ok {
		text += fmt.Sprintf("[%.2000s]", own)
	} else if err != nil {
		text += fmt.Sprintf("error: %.2000s", fault.Describe(err))
	} else if text == "" {
		text = "[no output]"
	}
	return api.ToolResult{Text: strings.ToValidUTF8(text, "\uFFFD"), Failed: err != nil}
}
