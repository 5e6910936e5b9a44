package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/durable"
	"github.com/airlock-run/airlock/internal/provider"
)

// The entries of a volume.
const (
	workspaceDir = "workspace"
	homeDir      = "home"
	// seedDir takes a copy of the image's workdir, and then replaces the empty workspace.
	seedDir = "seed"
	// seededFile keeps a workspace that its user emptied from being seeded again.
	seededFile = "seeded"
)

// CreateVolume implements provider.Provider. A volume that exists keeps its files.
// It reaches the disk while its first sandbox starts, which waits for that.
func (p *Provider) CreateVolume(_ context.Context, spec provider.VolumeSpec) error {
	dir, err := p.makeVolume(spec)
	if err != nil {
		return fmt.Errorf("create volume %s: %w", spec.Name, err)
	}
	synced := sync.OnceValue(func() error {
		return durable.Sync(filepath.Join(dir, workspaceDir), filepath.Join(dir, homeDir), dir, filepath.Dir(dir))
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.syncing[spec.Name] = synced
	p.watchers.Go(func() { _ = synced() })
	return nil
}

// awaitVolume returns once a new volume is on the disk.
func (p *Provider) awaitVolume(name string) error {
	p.mu.Lock()
	synced := p.syncing[name]
	delete(p.syncing, name)
	p.mu.Unlock()
	if synced == nil {
		return nil
	}
	if err := synced(); err != nil {
		return fmt.Errorf("create volume %s: %w", name, err)
	}
	return nil
}

func (p *Provider) makeVolume(spec provider.VolumeSpec) (dir string, err error) {
	if dir, err = p.path(provider.KindVolume, spec.Name); err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return dir, err
	}
	return dir, errors.Join(
		p.makeDir(filepath.Join(dir, workspaceDir), 0o755, userID),
		p.makeDir(filepath.Join(dir, homeDir), 0o755, userID),
		writeLabels(dir, spec.Labels),
	)
}

// RemoveVolume implements provider.Provider.
func (p *Provider) RemoveVolume(_ context.Context, name string) error {
	_ = p.awaitVolume(name)
	return p.discard(provider.KindVolume, name)
}

// needsSeed reports whether a volume's workspace has never held anything.
func needsSeed(volume string) bool {
	if _, err := os.Lstat(filepath.Join(volume, seededFile)); err == nil {
		return false
	}
	workspace, err := os.Open(filepath.Join(volume, workspaceDir))
	if err != nil {
		return false
	}
	defer workspace.Close()
	names, _ := workspace.Readdirnames(1)
	return len(names) == 0
}

// adoptSeed makes a complete copy the workspace. The sandbox's mount follows the rename.
func adoptSeed(volume string) error {
	if err := unix.Rename(filepath.Join(volume, seedDir), filepath.Join(volume, workspaceDir)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(volume, seededFile), nil, 0o600)
}
