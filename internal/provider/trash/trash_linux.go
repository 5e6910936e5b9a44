// Package trash deletes directories in the background, so that removing a
// sandbox costs one rename however much it wrote.
package trash

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxDepth bounds open descriptors. What lies deeper is moved up and deleted in its turn.
	maxDepth = 32
	// patience is how long Close goes on deleting. The next Open finishes the job.
	patience = 3 * time.Second
	// delay keeps deletion from competing with the request that caused it.
	delay = 200 * time.Millisecond
	// MaxBacklog is how many things may wait. Past it, Put deletes its own, so a busy server cannot outrun its bin.
	MaxBacklog = 1000
)

// Bin is a directory whose contents are being deleted.
type Bin struct {
	dir     string
	filled  chan struct{}
	backlog atomic.Int64
	closing context.Context
	close   context.CancelFunc
	abandon context.CancelFunc
	done    chan struct{}
}

// Open starts emptying dir, which must exist.
func Open(dir string) *Bin {
	ctx, abandon := context.WithCancel(context.Background())
	b := &Bin{dir: dir, filled: make(chan struct{}, 1), abandon: abandon, done: make(chan struct{})}
	b.closing, b.close = context.WithCancel(ctx)
	b.wake()
	go b.run(ctx)
	return b
}

// Put makes path disappear at once. It must be on the bin's filesystem, and no
// process may still write below it. A missing path is not an error.
func (b *Bin) Put(path string) error {
	name := b.newName()
	err := os.Rename(path, name)
	if errors.Is(err, fs.ErrPermission) && os.Chmod(path, 0o700) == nil { // moving a directory writes to it
		err = os.Rename(path, name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		if _, missing := os.Lstat(path); missing != nil {
			return nil
		}
	}
	if b.backlog.Load() < MaxBacklog {
		b.backlog.Add(1)
	} else if err == nil {
		b.remove(b.closing, unix.AT_FDCWD, name, 0)
	}
	b.wake()
	return err
}

// Close empties the bin, unless that takes long.
func (b *Bin) Close() {
	defer time.AfterFunc(patience, b.abandon).Stop()
	b.close()
	<-b.done
}

func (b *Bin) newName() string { return filepath.Join(b.dir, rand.Text()) }

func (b *Bin) wake() {
	select {
	case b.filled <- struct{}{}:
	default:
	}
}

func (b *Bin) run(ctx context.Context) {
	defer close(b.done)
	for last := false; !last; {
		select {
		case <-b.filled:
		case <-b.closing.Done():
		}
		select {
		case <-time.After(delay):
		case <-b.closing.Done():
			last = true
		}
		for progress := true; progress; {
			waiting := b.backlog.Load()
			progress = b.empty(ctx, unix.AT_FDCWD, b.dir, 0)
			b.backlog.Add(-waiting)
		}
	}
}

// empty deletes what is in a directory, and reports whether it got rid of anything.
// What resists is left for the next round.
func (b *Bin) empty(ctx context.Context, parent int, name string, depth int) (progress bool) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	for ctx.Err() == nil {
		names, _ := dir.Readdirnames(1024)
		if len(names) == 0 {
			break
		}
		for _, name := range names {
			progress = b.remove(ctx, fd, name, depth) || progress
		}
	}
	return progress
}

func (b *Bin) remove(ctx context.Context, parent int, name string, depth int) (progress bool) {
	err := unix.Unlinkat(parent, name, 0)
	if !errors.Is(err, unix.EISDIR) {
		return err == nil
	}
	if unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) == nil {
		return true
	}
	_ = unix.Fchmodat(parent, name, 0o700, 0)
	if depth == maxDepth {
		return unix.Renameat(parent, name, unix.AT_FDCWD, b.newName()) == nil
	}
	progress = b.empty(ctx, parent, name, depth+1)
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) == nil || progress
}
