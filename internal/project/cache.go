package project

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/airlock-run/airlock/internal/tree"
)

const (
	cacheLife = 14 * 24 * time.Hour // after its last use
	lockRetry = 2 * time.Millisecond
)

// cache is what makes a project's next snapshot quick. All of it can be made again.
type cache struct {
	dir  string
	lock *flock.Flock
}

func (p *Project) openCache(ctx context.Context) (*cache, error) {
	c := &cache{dir: filepath.Join(p.home.State, "projects", p.key())}
	isNew := !exists(c.dir)
	var err error
	if c.lock, err = lockDir(ctx, c.dir); err != nil {
		return nil, err
	}
	_ = os.Chtimes(c.dir, time.Time{}, time.Now()) // at worst it is removed early
	if isNew {
		removeUnusedCaches(filepath.Dir(c.dir))
	}
	return c, nil
}

// lockDir makes a directory and waits to have it alone. The lock lies beside it, and outlives it.
func lockDir(ctx context.Context, dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		_ = lock.Close()
		return nil, err
	}
	return lock, nil
}

// removeUnusedCaches leaves what it cannot remove for the next time.
func removeUnusedCaches(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || !info.IsDir() || time.Since(info.ModTime()) < cacheLife {
			continue
		}
		dir := filepath.Join(parent, entry.Name())
		lock := flock.New(dir + ".lock")
		if locked, _ := lock.TryLock(); locked {
			_ = os.RemoveAll(dir)
			_ = lock.Close()
		}
	}
}

func (c *cache) mirrorDir(prefix string) string {
	return filepath.Join(c.dir, "git-"+digest([]byte(prefix))[:16])
}

// loadUpload returns the last tree that was uploaded, or none if the record is missing or damaged.
func (c *cache) loadUpload() Uploaded {
	record, _ := os.ReadFile(filepath.Join(c.dir, "upload"))
	id, encoded, _ := bytes.Cut(record, []byte{'\n'})
	files, err := tree.AppendDecoded(nil, encoded)
	if err != nil {
		return Uploaded{}
	}
	return Uploaded{ID: string(id), Files: files}
}

// saveUpload may fail unnoticed: the next snapshot then reads more.
func (c *cache) saveUpload(upload Uploaded) {
	path := filepath.Join(c.dir, "upload")
	_ = os.Remove(path) // ext4 flushes a file that is truncated or renamed over
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_, _ = fmt.Fprintln(file, upload.ID)
		_, _ = file.Write(upload.Files.Encode(tree.Hashes | tree.Times | tree.Stamps))
		_ = file.Close()
	}
}
