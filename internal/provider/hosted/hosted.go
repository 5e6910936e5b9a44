// Package hosted is the provider for services that rent out machines, such as E2B
// and Daytona. Each service adds only a client of its API.
//
// A machine's disk is all the storage there is, so a volume is a machine, and a
// sandbox is that machine while a guest serves in it. Stop and Remove stop the machine;
// only RemoveVolume deletes it. Each new sandbox gets a new machine, to which the
// workspace and the home move, so that nothing else of one phase reaches the next.
package hosted

import (
	"context"
	"debug/elf"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// The labels of a machine.
const (
	labelInstallation = "airlock-installation"
	labelVolume       = "airlock-volume"
	labelMachine      = "airlock-machine" // its own name
)

// Options configures a Provider.
type Options struct {
	Installation string
	Dir          string // private state
	Guest        string // the path of airlock-guest for linux/amd64
	// Lease is how long a machine runs on after the server has last been connected to it.
	Lease time.Duration
}

// Provider implements provider.Provider.
type Provider struct {
	service Service
	about   Description
	options Options
	ledger  *ledger

	closing context.Context
	close   context.CancelFunc
	tending sync.WaitGroup

	mu       sync.Mutex // also orders tending.Go and Close
	answered bool       // the service has let us in
}

var _ provider.Provider = (*Provider)(nil)

// New returns a provider. It does not call the service.
func New(service Service, options Options) (*Provider, error) {
	ledger, err := openLedger(filepath.Join(options.Dir, options.Installation))
	if err != nil {
		return nil, err
	}
	p := &Provider{service: service, about: service.Describe(), options: options, ledger: ledger}
	p.closing, p.close = context.WithCancel(context.Background())
	return p, nil
}

// Close implements provider.Provider. Machines run until their leases end.
func (p *Provider) Close() error {
	p.mu.Lock()
	p.close()
	p.mu.Unlock()
	p.tending.Wait()
	return nil
}

// Capabilities implements provider.Provider. That the network is off is checked for each machine.
func (p *Provider) Capabilities(ctx context.Context) (provider.Capabilities, error) {
	p.mu.Lock()
	answered := p.answered
	p.mu.Unlock()
	if !answered {
		if _, err := p.readGuest(); err != nil {
			return provider.Capabilities{}, err
		}
		if _, err := p.machines(ctx, labelInstallation, p.options.Installation); err != nil {
			return provider.Capabilities{}, err
		}
		p.mu.Lock()
		p.answered = true
		p.mu.Unlock()
	}
	size := api.Control{State: api.Absent, Detail: p.about.Size + ", whatever the session's limits are", Fix: p.about.SizeFix}
	if p.about.Size == "" {
		size = api.Control{State: api.Enforced, Detail: "the size of the sandbox on " + p.about.Name}
	}
	cpu, memory := size, size
	cpu.Name, memory.Name = api.ControlCPU, api.ControlMemory
	return provider.Capabilities{DefaultImage: p.about.DefaultImage, Controls: []api.Control{
		{Name: api.ControlIsolation, State: api.Enforced, Detail: p.about.Isolation + ", with its network turned off by " + p.about.Name},
		cpu, memory,
		{Name: api.ControlPids, State: api.Absent, Detail: p.about.Name + " has no pid limit that a caller can set", Fix: "choose another provider"},
		{Name: api.ControlDisk, State: api.Monitored, Detail: "the guest measures it, within the sandbox's own disk"},
	}}, nil
}

func (p *Provider) readGuest() ([]byte, error) {
	file, program, err := rootfs.OpenGuest(p.options.Guest)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if program.Machine != elf.EM_X86_64 {
		return nil, fault.New(fault.Unsupported, "%s is not for amd64, as the sandboxes of %s are", p.options.Guest, p.about.Name).
			Fix("set hosted.guest to an airlock-guest for linux/amd64")
	}
	return io.ReadAll(file)
}

// CreateVolume implements provider.Provider. The volume gets its machine with its first sandbox.
func (p *Provider) CreateVolume(ctx context.Context, spec provider.VolumeSpec) error {
	r, release, err := p.ledger.hold(ctx, spec.Name)
	if err != nil {
		return err
	}
	defer release()
	if r.Volume != "" {
		return nil
	}
	return p.ledger.put(record{Volume: spec.Name, Labels: spec.Labels})
}

// RemoveVolume implements provider.Provider.
func (p *Provider) RemoveVolume(ctx context.Context, name string) error {
	r, release, err := p.ledger.hold(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	if err := p.deleteLabelled(ctx, labelVolume, name, r.Machine); err != nil {
		return err
	}
	return p.ledger.forget(name)
}

// List implements provider.Provider. A machine that a crash left beside a volume's own is
// listed as a sandbox of no session, so that the sweep takes it.
func (p *Provider) List(ctx context.Context) (resources []provider.Resource, _ error) {
	machines, err := p.machines(ctx, labelInstallation, p.options.Installation)
	if err != nil {
		return nil, err
	}
	p.ledger.mu.Lock()
	records, busy := maps.Clone(p.ledger.records), maps.Clone(p.ledger.busy)
	p.ledger.mu.Unlock()

	states, unrecorded := map[string]State{}, map[string]bool{}
	for _, m := range machines {
		states[m.ID] = m.State
		volume := m.Labels[labelVolume]
		switch r, recorded := records[volume]; {
		case busy[volume] != nil:
		case !recorded && !unrecorded[volume]:
			unrecorded[volume], resources = true, append(resources, provider.Resource{Kind: provider.KindVolume, Name: volume})
		case recorded && r.Machine != m.ID:
			resources = append(resources, provider.Resource{Kind: provider.KindSandbox, Name: m.Labels[labelMachine], State: runState(m.State)})
		}
	}
	for _, r := range records {
		state, listed := states[r.Machine]
		if r.Machine != "" && !listed { // a list may lag, and a volume that is left out counts as lost
			m, err := p.get(ctx, r.Machine)
			if err != nil {
				return nil, err
			}
			state = m.State
		}
		if state == Gone && busy[r.Volume] == nil {
			continue
		}
		resources = append(resources, provider.Resource{Kind: provider.KindVolume, Name: r.Volume, Labels: r.Labels})
		if r.Sandbox != "" {
			resources = append(resources, provider.Resource{Kind: provider.KindSandbox, Name: r.Sandbox, Labels: r.SandboxLabels, State: runState(state)})
		}
	}
	return resources, nil
}

func runState(state State) provider.RunState {
	if state == Running {
		return provider.Running
	}
	return provider.Stopped
}

// removeStray deletes a machine by its name, unless it holds a volume's files or may be the last that does.
func (p *Provider) removeStray(ctx context.Context, name string) error {
	machines, err := p.machines(ctx, labelMachine, name)
	for _, stray := range machines {
		r, release, holdErr := p.ledger.hold(ctx, stray.Labels[labelVolume])
		if holdErr != nil {
			return holdErr
		}
		own, getErr := Machine{}, error(nil)
		if r.Machine != "" {
			own, getErr = p.get(ctx, r.Machine)
		}
		if err = errors.Join(err, getErr); getErr == nil && own.State != Gone && r.Machine != stray.ID {
			err = errors.Join(err, p.delete(ctx, stray.ID))
		}
		release()
	}
	return err
}
