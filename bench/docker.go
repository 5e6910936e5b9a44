//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	engine "github.com/moby/moby/client"

	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
)

const peerImage = "bench-busybox"

// docker is a private engine, with a busybox image.
type docker struct {
	*rig
	*dockertest.Engine
}

// docker starts the engine at its first use. It returns nil if there can be none.
func (r *rig) docker() *docker {
	if r.engine == nil && installed("dockerd", "docker", "busybox", "tar") && os.Geteuid() == 0 {
		d := &docker{rig: r, Engine: must(dockertest.Start(filepath.Join(r.dir, "docker")))}
		r.shared.add(func() { check(d.Stop()) })
		load := d.command("import", "-", peerImage)
		load.Stdin = bytes.NewReader(must(exec.Command("tar", "-C", r.busyboxRoot(), "-c", ".").Output()))
		output(load)
		r.engine = d
	}
	return r.engine
}

// withDocker returns the sample that prepare makes, or nil if there is no engine.
func (r *rig) withDocker(prepare func(*docker) func() time.Duration) func() time.Duration {
	if d := r.docker(); d != nil {
		return prepare(d)
	}
	return nil
}

func (d *docker) command(args ...string) *exec.Cmd {
	return exec.Command("docker", append([]string{"--host", d.Host}, args...)...)
}

// run is a hardened `docker run --rm`.
func (d *docker) run(image string, argv ...string) {
	output(d.command(append([]string{
		"run", "--rm", "--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--user=1000:1000",
		"--cpus", strconv.Itoa(peerCPUs), "--memory", strconv.Itoa(peerMemory), "--pids-limit", strconv.Itoa(peerPids), image,
	}, argv...)...))
}

// create makes and starts a hardened container, by API.
func (d *docker) create() string {
	id := must(d.Client.ContainerCreate(d.ctx, engine.ContainerCreateOptions{
		Config: &container.Config{Image: peerImage, User: "1000:1000", Cmd: []string{"sleep", "86400"}},
		HostConfig: &container.HostConfig{
			NetworkMode: "none", CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"},
			NanoCPUs: peerCPUs * 1e9, Memory: peerMemory, PidsLimit: new(int64(peerPids)),
		},
	})).ID
	d.start(id)
	return id
}

// container is create for one that lasts for the current measure.
func (d *docker) container() string {
	id := d.create()
	d.own.add(func() { d.remove(id) })
	return id
}

func (d *docker) start(id string) {
	must(d.Client.ContainerStart(d.ctx, id, engine.ContainerStartOptions{}))
}

func (d *docker) stop(id string) {
	must(d.Client.ContainerStop(d.ctx, id, engine.ContainerStopOptions{Timeout: new(0)}))
}

func (d *docker) remove(id string) {
	must(d.Client.ContainerRemove(d.ctx, id, engine.ContainerRemoveOptions{Force: true}))
}

// exec runs a command by API, to its exit code.
func (d *docker) exec(id string, stdout io.Writer, argv ...string) {
	created := must(d.Client.ExecCreate(d.ctx, id, engine.ExecCreateOptions{Cmd: argv, AttachStdout: true, AttachStderr: true}))
	attached := must(d.Client.ExecAttach(d.ctx, created.ID, engine.ExecAttachOptions{}))
	defer attached.Close()
	must(stdcopy.StdCopy(stdout, io.Discard, attached.Reader))
	if code := must(d.Client.ExecInspect(d.ctx, created.ID, engine.ExecInspectOptions{})).ExitCode; code != 0 {
		check(fmt.Errorf("docker exec %q: exit code %d", argv, code))
	}
}

// firstResult samples create, start and exec.
func (d *docker) firstResult() func() time.Duration {
	return func() time.Duration {
		var id string
		defer func() { d.remove(id) }()
		return timed(func() {
			id = d.create()
			d.exec(id, io.Discard, "true")
		})
	}
}

// furtherCommand samples exec in a running container.
func (d *docker) furtherCommand() func() time.Duration {
	id := d.container()
	return whole(func() { d.exec(id, io.Discard, "true") })
}
