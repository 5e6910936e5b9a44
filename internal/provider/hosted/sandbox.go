package hosted

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// Create implements provider.Provider. The volume's old machine is deleted only once the
// new one has its files and is on record, so a failure at any point loses nothing.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	if spec.Root || spec.Commit || spec.Layer != "" || len(spec.Mounts) > 0 {
		return nil, fault.New(fault.Unsupported, "a sandbox on %s can have no root user, root layer or host mount", p.about.Name).
			Fix("build what is needed into the %s", p.about.ImageWord)
	}
	if _, err := rootfs.CheckPaths(spec, nil); err != nil {
		return nil, err
	}
	if err := p.Remove(ctx, spec.Name); err != nil {
		return nil, err
	}
	old, release, err := p.ledger.hold(ctx, spec.Volume)
	if err != nil {
		return nil, err
	}
	defer release()
	if old.Volume == "" {
		return nil, fault.New(fault.NotFound, "there is no volume %s", spec.Volume)
	}
	if old.Machine != "" {
		if err := p.bring(ctx, old.Machine, Stopped); err != nil { // no process may outlast its sandbox, or write during the move
			return nil, err
		}
	}

	name := p.newMachineName()
	next := record{
		Volume: old.Volume, Labels: old.Labels, Workdir: path.Clean(spec.Workdir), Protocol: wire.Protocol,
		Sandbox: spec.Name, SandboxLabels: spec.Labels,
	}
	var conn net.Conn
	if next.Machine, err = p.order(ctx, name, spec.Image.ID, spec.Volume, spec.Limits); err == nil {
		conn, err = p.succeed(ctx, old, next, spec)
	}

	// What fails from here on, the lease stops and the sweep removes.
	ctx, cancel := regardless(ctx)
	defer cancel()
	if err != nil {
		_, _ = p.deleteLabelled(ctx, labelMachine, name, next.Machine), p.halt(ctx, old.Machine)
		return nil, err
	}
	if old.Machine != "" && p.delete(ctx, old.Machine) != nil {
		_ = p.halt(ctx, old.Machine)
	}
	return conn, nil
}

func (p *Provider) order(ctx context.Context, name, image, volume string, limits api.Limits) (string, error) {
	// The service would finish an abandoned call unseen, perhaps after our cleanup.
	ctx, cancel := regardless(ctx)
	defer cancel()
	id, err := p.service.Create(ctx, Order{Name: name, Image: image, Lease: p.options.Lease, Limits: limits, Labels: map[string]string{
		labelInstallation: p.options.Installation, labelVolume: volume, labelMachine: name,
	}})
	if fault.Is(err, fault.NotFound) {
		err = fault.New(fault.Invalid, "create a sandbox from the %s %s: %w", p.about.ImageWord, image, err).
			Fix("give --image the name of a %s, such as %s", p.about.ImageWord, p.about.DefaultImage)
	}
	return id, err
}

// succeed makes next's new machine the volume's.
func (p *Provider) succeed(ctx context.Context, old, next record, spec provider.Spec) (net.Conn, error) {
	m, err := p.start(ctx, next.Machine)
	if err == nil {
		err = m.furnish(ctx, next.Workdir, spec.Seed && old.Machine == "")
	}
	if fault.Is(err, fault.NotFound) { // which would say that the volume is missing
		return nil, fault.New(fault.Unavailable, "start a new sandbox: %w", err).Fix("try again")
	} else if err != nil {
		return nil, err
	}
	if old.Machine != "" {
		if err := p.move(ctx, old, m, next.Workdir); err != nil {
			return nil, fmt.Errorf("move the files to a new sandbox: %w", err)
		}
	}
	conn, err := m.launch(ctx, spec.Verifier)
	if err != nil {
		return nil, err
	}
	if err := p.ledger.put(next); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Connect implements provider.Provider.
func (p *Provider) Connect(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	r, release, err := p.ledger.holdSandbox(ctx, spec.Name)
	if err != nil {
		return nil, err
	}
	defer release()
	m, status, err := p.examine(ctx, r.Machine)
	if err != nil {
		return nil, err
	}
	if status.State == provider.Running {
		return m.dial(ctx)
	}
	var conn net.Conn
	if m != nil { // a guest that was killed has left its commands behind
		err = p.bring(ctx, r.Machine, Stopped)
	}
	if err == nil {
		m, err = p.start(ctx, r.Machine)
	}
	if err == nil {
		conn, err = m.launch(ctx, spec.Verifier)
	}
	if err != nil {
		ctx, cancel := regardless(ctx)
		defer cancel()
		_ = p.halt(ctx, r.Machine) // or else its lease does
	}
	return conn, err
}

// Inspect implements provider.Provider. It reports no usage.
func (p *Provider) Inspect(ctx context.Context, name string) (provider.Status, error) {
	r, ok := p.ledger.ofSandbox(name)
	if !ok {
		return provider.Status{}, noSandbox(name)
	}
	_, status, err := p.examine(ctx, r.Machine)
	return status, err
}

// examine returns a sandbox's status, and its machine if that is running, with or without a guest.
func (p *Provider) examine(ctx context.Context, id string) (*running, provider.Status, error) {
	found, err := p.get(ctx, id)
	switch {
	case err != nil:
		return nil, provider.Status{}, err
	case found.State == Gone:
		return nil, provider.Status{}, p.gone(found)
	case found.State != Running:
		return nil, provider.Status{State: provider.Stopped, Reason: p.about.Name + " has stopped it"}, nil
	}
	m, err := p.open(ctx, id)
	if err != nil {
		return nil, provider.Status{}, err
	}
	if found.Flaw != "" || found.Unready {
		return m, provider.Status{State: provider.Stopped, Reason: cmp.Or(found.Flaw, "its network is not turned off")}, nil
	}
	if serving, err := m.serving(ctx); !serving {
		return m, provider.Status{State: provider.Stopped}, err
	}
	return m, provider.Status{State: provider.Running}, nil
}

// Stop implements provider.Provider.
func (p *Provider) Stop(ctx context.Context, name string) error {
	r, release, err := p.ledger.holdSandbox(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	return p.bring(ctx, r.Machine, Stopped)
}

// Remove implements provider.Provider. The machine stays, stopped, since it is the volume.
func (p *Provider) Remove(ctx context.Context, name string) error {
	if strings.HasPrefix(name, p.machinePrefix()) {
		return p.removeStray(ctx, name)
	}
	r, release, err := p.ledger.holdSandbox(ctx, name)
	if fault.Is(err, fault.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	if err := p.halt(ctx, r.Machine); err != nil {
		return err
	}
	r.Sandbox, r.SandboxLabels = "", provider.Labels{}
	return p.ledger.put(r)
}
