package session

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// box is a sandbox of one phase, with its way out and the environment of its commands.
type box struct {
	*sandbox.Sandbox
	gate *gateway.Gate
	env  map[string]string

	anyPort  bool
	laterEnv atomic.Pointer[map[string]string] // replaces env once the network rules have changed
}

// disconnect ends the sandbox's connections. Its processes keep running.
func (b *box) disconnect() {
	_ = b.Guest.Close()
	b.gate.Close()
}

// spec describes the sandbox of one of the session's phases.
func (s *Session) spec(h host, rec *record, phase api.Phase) provider.Spec {
	spec := provider.Spec{
		Labels:  provider.Labels{Session: s.id, Phase: phase, Created: s.created},
		Image:   rec.Image,
		Layer:   rec.Layer,
		Volume:  rec.Volume,
		Workdir: rec.Plan.Workdir,
		Seed:    rec.Plan.Seed,
		Mounts:  rec.Plan.Mounts,
		Limits:  rec.Plan.Limits,
		Root:    rec.Plan.Agent.Root,
	}
	spec.LightRoot = phase == api.PhaseAgent && rec.Plan.Agent.RootIfOffered && !rec.Plan.Setup.Root
	if phase == api.PhaseSetup {
		spec.Root, spec.Commit = rec.Plan.Setup.Root, keepsRoot(h, rec)
	}
	if h.standIn != nil {
		spec.Image, spec.Layer, spec.Seed = *h.standIn, "", false
	}
	spec.Name = sandbox.Name(s.m.db.Installation, spec)
	return spec
}

// keepsRoot reports whether what setup writes to the root filesystem is carried
// over. An ordinary user can write nothing in the host's.
func keepsRoot(h host, rec *record) bool {
	return h.RootLayer && (rec.Plan.Setup.Root || !rec.Image.Host)
}

// startSandbox gets the session a running sandbox for a phase. The caller has the turn and a slot.
func (s *Session) startSandbox(ctx context.Context, h host, phase api.Phase) (*box, error) {
	started := time.Now()
	_, rec := s.view()
	gate, policy, err := s.openGate(ctx, phase)
	if err != nil {
		return nil, err
	}
	spec := s.spec(h, &rec, phase)
	spec.Ports = policy.Ports()
	s.update(func() { s.rec.Sandbox = spec.Name })

	var egressEnv map[string]string
	acquired, err := sandbox.Acquire(ctx, sandbox.Request{
		Provider: h.Provider, Spec: spec, Stored: rec.Sandbox, Key: s.m.db.Key, Routes: gate.Routes(),
		Settings: wire.Settings{
			Workdir: spec.Workdir, Limits: spec.Limits, Grace: s.m.config.Pool.Grace.Std(), Lifetime: s.lifeLeft(),
			Sudo: spec.Root && phase == api.PhaseAgent,
			MonitorDisk: slices.ContainsFunc(h.Controls, func(c api.Control) bool {
				return c.Name == api.ControlDisk && c.State == api.Monitored
			}),
		},
		Prepare: func(ctx context.Context, guest *link.Guest) (err error) {
			egressEnv, err = gate.Enable(ctx, guest, h.AnyPortEgress)
			return err
		},
		ReconnectFailed: func(err error) {
			s.m.log.Printf("reconnect to sandbox %s: %s", spec.Name, fault.Describe(err))
			s.emit(api.EventReconnectFailed, "%v; starting a new sandbox over the same files", err)
		},
	})
	if err != nil {
		gate.Close()
		return nil, err
	}
	if phase == api.PhaseAgent && rec.Pristine.IsZero() {
		const margin = 50 * time.Millisecond // files' times are coarse
		s.update(func() { s.rec.Pristine = time.Now().Add(-margin) })
	}
	mode := "create"
	if acquired.Reconnected {
		mode = "reconnect"
	}
	s.timed(api.StageSandboxStart, mode, started)
	return &box{Sandbox: acquired, gate: gate, anyPort: h.AnyPortEgress, env: environment(&rec, phase, egressEnv)}, nil
}
