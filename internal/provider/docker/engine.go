package docker

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
)

const (
	minAPIVersion = "1.41"
	// DefaultImage is for sessions that name none.
	DefaultImage = "debian:stable-slim"
)

// engine is what the provider has learnt of its engine.
type engine struct {
	system.Info
	architecture string // as Go names it
	runtime      string
	podman       bool
	local        bool // it sees the server's files, at the same paths
	remapped     bool // a container's uids are not the host's
	ownKernel    bool // the runtime gives each container a kernel
	guest        guestVolume
}

func (p *Provider) learn(ctx context.Context) (*engine, error) {
	p.mu.Lock()
	known := p.engine
	p.mu.Unlock()
	if known != nil {
		return known, nil
	}
	version, err := p.client.ServerVersion(ctx, client.ServerVersionOptions{})
	if err != nil {
		return nil, p.explain(err, "ask the engine for its version")
	}
	if version.Os != "linux" || versions.LessThan(version.APIVersion, minAPIVersion) {
		return nil, fault.New(fault.Unsupported, "the engine at %s has API %s and runs %s containers", p.host, version.APIVersion, version.Os).
			Fix("use Docker 20.10 or later, with Linux containers")
	}
	info, err := p.client.Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, p.explain(err, "ask the engine about itself")
	}
	e := &engine{Info: info.Info, architecture: version.Arch, runtime: cmp.Or(p.options.Runtime, info.Info.DefaultRuntime)}
	e.podman = slices.ContainsFunc(version.Components, func(c system.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") })
	hostname, _ := os.Hostname()
	e.local = strings.HasPrefix(p.host, "unix://") && e.Name == hostname && exists(e.DockerRootDir)
	e.remapped = e.security("userns") != "" || e.security("rootless") != ""
	program := path.Base(cmp.Or(e.Runtimes[e.runtime].Path, e.Runtimes[e.runtime].Type, e.runtime))
	e.ownKernel = strings.Contains(program, "runsc") || strings.Contains(program, "kata")
	if err := e.check(); err != nil {
		return nil, err
	}
	if e.guest.name, _, err = p.guestFiles(e); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.engine = cmp.Or(p.engine, e)
	return p.engine, nil
}

// security returns the engine's description of a security feature, or nothing if it is off.
func (e *engine) security(name string) string {
	for _, option := range e.SecurityOptions {
		if strings.HasPrefix(option, "name="+name) {
			return option
		}
	}
	return ""
}

func (e *engine) check() error {
	if _, ok := e.Runtimes[e.runtime]; !ok {
		return fault.New(fault.Unsupported, "the engine has no runtime %q, only %q", e.runtime, slices.Sorted(maps.Keys(e.Runtimes))).
			Fix("add it to the engine's daemon.json, or change docker.runtime")
	}
	if e.podman && e.runtime != e.DefaultRuntime {
		return fault.New(fault.Unsupported, "Podman's Docker API cannot be relied on to choose the runtime %q", e.runtime).
			Fix("start the service with 'podman --runtime %s system service'", e.runtime)
	}
	if seccomp := e.security("seccomp"); seccomp == "" || strings.Contains(seccomp, "unconfined") {
		return fault.New(fault.Unsupported, "the engine runs containers without a seccomp filter").Fix("remove seccomp-profile from its daemon.json, or use an engine built with seccomp")
	}
	return nil
}

// noRoot says why root in a container is not safe to offer, if it is not.
func (e *engine) noRoot() string {
	if e.remapped || e.ownKernel {
		return ""
	}
	return "root in this engine's containers is the host's root; run the engine rootless or with userns-remap, " +
		`set docker.runtime = "runsc", or use --provider native`
}

// Capabilities implements provider.Provider.
func (p *Provider) Capabilities(ctx context.Context) (provider.Capabilities, error) {
	e, err := p.learn(ctx)
	if err != nil {
		return provider.Capabilities{}, err
	}
	isolation, mechanism := "a container with no network or capabilities, under seccomp, on the host's kernel", "the engine's cgroups"
	if e.ownKernel {
		isolation = "a container with no network or capabilities, on a kernel of its own"
		mechanism += ", around that kernel: reaching a limit may stop the whole sandbox"
	}
	limit := func(name api.ControlName, offered bool) api.Control {
		if offered {
			return api.Control{Name: name, State: api.Enforced, Detail: mechanism}
		}
		return api.Control{
			Name: name, State: api.Absent, Detail: "the engine lacks that cgroup controller",
			Fix: "enable it on the engine's host; a rootless engine needs cgroup v2 with the controller delegated",
		}
	}
	return provider.Capabilities{
		Controls: []api.Control{
			{Name: api.ControlIsolation, State: api.Enforced, Detail: isolation + " (" + e.runtime + ")"},
			limit(api.ControlCPU, e.CPUCfsQuota),
			limit(api.ControlMemory, e.MemoryLimit),
			limit(api.ControlPids, e.PidsLimit),
			{Name: api.ControlDisk, State: api.Monitored, Detail: "the guest measures the workspace, home and temporary directories, and the engine the rest"},
		},
		DefaultImage: DefaultImage,
		Freeze:       e.CgroupDriver != "none",
		RootLayer:    true,
		HostMounts:   e.local,
		ReuseVolumes: true,
	}, nil
}
