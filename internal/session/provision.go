package session

import (
	"context"
	"fmt"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/store"
)

// provision takes a new session from its plan to its agent phase. The caller has the turn.
func (s *Session) provision(ctx context.Context, secrets *plan.Secrets) error {
	h, err := s.probe(ctx)
	if err != nil {
		return err
	}
	if err := s.admit(ctx); err != nil {
		return err
	}
	started := time.Now()
	if err := s.resolveImage(ctx, h); err != nil {
		return err
	}
	if err := s.makeVolume(ctx, h); err != nil {
		return err
	}
	s.timed(api.StageMounts, "", started)

	_, rec := s.view()
	hasSetup := len(rec.Plan.Setup.Commands) > 0
	if hasSetup {
		if err := s.setupPhase(ctx, h, secrets); err != nil {
			return err
		}
	}
	return s.agentPhase(ctx, h, func(b *box) error {
		if hasSetup {
			return s.takeBaseline(ctx, b)
		}
		return s.copyIn(ctx, b)
	})
}

// agentPhase starts a new session's agent sandbox, has fill prepare its files
// before any workload runs there, and makes the session ready.
func (s *Session) agentPhase(ctx context.Context, h host, fill func(*box) error) error {
	b, err := s.startSandbox(ctx, h, api.PhaseAgent)
	if err != nil {
		return err
	}
	if err = fill(b); err == nil {
		err = s.startServices(ctx, b)
	}
	if err != nil {
		b.disconnect()
		return err
	}
	s.emit(api.EventAgentStarted, "")
	s.timed(api.StageAcquireTotal, "", s.created)
	return s.publish(ctx, b)
}

// host is a session's provider, with what it offers here.
type host struct {
	provider.Provider
	provider.Capabilities
}

// probe finds the session's provider, and checks that the plan is still allowed and can be kept there.
func (s *Session) probe(ctx context.Context) (h host, err error) {
	defer s.timed(api.StageProbeCapabilities, "", time.Now())
	_, rec := s.view()
	p := &rec.Plan
	if h.Provider, err = s.m.providers.Get(ctx, p.Provider); err != nil {
		return host{}, err
	}
	if h.Capabilities, err = h.Provider.Capabilities(ctx); err != nil {
		return host{}, err
	}
	if p.Image == "" {
		if p.Image = h.DefaultImage; p.Image == "" {
			return host{}, fault.New(fault.Invalid, "the provider %s has no default image", p.Provider).Fix("name one with --image")
		}
	}
	if p.Image, err = s.m.planner.AllowImage(p.Image); err != nil {
		return host{}, err
	}
	if len(p.Mounts) > 0 && !h.HostMounts {
		return host{}, fault.New(fault.Unsupported, "the provider %s cannot mount this machine's paths", p.Provider).Fix("leave out --mount and --tool, or copy the files in")
	}
	if p.Setup.Root && !h.RootLayer {
		return host{}, fault.New(fault.Unsupported, "the provider %s cannot keep what a root setup installs", p.Provider).Fix("build it into the image")
	}
	if err := s.m.planner.CheckControls(p, h.Controls); err != nil {
		return host{}, err
	}
	s.update(func() { s.rec.Plan.Image, s.rec.Controls = p.Image, h.Controls })
	return h, nil
}

func (s *Session) resolveImage(ctx context.Context, h host) error {
	_, rec := s.view()
	image, err := h.ResolveImage(ctx, rec.Plan.Image, s.status)
	if err != nil {
		return err
	}
	if (rec.Plan.Setup.Root || rec.Plan.Agent.Root) && image.NoRoot != "" {
		return fault.New(fault.Unsupported, "the image %s cannot offer root here: %s", rec.Plan.Image, image.NoRoot)
	}
	s.update(func() { s.rec.Image = image })
	return nil
}

// makeVolume gives the session empty durable storage. The name is claimed first, so that no sweep takes it.
func (s *Session) makeVolume(ctx context.Context, h host) error {
	spec := provider.VolumeSpec{Name: s.m.resourceName(provider.KindVolume), Labels: provider.Labels{Created: s.created}}
	s.update(func() { s.rec.Volume, spec.Size = spec.Name, s.rec.Plan.Limits.Disk })
	if err := h.CreateVolume(ctx, spec); err != nil {
		return fmt.Errorf("make the workspace: %w", err)
	}
	return nil
}

// resourceName names a volume or a layer, which may outlive the session that makes it.
func (m *Manager) resourceName(kind provider.Kind) string {
	return provider.NamePrefix(m.db.Installation) + string(kind) + "-" + store.NewID()
}
