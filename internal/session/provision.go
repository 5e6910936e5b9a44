package session

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/workspace"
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
	s.timed(api.StageMounts, "", started)
	source, err := s.source(ctx, h, secrets)
	if err != nil {
		return err
	}
	var b *box
	if _, rec := s.view(); len(rec.Plan.Setup.Commands) > 0 {
		b, err = s.prepare(ctx, h, source, secrets)
	} else {
		s.startFrom(source)
		b, err = s.startWith(ctx, h, api.PhaseAgent, source)
	}
	if err != nil {
		return err
	}
	return s.beginAgent(ctx, b)
}

// startFrom records the files with which the agent phase begins.
func (s *Session) startFrom(start workspace.Snapshot) (base workspace.Baseline) {
	s.update(func() {
		f := &s.rec.Files
		f.Baseline.Start, f.StartHome, f.Latest = start.Workspace, start.Home, start.Workspace
		base = f.Baseline
	})
	return base
}

// startWith starts a new session's sandbox over exactly these files.
func (s *Session) startWith(ctx context.Context, h host, phase api.Phase, files workspace.Snapshot) (*box, error) {
	_, rec := s.view()
	if rec.Volume != "" {
		return s.startFilled(ctx, h, phase, files, false)
	}
	if s.takeSpare(ctx, h) {
		b, err := s.startFilled(ctx, h, phase, files, false)
		if err == nil || ctx.Err() != nil {
			return b, err
		}
		s.m.log.Printf("session %s gives up a spare volume: %v", s.id, err)
		_, rec := s.view()
		if err := cmp.Or(s.removeSandbox(ctx, sandbox.Killed), s.m.removeVolume(ctx, h.Provider, s.owner, rec.Volume)); err != nil {
			return nil, err
		}
	}
	if err := s.makeVolume(ctx, h); err != nil {
		return nil, err
	}
	return s.startFilled(ctx, h, phase, files, !rec.Plan.Seed)
}

func (s *Session) startFilled(ctx context.Context, h host, phase api.Phase, files workspace.Snapshot, empty bool) (*box, error) {
	b, err := s.startSandbox(ctx, h, phase)
	if err != nil {
		return nil, err
	}
	defer s.timed(api.StagePrepareWorkspace, "", time.Now())
	if files != (workspace.Snapshot{}) {
		s.status("copying files in")
	}
	err = s.transfer(ctx, func(ctx context.Context, v *workspace.Volume) error {
		if empty {
			return v.Fill(ctx, b.Guest, files)
		}
		return v.Restore(ctx, b.Guest, files)
	})
	if err != nil {
		b.disconnect()
		return nil, err
	}
	return b, nil
}

// beginAgent makes a new session ready, once its agent sandbox has its files.
func (s *Session) beginAgent(ctx context.Context, b *box) error {
	if err := s.startServices(ctx, b); err != nil {
		b.disconnect()
		return err
	}
	s.emit(api.EventAgentStarted, "")
	s.timed(api.StageAcquireTotal, "", s.created)
	if term := s.Term(); term.running() {
		s.beginTerm(term.Length.Std())
	}
	return s.publish(ctx, b)
}

// host is a session's provider, with what it offers here.
type host struct {
	provider.Provider
	provider.Capabilities
	standIn *provider.Image // if set, sandboxes start from it, and not from the session's image and layer
}

func (m *Manager) host(ctx context.Context, name string) (h host, err error) {
	if h.Provider, err = m.providers.Get(ctx, name); err == nil {
		h.Capabilities, err = h.Provider.Capabilities(ctx)
	}
	return h, err
}

// probe finds the session's provider, and checks that the plan can be kept there. Whether a
// session that exists may still use its image is for checkRunnable to say.
func (s *Session) probe(ctx context.Context) (h host, err error) {
	if err := s.checkTended(); err != nil {
		return host{}, err
	}
	defer s.timed(api.StageProbeCapabilities, "", time.Now())
	state, rec := s.view()
	p := &rec.Plan
	if h, err = s.m.host(ctx, p.Provider); err != nil {
		return host{}, err
	}
	if p.Image == "" {
		if p.Image = h.DefaultImage; p.Image == "" {
			return host{}, fault.New(fault.Invalid, "the provider %s has no default image", p.Provider).Fix("name one with --image")
		}
	}
	if creating(state) {
		if p.Image, err = s.m.planner.AllowImage(p.Image); err != nil {
			return host{}, err
		}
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
	s.update(func() {
		s.rec.Image = image
		s.takeRootIfOffered()
	})
	return nil
}

// makeVolume gives the session empty durable storage. The name is claimed first, so that no sweep takes it.
func (s *Session) makeVolume(ctx context.Context, h host) error {
	spec := provider.VolumeSpec{Name: s.m.resourceName(provider.KindVolume), Labels: provider.Labels{Created: s.created}}
	s.update(func() { s.rec.Volume, spec.Size = spec.Name, s.rec.Plan.Limits.Disk })
	_, rec := s.view()
	spec.For = s.spec(h, &rec, api.PhaseAgent)
	if err := h.CreateVolume(ctx, spec); err != nil {
		return fmt.Errorf("make the workspace: %w", err)
	}
	return nil
}

// removeVolume deletes a volume that no sandbox uses, even if ctx has ended.
func (m *Manager) removeVolume(ctx context.Context, p provider.Provider, owner, name string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if lib, err := m.workspaces.Owner(owner); err == nil {
		lib.Volume(name, "").Forget()
	}
	return p.RemoveVolume(ctx, name)
}

// resourceName names a volume or a layer, which may outlive the session that makes it.
func (m *Manager) resourceName(kind provider.Kind) string {
	return provider.NamePrefix(m.db.Installation) + string(kind) + "-" + store.NewID()
}
