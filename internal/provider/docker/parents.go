package docker

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// openParents lets the user walk to the workspace and the mounts through a closed
// directory of the image, such as /root. sandbox is a container that has not started yet.
func (p *Provider) openParents(ctx context.Context, sandbox, workdir string, shown []rootfs.Mount) error {
	targets := []string{workdir}
	for _, m := range shown {
		targets = append(targets, m.Target)
	}
	var parents []string
	for _, target := range targets {
		for dir := path.Dir(target); dir != "/"; dir = path.Dir(dir) {
			holdsDir := func(mount string) bool { return rootfs.Within(dir, mount) }
			if !holdsDir(api.HomeDir) && !slices.ContainsFunc(targets, holdsDir) && !slices.Contains(parents, dir) {
				parents = append(parents, dir)
			}
		}
	}
	for _, dir := range parents {
		if err := p.openDir(ctx, sandbox, dir); err != nil {
			return fmt.Errorf("open the image's %s to the user: %w", dir, err)
		}
	}
	return nil
}

// openDir gives a closed directory to the user. Its owner cannot be kept: Podman gives
// all copies to the user, and Docker with userns-remap misreports owners.
func (p *Provider) openDir(ctx context.Context, id, dir string) error {
	found, err := p.client.ContainerStatPath(ctx, id, client.ContainerStatPathOptions{Path: dir})
	if err != nil || !found.Stat.Mode.IsDir() || found.Stat.Mode&0o001 != 0 {
		return unlessMissing(err)
	}
	var entry archive
	entry.dir(path.Base(dir), int64(found.Stat.Mode.Perm()|0o111), userID)
	return p.copyIn(ctx, id, path.Dir(dir), entry.reader())
}
