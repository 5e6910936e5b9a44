package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// Create implements provider.Provider.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	if err := errors.Join(p.checkName(spec.Name), p.checkName(spec.Volume)); err != nil {
		return nil, err
	}
	e, err := p.learn(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := p.create(ctx, e, spec, false)
	if guestIsMissing(err, p.prefix) {
		conn, err = p.create(ctx, e, spec, true)
	}
	if err != nil {
		return nil, p.explain(err, "create sandbox %s", spec.Name)
	}
	return p.watchRoot(conn, spec), nil
}

// guestIsMissing recognises a guest's volume that was pruned, or never filled to the end.
func guestIsMissing(err error, prefix string) bool {
	return err != nil && (strings.Contains(err.Error(), guestPath) || strings.Contains(err.Error(), prefix+"guest-"))
}

func (p *Provider) create(ctx context.Context, e *engine, spec provider.Spec, refillGuest bool) (_ *conn, err error) {
	spec.Workdir = path.Clean(spec.Workdir)
	shown, err := rootfs.CheckPaths(spec, p.options.Private)
	if err == nil && e.podman {
		err = checkPodmanPaths(spec.Workdir, shown)
	}
	switch {
	case err != nil:
		return nil, err
	case len(shown) > 0 && !e.local:
		return nil, fault.New(fault.Unsupported, "the engine at %s does not see the server's files", p.host).Fix("leave out --mount")
	case spec.Root && e.noRoot() != "":
		return nil, fault.New(fault.Unsupported, "%s", e.noRoot())
	}
	v := p.volume(spec.Volume)
	if err := p.checkVolume(ctx, v); err != nil {
		return nil, err
	}
	image, err := p.imageOf(ctx, spec)
	if err != nil {
		return nil, err
	}
	guest, err := p.installGuest(ctx, e, image, refillGuest)
	if err != nil {
		return nil, err
	}

	defer func() {
		if err != nil {
			ctx, cancel := uninterrupted(ctx)
			defer cancel()
			_ = p.Remove(ctx, spec.Name) // what this misses is listed, and so swept
		}
	}()
	id, err := p.createContainer(ctx, spec, p.describe(e, spec, image, guest, shown))
	if err != nil {
		return nil, err
	}
	if spec.Seed {
		if rootfs.Within(spec.Workdir, api.WorkspaceDir) {
			image = spec.Image.ID // the base has that directory emptied
		}
		if err := p.seed(ctx, v, image, id, spec.Workdir); err != nil {
			return nil, fmt.Errorf("copy the image's %s: %w", spec.Workdir, err)
		}
	}
	if err := p.openParents(ctx, id, spec.Workdir, shown); err != nil {
		return nil, err
	}
	return p.start(ctx, id)
}

func (p *Provider) imageOf(ctx context.Context, spec provider.Spec) (string, error) {
	if spec.Layer == "" {
		return p.base(ctx, spec.Image.ID, func(string) {})
	}
	_, err := p.client.ImageInspect(ctx, p.layerTag(spec.Layer))
	if errdefs.IsNotFound(err) {
		return "", fault.New(fault.NotFound, "what setup installed, image %s, was removed from the engine", p.layerTag(spec.Layer)).
			Fix("take its changes with 'airlock apply', and create a new session")
	}
	return p.layerTag(spec.Layer), err
}

// createContainer replaces any container of the same name, such as one that a crashed server had asked for.
func (p *Provider) createContainer(ctx context.Context, spec provider.Spec, options client.ContainerCreateOptions) (string, error) {
	const attempts = 3
	if err := ctx.Err(); err != nil {
		return "", err
	}
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	for attempt := 1; ; attempt++ {
		// Scratch volumes outlive a container that was removed from outside.
		if spec.Commit || attempt > 1 {
			if err := p.Remove(ctx, spec.Name); err != nil {
				return "", err
			}
		}
		created, err := p.client.ContainerCreate(ctx, options)
		taken := errdefs.IsConflict(err) || err != nil && strings.Contains(err.Error(), "already in use") // as Podman puts it
		if !taken || attempt == attempts {
			return created.ID, err
		}
	}
}

// start runs a stopped container, and returns its standard input and output.
func (p *Provider) start(ctx context.Context, id string) (*conn, error) {
	attached, err := p.client.ContainerAttach(ctx, id, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, err
	}
	starting, cancel := uninterrupted(ctx)
	defer cancel()
	if _, err := p.client.ContainerStart(starting, id, client.ContainerStartOptions{}); err != nil {
		attached.Close()
		return nil, err
	}
	return newConn(attached.HijackedResponse), nil
}

// Connect implements provider.Provider.
func (p *Provider) Connect(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	found, err := p.inspect(ctx, spec.Name)
	if err != nil {
		return nil, err
	}
	e, err := p.learn(ctx)
	if err != nil {
		return nil, err
	}
	open := p.relay
	switch state := runState(found.State.Status); {
	case state == provider.Frozen:
		err = p.Thaw(ctx, spec.Name)
	case state == provider.Stopped && e.podman: // its late cleanup of the last run would cut an attachment made before the start
		_, err = p.client.ContainerStart(ctx, found.ID, client.ContainerStartOptions{})
	case state == provider.Stopped:
		open = p.start
	}
	var opened *conn
	if err == nil {
		opened, err = open(ctx, found.ID)
	}
	if err != nil {
		return nil, p.explain(err, "connect to sandbox %s", spec.Name)
	}
	return p.watchRoot(opened, spec), nil
}

// relay reaches a guest whose standard input ended with an earlier connection.
// The guest has held its address since before any command ran.
func (p *Provider) relay(ctx context.Context, id string) (*conn, error) {
	exec, err := p.client.ExecCreate(ctx, id, client.ExecCreateOptions{
		Cmd: []string{guestPath, "relay", guestAddress}, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return nil, err
	}
	attached, err := p.client.ExecAttach(ctx, exec.ID, client.ExecAttachOptions{})
	if err != nil {
		return nil, err
	}
	return newConn(attached.HijackedResponse), nil
}

func (p *Provider) inspect(ctx context.Context, name string) (container.InspectResponse, error) {
	if err := p.checkName(name); err != nil {
		return container.InspectResponse{}, err
	}
	found, err := p.client.ContainerInspect(ctx, name, client.ContainerInspectOptions{})
	if errdefs.IsNotFound(err) {
		err = fault.New(fault.NotFound, "container %s was removed from the engine", name)
	}
	return found.Container, p.explain(err, "inspect sandbox %s", name)
}

func runState(state container.ContainerState) provider.RunState {
	switch state {
	case container.StateRunning:
		return provider.Running
	case container.StatePaused:
		return provider.Frozen
	}
	return provider.Stopped
}

// Inspect implements provider.Provider.
func (p *Provider) Inspect(ctx context.Context, name string) (provider.Status, error) {
	found, err := p.inspect(ctx, name)
	if err != nil {
		return provider.Status{}, err
	}
	status := provider.Status{State: runState(found.State.Status)}
	switch {
	case status.State != provider.Stopped:
		status.Usage = p.sample(ctx, name)
	case p.whyStopped(name) != "":
		status.Reason = p.whyStopped(name)
	case found.State.Status == container.StateRemoving:
		status.Reason = "its container is being removed from the engine"
	case found.State.OOMKilled:
		status.Reason = "it ran out of memory"
	case found.State.ExitCode != 0:
		status.Reason = fmt.Sprintf("its container ended with code %d", found.State.ExitCode)
	}
	return status, nil
}

// Stop implements provider.Provider.
func (p *Provider) Stop(ctx context.Context, name string) error {
	found, err := p.inspect(ctx, name)
	if err != nil || runState(found.State.Status) == provider.Stopped {
		return err
	}
	if found.State.Paused {
		_ = p.Thaw(ctx, name) // Podman stops no paused container
	}
	// The stop signal is SIGKILL, so this is only how long the engine waits for it to work.
	_, err = p.client.ContainerStop(ctx, found.ID, client.ContainerStopOptions{Timeout: new(10)})
	return p.explain(err, "stop sandbox %s", name)
}

// Remove implements provider.Provider.
func (p *Provider) Remove(ctx context.Context, name string) error {
	if err := p.checkName(name); err != nil {
		return err
	}
	defer p.forget(name)
	err := p.removeContainer(ctx, name)
	for part := range scratchDirs {
		if err == nil {
			err = p.removeEngineVolume(ctx, partName(name, part))
		}
	}
	return p.explain(err, "remove sandbox %s", name)
}

// removeContainer also removes its anonymous volumes, but no named one.
func (p *Provider) removeContainer(ctx context.Context, name string) error {
	_, err := p.client.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) { // someone else is removing it
		ctx, cancel := context.WithTimeout(ctx, stepLimit)
		defer cancel()
		wait := p.client.ContainerWait(ctx, name, client.ContainerWaitOptions{Condition: container.WaitConditionRemoved})
		select {
		case result := <-wait.Result:
			if result.Error == nil {
				return nil
			}
		case err = <-wait.Error:
		}
	}
	return unlessMissing(err)
}

// Freeze implements provider.Freezer.
func (p *Provider) Freeze(ctx context.Context, name string) error {
	found, err := p.inspect(ctx, name)
	if err == nil && !found.State.Paused {
		_, err = p.client.ContainerPause(ctx, found.ID, client.ContainerPauseOptions{})
	}
	return p.explain(err, "freeze sandbox %s", name)
}

// Thaw implements provider.Freezer.
func (p *Provider) Thaw(ctx context.Context, name string) error {
	found, err := p.inspect(ctx, name)
	if err == nil && found.State.Paused {
		_, err = p.client.ContainerUnpause(ctx, found.ID, client.ContainerUnpauseOptions{})
	}
	return p.explain(err, "thaw sandbox %s", name)
}
