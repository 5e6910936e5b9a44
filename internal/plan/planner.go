package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/netrule"
)

// Planner makes plans under one server's settings.
type Planner struct {
	config    *config.Config
	providers []string            // those allowed
	images    *imageref.Allowlist // nil allows all
}

// Plan checks a request and completes it from its profile.
func (p *Planner) Plan(caller Caller, request api.CreateRequest) (Order, error) {
	name := cmp.Or(request.Profile, config.DefaultProfile)
	profile, err := p.config.Profile(name)
	if err != nil {
		return Order{}, err
	}
	if err := checkLists(request); err != nil {
		return Order{}, err
	}
	if request, err = withCredentialRules(profile, request); err != nil {
		return Order{}, err
	}
	order, err := p.merge(name, profile, request)
	if err != nil {
		return Order{}, err
	}
	if !caller.Operator {
		if err := p.checkCeilings(name, profile, request); err != nil {
			return Order{}, err
		}
	}
	if order.Secrets, err = gatherSecrets(profile, request, &order.Plan); err != nil {
		return Order{}, err
	}
	if err := p.planModels(caller, profile, request, &order); err != nil {
		return Order{}, err
	}
	return order, order.checkNothingStoresASecret()
}

// merge lays a request over its profile, and checks all that does not depend on the caller.
func (p *Planner) merge(name string, profile config.Profile, request api.CreateRequest) (Order, error) {
	plan := Plan{
		Profile:  name,
		Provider: cmp.Or(request.Provider, profile.Provider),
		Image:    cmp.Or(request.Image, profile.Image),
		Tree:     request.Tree,
		Repo:     request.Repo,
		Project:  request.Project,
		Workdir:  path.Clean(cmp.Or(request.Workdir, profile.Workdir, api.WorkspaceDir)),
		Seed:     request.Workdir != "" || profile.Workdir != "",
		Env:      overlay(profile.Env, request.Env),
		Path:     slices.Concat(request.Path, profile.Path),
		Mounts:   slices.Concat(profile.Mounts, request.Mounts),
		Setup:    mergeSetup(profile, request),
		Agent:    Agent{Root: profile.Root, Services: slices.Concat(profile.Agent.Services, request.Agent.Services)},
		Limits: api.Limits{
			CPUs:   cmp.Or(request.Limits.CPUs, profile.Limits.CPUs),
			Memory: cmp.Or(request.Limits.Memory, profile.Limits.Memory),
			Pids:   cmp.Or(request.Limits.Pids, profile.Limits.Pids),
			Disk:   cmp.Or(request.Limits.Disk, profile.Limits.Disk),
		},
		Required: p.requiredControls(p.config.Profiles[name].Limits, request.Limits),
	}
	if err := p.AllowProvider(plan.Provider); err != nil {
		return Order{}, err
	}
	if plan.Image != "" {
		var err error
		if plan.Image, err = p.AllowImage(plan.Image); err != nil {
			return Order{}, err
		}
	}
	if err := plan.mergeNetwork(profile, request); err != nil {
		return Order{}, err
	}
	order := Order{Plan: plan, Name: request.Name, Labels: request.Labels, Retention: request.Retention}
	order.Retention.TTL = cmp.Or(order.Retention.TTL, p.config.Retention.TTL)
	return order, order.validate()
}

// usesProfileSecrets reports whether setup is the profile's own and has its secrets.
func usesProfileSecrets(profile config.Profile, request api.CreateRequest) bool {
	return len(profile.Setup.Secrets) > 0 && len(request.Setup.Commands) == 0
}

func mergeSetup(profile config.Profile, request api.CreateRequest) Setup {
	setup := Setup{
		Commands: request.Setup.Commands,
		Root:     request.Setup.Root,
		Inputs:   request.Setup.Inputs,
		NoCache:  request.Setup.NoCache,
		Timeout:  cmp.Or(request.Setup.Timeout, profile.Setup.Timeout),
		Env:      overlay(profile.Env, request.Env),
		Path:     slices.Concat(request.Path, profile.Path),
	}
	if len(setup.Commands) == 0 {
		setup.Commands = profile.Setup.Commands
		setup.Root = setup.Root || profile.Setup.Root
		if len(setup.Inputs) == 0 {
			setup.Inputs = profile.Setup.Inputs
		}
	}
	if usesProfileSecrets(profile, request) {
		// A variable such as BASH_ENV or PATH would be the caller's own command.
		setup.Env, setup.Path = profile.Env, profile.Path
	}
	return setup
}

func (plan *Plan) mergeNetwork(profile config.Profile, request api.CreateRequest) (err error) {
	if plan.Setup.Allow, err = netrule.ParseAll(slices.Concat(profile.Setup.Allow, request.Setup.Allow)); err != nil {
		return fmt.Errorf("setup's allow rules: %w", err)
	}
	if plan.Agent.Allow, err = netrule.ParseAll(slices.Concat(profile.Agent.Allow, request.Agent.Allow)); err != nil {
		return fmt.Errorf("allow rules: %w", err)
	}
	if plan.Deny, err = netrule.ParseAll(slices.Concat(profile.Agent.Deny, request.Agent.Deny)); err != nil {
		return fmt.Errorf("deny rules: %w", err)
	}
	hasSecrets := usesProfileSecrets(profile, request) || len(request.Setup.Secrets)+len(request.Setup.SecretFiles) > 0
	plan.Setup.Public = !hasSecrets && !profile.Setup.Restricted

	plan.Hosts, err = parseHosts(profile.Hosts, request.Hosts)
	return err
}

// parseHosts lets a later list win.
func parseHosts(lists ...map[string]string) (map[string]netip.Addr, error) {
	parsed := map[string]netip.Addr{}
	for _, hosts := range lists {
		for name, address := range hosts {
			host, err := netrule.CanonicalHost(name)
			if err != nil {
				return nil, fmt.Errorf("added host: %w", err)
			}
			addr, err := netip.ParseAddr(address)
			if err != nil {
				return nil, invalid("%q, given for the host %s, is not an IP address", address, host).Fix("write NAME:IP")
			}
			parsed[host] = addr.Unmap()
		}
	}
	return parsed, nil
}

func overlay(under, over map[string]string) map[string]string {
	merged := make(map[string]string, len(under)+len(over))
	maps.Copy(merged, under)
	maps.Copy(merged, over)
	return merged
}

func invalid(format string, args ...any) *fault.Error {
	return fault.New(fault.Invalid, format, args...)
}
