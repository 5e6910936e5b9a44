package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/netrule"
)

// Exceptions are what the operator has granted one session by hand. Its profile does not bind them.
type Exceptions struct {
	Allow   []netrule.Rule `json:"allow,omitempty"`
	Removed []netrule.Rule `json:"removed,omitempty"` // deny rules
	Budget  float64        `json:"budget,omitempty"`
}

// Except records a change that the operator is about to make to the plan.
func (plan *Plan) Except(change api.EgressChange) error {
	allow, err := netrule.ParseAll(change.Allow)
	if err != nil {
		return err
	}
	removed, err := netrule.ParseAll(change.Remove)
	if err != nil {
		return err
	}
	e := &plan.Exceptions
	e.Allow, e.Removed = union(missingFrom(removed, e.Allow), allow), union(e.Removed, common(plan.Deny, removed))
	if change.Budget > 0 {
		e.Budget = change.Budget
	}
	return nil
}

// CheckRunnable says why a caller's stored plan may run no command, if its profile
// has changed in a way that Confine cannot follow.
func (p *Planner) CheckRunnable(plan *Plan, offered []api.Control) error {
	profile, err := p.config.Profile(plan.Profile)
	if err != nil {
		return fault.New(fault.Denied, "the server no longer has the profile %q", plan.Profile)
	}
	// Root cannot just be taken away: the workspace may hold files that only root can read.
	if plan.Agent.Root && !profile.Root && (!plan.Agent.RootIfOffered || !p.config.E2B.Root) {
		return fault.New(fault.Denied, "it has root, which the profile %q no longer gives", plan.Profile)
	}
	return p.CheckControls(&Plan{Provider: plan.Provider, Required: p.requiredControls(p.config.Profiles[plan.Profile].Limits, api.Limits{})}, offered)
}

// Confine returns as much of a caller's stored plan as its profile now allows, and a line
// for each thing that it took away. A profile that is gone allows nothing outside the sandbox.
func (p *Planner) Confine(stored Plan) (_ Plan, cuts []string) {
	profile, err := p.config.Profile(stored.Profile)
	if err != nil {
		profile.Limits = stored.Limits
	}
	c := confinement{planner: p, profile: profile, Plan: stored}
	c.rules()
	c.secrets()
	c.resources()
	return c.Plan, c.cuts
}

// confinement replaces its plan's maps and slices, which it shares with the stored plan.
type confinement struct {
	Plan
	planner *Planner
	profile config.Profile
	cuts    []string
}

func (c *confinement) cut(format string, args ...any) {
	c.cuts = append(c.cuts, fmt.Sprintf(format, args...))
}

// keep returns the items that are allowed, and notes each of the others.
func (c *confinement) keep[T any](items []T, allowed func(T) bool, describe func(T) string) (kept []T) {
	for _, item := range items {
		if allowed(item) {
			kept = append(kept, item)
		} else {
			c.cut("no %s", describe(item))
		}
	}
	return kept
}

func (c *confinement) rules() {
	c.Agent.Allow = c.keep(c.Agent.Allow, func(rule netrule.Rule) bool {
		return slices.Contains(c.Exceptions.Allow, rule) || c.planner.CheckAgentRules(Caller{}, c.Profile, []string{rule.String()}) == nil
	}, func(rule netrule.Rule) string { return "allow rule " + rule.String() })

	forbidden, _ := netrule.ParseAll(c.profile.Agent.Deny) // New has checked the profile
	for _, rule := range missingFrom(slices.Concat(c.Deny, c.Exceptions.Removed), forbidden) {
		c.Deny = append(slices.Clip(c.Deny), rule)
		c.cut("the deny rule %s", rule)
	}

	hosts, _ := parseHosts(c.profile.Hosts)
	for _, name := range slices.Sorted(maps.Keys(c.Hosts)) {
		if hosts[name] != c.Hosts[name] {
			c.cut("another address for %s", name)
		}
	}
	c.Hosts = hosts
}

func (c *confinement) secrets() {
	c.Credentials = c.keep(c.Credentials, func(credential api.Credential) bool {
		_, held := c.planner.SourceOf(&c.Plan, credential)
		return held || !slices.Contains(c.ProfileCredentials, credential)
	}, func(credential api.Credential) string { return "credential " + credential.Name + "@" + credential.Host })

	var models []Model
	for _, was := range c.Models {
		now, ok := c.model(was)
		if !ok {
			c.cut("no %s model route", was.Protocol)
			continue
		}
		if !slices.Equal(now.Models, was.Models) {
			c.cut("only %s on the %s model route", strings.Join(now.Models, " and "), was.Protocol)
		}
		for _, tool := range missingFrom(now.Tools, was.Tools) {
			c.cut("no tool %s on the %s model route", tool, was.Protocol)
		}
		models = append(models, now)
	}
	c.Models = models

	excepted := c.Budget > 0 && c.Budget <= c.Exceptions.Budget
	if ceiling := c.profile.Budget; ceiling > 0 && !excepted && (c.Budget == 0 || c.Budget > ceiling) {
		c.Budget = ceiling
		c.cut("a budget of $%.2f", ceiling)
	}
}

// model reports false if nothing is left of a route.
func (c *confinement) model(m Model) (Model, bool) {
	own, offered := profileRoute(c.profile, m.Protocol)
	m.Tools = common(own.Tools, m.Tools)
	if !m.FromProfile {
		return m, c.planner.checkOwnKey(Caller{}, c.Profile, c.profile, m.Protocol) == nil
	}
	ceiling := api.ModelRoute{Models: own.Models}
	// Either list may have a wildcard that takes in names of the other.
	both := slices.DeleteFunc(union(m.Models, own.Models), func(name string) bool { return !m.AllowsModel(name) || !ceiling.AllowsModel(name) })
	if !offered || len(both) == 0 && len(m.Models) > 0 {
		return m, false
	}
	if len(m.Models) == 0 || slices.ContainsFunc(m.Models, func(name string) bool { return !ceiling.AllowsModel(name) }) {
		m.Models = both
	}
	m.Upstream, m.Bearer = own.Upstream, own.Bearer
	return m, true
}

func (c *confinement) resources() {
	c.Mounts = c.keep(c.Mounts, func(path string) bool { return slices.Contains(c.profile.Mounts, path) },
		func(path string) string { return "mount of " + path })
	c.lower(&c.Limits.CPUs, c.profile.Limits.CPUs, "cpus")
	c.lower(&c.Limits.Memory, c.profile.Limits.Memory, "memory")
	c.lower(&c.Limits.Pids, c.profile.Limits.Pids, "pids")
	c.lower(&c.Limits.Disk, c.profile.Limits.Disk, "disk")
}

func (c *confinement) lower[T ~int | ~int64 | ~float64](limit *T, ceiling T, name string) {
	if *limit > ceiling {
		*limit = ceiling
		c.cut("at most %v %s", ceiling, name)
	}
}

// missingFrom returns the items that are not in set.
func missingFrom[T comparable](set, items []T) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return slices.Contains(set, item) })
}

// common returns the items that are in set.
func common[T comparable](set, items []T) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !slices.Contains(set, item) })
}

func union[T comparable](a, b []T) []T { return slices.Concat(a, missingFrom(a, b)) }
