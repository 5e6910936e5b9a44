package docker

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/durable"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
)

// A volume has these parts, each a directory of the server's or a volume of the engine's.
const (
	workspacePart = "workspace"
	homePart      = "home"
	// seededPart stays empty. It keeps a workspace that its user emptied from being seeded again.
	seededPart = "seeded"
)

// volume is a provider's volume. It stays of the sort that it was made as, whatever the settings become.
type volume struct {
	name string
	dir  string // of a bind mount; else empty
}

func (p *Provider) bindDir(name string) string { return filepath.Join(p.options.Dir, "volumes", name) }

func (p *Provider) volume(name string) volume {
	if dir := p.bindDir(name); exists(dir) {
		return volume{name, dir}
	}
	return volume{name: name}
}

func partName(resource, part string) string { return resource + "." + part }

func volumeMount(name, target string, noCopy bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: name, Target: target, VolumeOptions: &mount.VolumeOptions{NoCopy: noCopy}}
}

func (v volume) mount(part, target string) mount.Mount {
	if v.dir != "" {
		return mount.Mount{Type: mount.TypeBind, Source: filepath.Join(v.dir, part), Target: target}
	}
	// The engine's copy gives our two empty directories their owner. Any other is seeded by us.
	return volumeMount(partName(v.name, part), target, target != api.WorkspaceDir && target != api.HomeDir)
}

// binds reports whether new volumes are bind mounts. Only root can give a directory
// to the sandbox's user and delete what that user wrote, and SELinux would want it labelled.
func (p *Provider) binds(e *engine) bool {
	return e.local && os.Geteuid() == 0 && !e.remapped && e.security("selinux") == "" && !p.options.Volumes
}

func (p *Provider) hasPart(ctx context.Context, v volume, part string) (bool, error) {
	if v.dir != "" {
		return exists(filepath.Join(v.dir, part)), nil
	}
	_, err := p.client.VolumeInspect(ctx, partName(v.name, part), client.VolumeInspectOptions{})
	return err == nil, unlessMissing(err)
}

func (p *Provider) addPart(ctx context.Context, v volume, part string, labels provider.Labels) error {
	if v.dir == "" {
		_, err := p.client.VolumeCreate(ctx, client.VolumeCreateOptions{Name: partName(v.name, part), Labels: p.labels(provider.KindVolume, v.name, labels)})
		return err
	}
	dir := filepath.Join(v.dir, part)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(os.Chmod(dir, 0o755), os.Chown(dir, userID, userID))
}

// CreateVolume implements provider.Provider. A volume that exists keeps its files.
func (p *Provider) CreateVolume(ctx context.Context, spec provider.VolumeSpec) error {
	if err := p.checkName(spec.Name); err != nil {
		return err
	}
	e, err := p.learn(ctx)
	if err != nil {
		return err
	}
	v := p.volume(spec.Name)
	if made, err := p.hasPart(ctx, v, workspacePart); made || err != nil {
		return p.explain(err, "create volume %s", spec.Name)
	}
	if p.binds(e) {
		v.dir = p.bindDir(spec.Name)
	}
	err = p.addPart(ctx, v, homePart, spec.Labels)
	if err == nil {
		err = p.addPart(ctx, v, workspacePart, spec.Labels)
	}
	if err == nil && v.dir != "" {
		err = durable.Sync(v.dir, filepath.Dir(v.dir))
	}
	return p.explain(err, "create volume %s", spec.Name)
}

// checkVolume stands guard because the engine would make a missing volume anew, empty.
func (p *Provider) checkVolume(ctx context.Context, v volume) error {
	for _, part := range []string{workspacePart, homePart} {
		if found, err := p.hasPart(ctx, v, part); err != nil {
			return err
		} else if !found {
			return fault.New(fault.NotFound, "the %s of volume %s is gone", part, v.name).Fix("remove the session, or restore the volume from a backup")
		}
	}
	return nil
}

// RemoveVolume implements provider.Provider.
func (p *Provider) RemoveVolume(ctx context.Context, name string) error {
	if err := p.checkName(name); err != nil {
		return err
	}
	if v := p.volume(name); v.dir != "" {
		return p.trash.Put(v.dir)
	}
	for _, part := range []string{workspacePart, homePart, seededPart} {
		if err := p.removeEngineVolume(ctx, partName(name, part)); err != nil {
			return p.explain(err, "remove volume %s", name)
		}
	}
	return nil
}

func (p *Provider) removeEngineVolume(ctx context.Context, name string) error {
	_, err := p.client.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
	return unlessMissing(err)
}

func (p *Provider) listBinds() (resources []provider.Resource, _ error) {
	entries, err := os.ReadDir(p.bindDir(""))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), p.prefix) {
			resources = append(resources, provider.Resource{Kind: provider.KindVolume, Name: entry.Name(), Labels: provider.Labels{Created: info.ModTime()}})
		}
	}
	return resources, err
}

// seed fills a workspace that has never held anything with the image's own workdir,
// owned by the sandbox's user. sandbox is a container that has not started yet.
func (p *Provider) seed(ctx context.Context, v volume, image, sandbox, workdir string) error {
	if seeded, err := p.hasPart(ctx, v, seededPart); seeded || err != nil {
		return err
	}
	err := p.withHelper(ctx, image, nil, func(helper string) error {
		if found, err := p.client.ContainerStatPath(ctx, helper, client.ContainerStatPathOptions{Path: workdir}); err == nil && !found.Stat.Mode.IsDir() {
			return fault.New(fault.Invalid, "it is a link or a file").Fix("give --workdir the path of a directory itself")
		}
		if empty, err := p.isEmpty(ctx, sandbox, workdir); !empty {
			return err
		}
		// Docker sets a mount's owner only from above it, and Podman writes to a mount only from inside.
		var top archive
		top.dir(path.Base(workdir), 0o755, userID)
		if err := p.copyIn(ctx, sandbox, path.Dir(workdir), top.reader()); err != nil {
			return err
		}
		return stream(
			func(w io.Writer) error { return p.writeSeed(ctx, w, helper, workdir) },
			func(r io.Reader) error { return p.copyIn(ctx, sandbox, workdir, r) })
	})
	if err != nil {
		return err
	}
	return p.addPart(ctx, v, seededPart, provider.Labels{})
}

func (p *Provider) isEmpty(ctx context.Context, id, dir string) (bool, error) {
	copied, err := p.client.CopyFromContainer(ctx, id, client.CopyFromContainerOptions{SourcePath: dir})
	if err != nil {
		return false, err
	}
	defer copied.Content.Close()
	entries := tar.NewReader(copied.Content)
	if _, err := entries.Next(); err != nil { // dir itself
		return false, err
	}
	if _, err = entries.Next(); errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// writeSeed writes what is in the helper's workdir, named from there.
func (p *Provider) writeSeed(ctx context.Context, w io.Writer, helper, workdir string) error {
	to := tar.NewWriter(w)
	copied, err := p.client.CopyFromContainer(ctx, helper, client.CopyFromContainerOptions{SourcePath: workdir})
	if errdefs.IsNotFound(err) {
		return to.Close()
	} else if err != nil {
		return err
	}
	defer copied.Content.Close()
	for from := tar.NewReader(copied.Content); ; {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return to.Close()
		} else if err != nil {
			return err
		}
		_, name, _ := strings.Cut(header.Name, "/")
		if name == "" || header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock {
			continue
		}
		if header.Typeflag == tar.TypeLink {
			_, header.Linkname, _ = strings.Cut(header.Linkname, "/")
		}
		err = to.WriteHeader(&tar.Header{
			Typeflag: header.Typeflag, Name: name, Linkname: header.Linkname, Size: header.Size,
			Mode: header.Mode & 0o777, ModTime: header.ModTime, Uid: userID, Gid: userID,
		})
		if err == nil {
			_, err = io.Copy(to, from)
		}
		if err != nil {
			return err
		}
	}
}
