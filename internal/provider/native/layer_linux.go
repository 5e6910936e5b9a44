package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/durable"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
)

// A layer has a slot for each overlay: an upper directory while its sandbox runs, a lower one after.
const (
	rootSlot   = "root"
	workSuffix = ".work"
)

// slotOf names the slot of a host directory.
func slotOf(dir string) string { return strings.ReplaceAll(dir[1:], "/", "-") }

// Commit implements provider.Committer. It replaces a layer of the same name.
func (p *Provider) Commit(ctx context.Context, sandbox, layer string, labels provider.Labels) error {
	target, err := p.path(provider.KindLayer, layer)
	if err != nil {
		return err
	}
	status, err := p.Inspect(ctx, sandbox)
	if err != nil {
		return err
	}
	dir, err := p.find(provider.KindSandbox, sandbox, layerDir)
	if err != nil || status.State != provider.Stopped {
		return fault.New(fault.Conflict, "the sandbox %s is running, or has no root changes to commit", sandbox)
	}
	changes := filepath.Join(dir, layerDir)
	if err = errors.Join(p.removeWorkDirs(changes), writeLabels(changes, labels)); err == nil {
		err = syncLayer(changes)
	}
	if err == nil {
		err = errors.Join(p.trash.Put(target), os.Rename(changes, target), durable.Sync(filepath.Dir(target)))
	}
	if err != nil {
		return fmt.Errorf("commit sandbox %s: %w", sandbox, err)
	}
	return nil
}

// RemoveLayer implements provider.Committer.
func (p *Provider) RemoveLayer(_ context.Context, layer string) error {
	return p.discard(provider.KindLayer, layer)
}

// removeWorkDirs also removes the mark by which a volatile overlay refuses a second mount.
func (p *Provider) removeWorkDirs(layer string) error {
	entries, err := os.ReadDir(layer)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), workSuffix) {
			err = errors.Join(err, p.trash.Put(filepath.Join(layer, entry.Name())))
		}
	}
	return err
}

// syncLayer flushes a small layer entry by entry, which spares it the wait for
// all else that is dirty on the filesystem.
func syncLayer(layer string) error {
	const small = 32
	var paths []string
	err := filepath.WalkDir(layer, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			paths = append(paths, path)
		}
		if len(paths) > small {
			return fs.SkipAll
		}
		return err
	})
	if err == nil && len(paths) <= small && durable.Sync(paths...) == nil {
		return nil
	}
	dir, err := os.Open(layer)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
