package docker

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

const (
	userID       = 1000 // and its group's
	guestAddress = "unix:@airlock-guest"
	// guestThreads are the guest's and a relay's, which count against the pid limit.
	guestThreads = 24
)

var (
	// scratchDirs are volumes, by these parts' names, in a container that will be committed.
	scratchDirs = map[string]string{"tmp": "/tmp", "var-tmp": "/var/tmp"}
	// rootCapabilities let root install packages, and the guest run commands as the user.
	rootCapabilities = []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"}
)

// describe returns the container of a sandbox. Whatever an image or an engine
// could default to is set here outright.
func (p *Provider) describe(e *engine, spec provider.Spec, image string, guest guestVolume, shown []rootfs.Mount) client.ContainerCreateOptions {
	config := &container.Config{
		Image:       image,
		Labels:      p.labels(provider.KindSandbox, spec.Name, spec.Labels),
		Entrypoint:  []string{guestPath},
		Cmd:         []string{"serve", "--stdio", "--listen", guestAddress, "--verifier", spec.Verifier},
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		User:        fmt.Sprintf("%d:%d", userID, userID),
		Hostname:    rootfs.Hostname,
		WorkingDir:  "/",
		StopSignal:  "SIGKILL",
		// The guest's input ends with the server's connection, so it knows when it is alone.
		OpenStdin: true, StdinOnce: true,
	}
	host := &container.HostConfig{
		Runtime:     p.options.Runtime,
		NetworkMode: "none",
		IpcMode:     container.IPCModePrivate,
		CapDrop:     []string{"ALL"},
		SecurityOpt: []string{"no-new-privileges"},
		Init:        new(false),
		// Standard output is the connection to the server, which must not be logged.
		LogConfig: container.LogConfig{Type: "none"},
		Sysctls:   map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},
		Tmpfs:     map[string]string{"/run": "rw,exec,mode=1777"},
		ShmSize:   int64(spec.Limits.Memory) / 2,
		Resources: e.resources(spec.Limits),
		Mounts:    p.mounts(spec, guest, shown),
	}
	if spec.Root {
		config.User, host.CapAdd = "0:0", rootCapabilities
	}
	if e.podman {
		host.SecurityOpt = append(host.SecurityOpt, "seccomp="+path.Join(guest.path, seccompFile))
		keepUnfilled(host, spec.Workdir)
	}
	e.addNetworkFiles(config, host, guest)
	return client.ContainerCreateOptions{Name: spec.Name, Config: config, HostConfig: host}
}

// checkPodmanPaths stands guard because Podman joins a mount's fields into one string and parses
// that again: the workdir "/a,source=/" would mount the host's root.
func checkPodmanPaths(workdir string, shown []rootfs.Mount) error {
	paths := []string{workdir}
	for _, m := range shown {
		paths = append(paths, m.Source, m.Target)
	}
	for _, name := range paths {
		if strings.ContainsAny(name, ",:\"\r\n") {
			return fault.New(fault.Invalid, "Podman would read part of the path %q as options", name).Fix("use a path with no comma, colon, double quote or line break")
		}
	}
	return nil
}

// keepUnfilled asks for NoCopy at target in the one form that Podman heeds.
// Podman would otherwise refill a workspace that its user emptied.
func keepUnfilled(host *container.HostConfig, target string) {
	i := slices.IndexFunc(host.Mounts, func(m mount.Mount) bool { return m.Target == target })
	if m := host.Mounts[i]; m.VolumeOptions != nil && m.VolumeOptions.NoCopy {
		host.Mounts, host.Binds = slices.Delete(host.Mounts, i, i+1), []string{m.Source + ":" + target + ":nocopy"}
	}
}

func (e *engine) resources(limits api.Limits) (r container.Resources) {
	if e.CPUCfsQuota {
		r.NanoCPUs = int64(min(limits.CPUs, float64(e.NCPU)) * 1e9) // the engine refuses more than it has
	}
	if e.MemoryLimit {
		r.Memory = int64(limits.Memory)
	}
	if e.SwapLimit {
		r.MemorySwap = r.Memory
	}
	if e.PidsLimit && limits.Pids > 0 {
		r.PidsLimit = new(int64(limits.Pids + guestThreads))
	}
	return r
}

func (p *Provider) mounts(spec provider.Spec, guest guestVolume, shown []rootfs.Mount) []mount.Mount {
	v := p.volume(spec.Volume)
	program := volumeMount(guest.name, guestDir, true)
	program.ReadOnly = true
	mounts := []mount.Mount{program, v.mount(workspacePart, spec.Workdir), v.mount(homePart, api.HomeDir)}
	if spec.Commit {
		for part, dir := range scratchDirs {
			scratch := volumeMount(partName(spec.Name, part), dir, false)
			scratch.VolumeOptions.Labels = p.labels(provider.KindSandbox, spec.Name, spec.Labels)
			mounts = append(mounts, scratch)
		}
	}
	for _, m := range shown {
		// The engine would leave the mounts below it writable.
		mounts = append(mounts, mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: true, BindOptions: &mount.BindOptions{NonRecursive: true}})
	}
	return mounts
}
