package session

import (
	"context"
	"errors"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// Catalog lists what callers may choose from.
func (m *Manager) Catalog() api.Catalog {
	catalog := api.Catalog{Providers: m.planner.Providers(), Images: m.planner.Images()}
	for _, name := range m.config.ProfileNames() {
		profile, _ := m.config.Profile(name)
		var protocols []api.ModelProtocol
		for _, route := range profile.Models {
			protocols = append(protocols, route.Protocol)
		}
		catalog.Profiles = append(catalog.Profiles, api.Profile{
			Name: name, Provider: profile.Provider, Image: profile.Image, Limits: profile.Limits,
			Allow: profile.Agent.Allow, MayAllow: profile.Agent.MayAllow, Models: protocols,
		})
	}
	return catalog
}

// Doctor starts a real sandbox for each provider that is configured: one that a
// profile or the allowlist names. provider, if set, checks just that one.
func (m *Manager) Doctor(ctx context.Context, caller plan.Caller, provider string) (checks []api.ProviderCheck) {
	var requests []api.CreateRequest
	chosen := map[string]bool{}
	add := func(name, image string) {
		if !chosen[name] && (provider == "" || provider == name) {
			chosen[name] = true
			requests = append(requests, api.CreateRequest{Provider: name, Image: image})
		}
	}
	for _, profile := range m.Catalog().Profiles {
		add(profile.Provider, profile.Image)
	}
	for _, name := range m.config.Providers {
		add(name, "")
	}
	if provider != "" {
		add(provider, "")
	}
	for _, request := range requests {
		check := api.ProviderCheck{Provider: request.Provider}
		if err := m.check(ctx, caller, request, &check); err != nil {
			check.Error = api.ErrorOf(err)
		}
		checks = append(checks, check)
	}
	return checks
}

func (m *Manager) check(ctx context.Context, caller plan.Caller, request api.CreateRequest, check *api.ProviderCheck) error {
	p, err := m.providers.Get(ctx, request.Provider)
	if err != nil {
		return err
	}
	capabilities, err := p.Capabilities(ctx)
	if err != nil {
		return err
	}
	check.Controls = capabilities.Controls

	request.Retention = api.Retention{Transient: true, Discard: true}
	order, err := m.planner.Plan(plan.Operator, request)
	if err != nil {
		return err
	}
	order.Plan.Setup, order.Plan.Agent.Services = plan.Setup{}, nil
	started := time.Now()
	s, err := m.create(ctx, caller.User, order, CreateOptions{}, func(ctx context.Context, s *Session) error {
		return s.provision(ctx, new(plan.Secrets))
	})
	if err != nil {
		return err
	}
	check.Image, check.StartMillis = s.Info().Image, float64(time.Since(started).Microseconds())/1000
	ctx, cancel := sandbox.Patiently(context.WithoutCancel(ctx))
	defer cancel()
	// Any exit will do: an image need not have this program.
	_, err = s.Exec(ctx, api.ExecRequest{Argv: []string{"true"}})
	return errors.Join(err, s.Remove(ctx, true))
}
