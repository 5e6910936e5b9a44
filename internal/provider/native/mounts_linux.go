package native

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/provider/native/baselayer"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

const (
	defaultWorkdir = "/workspace"
	homePath       = "/home/user"
)

var (
	// Each start gets new ones, by these names in its run directory.
	scratchPaths = map[string]string{"/tmp": "tmp", "/var/tmp": "var-tmp"}
)

// hostMount is an entry of Spec.Mounts.
type hostMount struct {
	source, target string
	owner          owner
}

func (l *launch) checkPaths() error {
	l.spec.Workdir = filepath.Clean(l.spec.Workdir)
	if l.spec.Image.Host && !baselayer.CanBeWorkdir(l.spec.Workdir) {
		return fault.New(fault.Invalid, "%s cannot be the workspace, since the host image shows the machine's own files there", l.spec.Workdir).
			Fix("leave out --workdir, or choose an image that has that directory")
	}
	mounts, err := rootfs.CheckPaths(l.spec, l.private)
	for _, mount := range mounts {
		stat := mount.Info.Sys().(*syscall.Stat_t)
		l.mounts = append(l.mounts, hostMount{mount.Source, mount.Target, owner{uid: int(stat.Uid), gid: int(stat.Gid)}})
	}
	return err
}

func (l *launch) tree(path string, readOnly bool) int {
	l.boot.Trees = append(l.boot.Trees, boot.Tree{Path: path, ReadOnly: readOnly})
	return len(l.boot.Trees) - 1
}

func (l *launch) lower(path string) boot.Place { return boot.Place{Tree: l.tree(path, true)} }

func (l *launch) bind(path, target string, readOnly bool) int {
	tree := l.tree(path, readOnly)
	l.boot.Binds = append(l.boot.Binds, boot.Bind{Tree: tree, Target: target})
	return tree
}

// planMounts makes the directories of this run and describes the sandbox's filesystem.
func (l *launch) planMounts() error {
	if err := errors.Join(l.planRoot(), l.planVolume()); err != nil {
		return err
	}
	for target, name := range scratchPaths {
		if err := l.makeDir(l.runPath(name), 0o1777, 0); err != nil {
			return err
		}
		l.bind(l.runPath(name), target, false)
	}
	for _, mount := range l.mounts {
		l.remaps[l.bind(mount.source, mount.target, true)] = mount.owner
	}
	if l.spec.Root && !l.spec.Commit && (l.fullRoot() || !l.spec.Image.Host || hasLocalDir()) {
		l.bind(l.guest.path, wire.SudoPath, true)
	}
	for name, dir := range l.group.Layout() {
		l.boot.Cgroups = append(l.boot.Cgroups, boot.Bind{Tree: l.tree(dir, true), Target: name})
	}
	if len(l.boot.Trees) > boot.MaxTrees {
		return fault.New(fault.TooLarge, "the image's layers and the mounts are more than %d together", boot.MaxTrees).Fix("flatten the image")
	}
	return nil
}

func (l *launch) planVolume() error {
	l.bind(filepath.Join(l.volume, homeDir), homePath, false)
	workspace := filepath.Join(l.volume, workspaceDir)
	if l.seeding = l.spec.Seed && needsSeed(l.volume); l.seeding {
		workspace = filepath.Join(l.volume, seedDir)
		if err := errors.Join(l.trash.Put(workspace), l.makeDir(workspace, 0o755, userID)); err != nil {
			return err
		}
	}
	l.boot.Binds = append(l.boot.Binds, boot.Bind{Tree: l.tree(workspace, false), Target: l.spec.Workdir, Seed: l.seeding})
	return nil
}

func (l *launch) planRoot() error {
	changes := l.runPath(layerDir)
	if l.spec.Root || l.spec.Commit {
		changes = filepath.Join(l.dir, layerDir)
	}
	if err := l.makeDir(changes, 0o755, 0); err != nil {
		return err
	}
	if !l.fresh {
		if err := l.removeWorkDirs(changes); err != nil {
			return err
		}
	}
	l.boot.Layer = l.tree(changes, false)

	lower := []boot.Place{l.lower(l.base)}
	for _, layer := range l.image {
		lower = append(lower, l.lower(layer))
	}
	if l.spec.Image.Host && l.fullRoot() {
		tools := baselayer.New(l.runPath("tools"), l.ids.shift)
		if tools.AddPackageTools(); tools.Err() != nil {
			return tools.Err()
		}
		lower = slices.Insert(lower, 0, l.lower(l.runPath("tools")))
	}
	if err := l.overlay("/", rootSlot, true, lower); err != nil || !l.spec.Image.Host {
		return err
	}
	return l.planSystemDirs()
}

// overlay stacks the run's changes, if writable, and the committed layer over lower.
func (l *launch) overlay(target, slot string, writable bool, lower []boot.Place) (err error) {
	overlay := boot.Overlay{Target: target, Lower: lower}
	if l.committed(slot) {
		overlay.Lower = slices.Insert(lower, 0, l.lower(filepath.Join(l.layer, slot)))
	}
	if writable {
		// Commit does its own syncing.
		overlay.Upper, overlay.Work, overlay.Volatile = slot, slot+workSuffix, l.spec.Commit || !l.spec.Root
		changes := l.boot.Trees[l.boot.Layer].Path
		err = errors.Join(l.makeDir(filepath.Join(changes, overlay.Upper), 0o755, 0), l.makeDir(filepath.Join(changes, overlay.Work), 0o755, 0))
	}
	l.boot.Overlays = append(l.boot.Overlays, overlay)
	return err
}

func (l *launch) committed(slot string) bool {
	if l.layer == "" {
		return false
	}
	_, err := os.Lstat(filepath.Join(l.layer, slot))
	return err == nil
}

// planSystemDirs shows the host's /usr and its like. The user could not write
// to them anyway, so they need an overlay only for root, or for what root left.
func (l *launch) planSystemDirs() error {
	l.boot.Masks = slices.Clone(baselayer.HostMasks)
	dirs := baselayer.SystemDirs()
	if _, err := os.Stat(baselayer.PackageDatabase); err == nil && (l.fullRoot() || l.committed(slotOf(baselayer.PackageDatabase))) {
		dirs = append(dirs, baselayer.PackageDatabase)
	}
	for _, dir := range dirs {
		for _, private := range l.private {
			if rootfs.Within(private, dir) {
				l.boot.Masks = append(l.boot.Masks, private)
			}
		}
		slot := slotOf(dir)
		if !l.fullRoot() && !l.committed(slot) {
			l.bind(dir, dir, true)
			continue
		}
		lower := []boot.Place{l.lower(dir)}
		if l.fullRoot() {
			l.remaps[lower[0].Tree] = owner{everyone: true}
			mask := baselayer.New(l.runPath("mask-"+slot), l.ids.shift)
			if mask.HidePrivate(dir, l.boot.Masks); mask.Err() != nil {
				return mask.Err()
			}
			lower = slices.Insert(lower, 0, l.lower(l.runPath("mask-"+slot)))
		}
		if err := l.overlayHostDir(dir, l.fullRoot(), lower); err != nil {
			return err
		}
	}
	if l.spec.Root && !l.fullRoot() && hasLocalDir() {
		return l.overlayHostDir(baselayer.LocalDir, true, []boot.Place{l.lower(l.base + baselayer.LocalDir), l.lower(baselayer.LocalDir)})
	}
	return nil
}

// fullRoot reports whether root may change the host's system files. It then passes for their
// owner, so the private ones must first be found and hidden, which takes a walk of them all.
func (l *launch) fullRoot() bool { return l.spec.Root && !l.spec.LightRoot }

func hasLocalDir() bool {
	info, err := os.Lstat(baselayer.LocalDir)
	return err == nil && info.IsDir()
}

func (l *launch) overlayHostDir(dir string, writable bool, lower []boot.Place) error {
	err := l.overlay(dir, slotOf(dir), writable, lower)
	// An overlay stops at mount points.
	for _, below := range mountsBelow(dir) {
		l.bind(below, below, true)
	}
	return err
}

// openTrees opens the host's files for a guest that is not the server's user.
// The caller closes what it returns, even with an error.
func (l *launch) openTrees() (trees []int, err error) {
	if l.ids.shift == 0 {
		return nil, nil
	}
	for i, tree := range l.boot.Trees {
		fd, err := tree.Open()
		if err != nil {
			return trees, explainMount(err)
		}
		trees = append(trees, fd)
		if owner, wanted := l.remaps[i]; wanted {
			// Where a filesystem cannot be remapped, a mount still shows what is public.
			if err := l.remap(fd, owner); err != nil && owner.everyone {
				return trees, fault.New(fault.Unsupported, "root cannot write over the host's %s: %w", tree.Path, err).Fix(useAnImage)
			}
		}
	}
	return trees, nil
}

func mountsBelow(dir string) (points []string) {
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, mount := range mounts {
		if mount.Mountpoint != dir {
			points = append(points, mount.Mountpoint)
		}
	}
	return points
}
