package docker

import (
	"context"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

const (
	guestDir    = "/.airlock"
	seccompFile = "seccomp.json"
	guestPath   = guestDir + "/airlock-guest"
)

var elfMachines = map[string]elf.Machine{
	"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "riscv64": elf.EM_RISCV, "ppc64le": elf.EM_PPC64, "s390x": elf.EM_S390,
}

// guestVolume brings the guest into containers, on any engine. Unlike a copy in the
// image, it cannot be changed by a sandbox's root, and follows upgrades of the server.
type guestVolume struct {
	name string // ends in the hash of its files
	path string // on the engine's host; empty until the volume is known to be filled. Guarded by Provider.installing
}

// guestFiles returns the name and the content of the guest's volume.
func (p *Provider) guestFiles(e *engine) (string, io.Reader, error) {
	file, program, err := rootfs.OpenGuest(p.options.Guest)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	if program.Machine != elfMachines[e.architecture] {
		return "", nil, fault.New(fault.Unsupported, "%s is not built for the engine's linux/%s", p.options.Guest, e.architecture).
			Fix("set docker.guest to an airlock-guest that is")
	}
	content, err := io.ReadAll(file)
	if err != nil {
		return "", nil, err
	}
	files := &archive{}
	files.file("hosts", 0o644, []byte(rootfs.Hosts))
	files.file("resolv.conf", 0o644, []byte(rootfs.ResolvConf))
	if e.podman {
		profile, err := dockersSeccomp()
		if err != nil {
			return "", nil, err
		}
		files.file(seccompFile, 0o644, profile)
	}
	// Whoever runs a file that they cannot read is non-dumpable from the start, so a
	// workload cannot catch the relay before it shields itself. gVisor runs no such file.
	mode := int64(0o111)
	if e.ownKernel {
		mode = 0o555
	}
	files.file("program", mode, content)
	files.symlink("airlock-guest", "program") // last, so that an interrupted copy cannot be run
	return fmt.Sprintf("%sguest-%.6x", p.prefix, sha256.Sum256(files.buffer.Bytes())), files.reader(), nil
}

// installGuest returns the guest's volume, which it fills through a container of
// the given image if the engine lacks it or refill is set.
func (p *Provider) installGuest(ctx context.Context, e *engine, image string, refill bool) (guestVolume, error) {
	p.installing.Lock()
	defer p.installing.Unlock()
	if e.guest.path != "" && !refill {
		return e.guest, nil
	}
	found, err := p.client.VolumeInspect(ctx, e.guest.name, client.VolumeInspectOptions{})
	if err == nil && !refill {
		e.guest.path = found.Volume.Mountpoint
	} else if err == nil || errdefs.IsNotFound(err) {
		err = p.fillGuestVolume(ctx, e, image)
	}
	return e.guest, p.explain(err, "copy airlock-guest to the engine")
}

func (p *Provider) fillGuestVolume(ctx context.Context, e *engine, image string) error {
	name, files, err := p.guestFiles(e)
	if err != nil {
		return err
	}
	// Only the volumes of earlier builds that no container uses can go.
	earlier, _ := p.client.VolumeList(ctx, client.VolumeListOptions{Filters: p.ours()})
	for _, volume := range earlier.Items {
		if volume.Name != name && volume.Labels[labelKind] == string(kindGuest) {
			_ = p.removeEngineVolume(ctx, volume.Name)
		}
	}
	created, err := p.client.VolumeCreate(ctx, client.VolumeCreateOptions{Name: name, Labels: p.labels(kindGuest, name, provider.Labels{})})
	if err != nil {
		return err
	}
	err = p.withHelper(ctx, image, []mount.Mount{volumeMount(name, guestDir, true)}, func(id string) error {
		return p.copyIn(ctx, id, guestDir, files)
	})
	if err == nil {
		e.guest = guestVolume{name: name, path: created.Volume.Mountpoint}
	}
	return err
}
