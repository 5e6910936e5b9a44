// Package disk measures a sandbox's use of disk where the filesystem has no quota for it.
package disk

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/procfs"
	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/walk"
)

const (
	// BlockSize is the unit in which the kernel counts blocks, in files and in writes.
	BlockSize = 512
	// entrySize is the least that an entry counts for, since inodes run out too.
	entrySize = 256
	// Others on the filesystem can hide growth by freeing space, so a measurement
	// goes stale: after minLifetime, or so many times as long as it took.
	minLifetime   = 3 * time.Second
	lifetimeRatio = 100
)

// Reading is a measurement.
type Reading struct {
	Used  int64
	Limit api.Size // zero if nothing is monitored
}

// Over reports whether the limit is passed.
func (r Reading) Over() bool { return r.Limit > 0 && r.Used > int64(r.Limit) }

// Message names the limit.
func (r Reading) Message() string { return "out of disk space (" + r.Limit.String() + ")" }

// Err returns an error if the limit is passed.
func (r Reading) Err() error {
	if !r.Over() {
		return nil
	}
	return fault.New(fault.Exhausted, "%s", r.Message()).Fix("remove files, or use a larger --disk")
}

// Gauge walks the sandbox's directories, but only when their filesystems have
// filled by enough that the limit may have been passed.
type Gauge struct {
	extra   []*os.File
	walking sync.Mutex // taken before mu

	mu      sync.Mutex
	paths   []string
	last    Reading
	filled  int64 // the filesystems' use when last looked at
	growth  int64 // the sum of its rises, and of what Wrote counted, since the last walk began
	staleAt time.Time
}

// NewGauge returns a gauge that counts the open directories as well as those given to Configure.
func NewGauge(extra []*os.File) *Gauge { return &Gauge{extra: extra} }

// Configure sets what is measured. A limit of zero turns the gauge off.
func (g *Gauge) Configure(paths []string, limit api.Size) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if limit != g.last.Limit || !slices.Equal(paths, g.paths) {
		g.paths, g.last, g.staleAt = paths, Reading{Limit: limit}, time.Time{}
		g.filled, g.growth = g.filesystemUse(), 0
	}
}

// Last returns the latest reading.
func (g *Gauge) Last() Reading {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.last
}

// Wrote counts bytes that the sandbox has written, which others cannot hide by freeing space.
// They may show in the filesystem's use as well, which only brings a walk forward.
func (g *Gauge) Wrote(bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.growth += bytes
}

// Check costs microseconds unless the limit is in reach.
func (g *Gauge) Check() Reading { return g.read(false) }

// Refresh is Check, but also replaces a stale measurement.
func (g *Gauge) Refresh() Reading { return g.read(true) }

func (g *Gauge) read(refresh bool) Reading {
	if !g.due(refresh) {
		return g.Last()
	}
	g.walking.Lock()
	defer g.walking.Unlock()
	if !g.due(refresh) {
		return g.Last()
	}
	g.mu.Lock()
	paths, growth := g.paths, g.growth
	g.mu.Unlock()

	began := time.Now()
	used, complete := measure(paths, g.extra)

	g.mu.Lock()
	defer g.mu.Unlock()
	if !complete { // assume the worst of what could not be seen
		used = max(used, g.last.Used+growth)
	}
	g.last.Used, g.growth = used, max(g.growth-growth, 0)
	g.staleAt = time.Now().Add(max(minLifetime, lifetimeRatio*time.Since(began)))
	return g.last
}

func (g *Gauge) due(refresh bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.last.Limit == 0 {
		return false
	}
	filled := g.filesystemUse()
	g.filled, g.growth = filled, g.growth+max(filled-g.filled, 0)
	return g.last.Used+g.growth > int64(g.last.Limit) || refresh && time.Now().After(g.staleAt)
}

// filesystemUse may count a filesystem twice, which only brings a walk forward.
func (g *Gauge) filesystemUse() (used int64) {
	var stat, previous unix.Statfs_t
	add := func(err error) {
		if err == nil && (stat.Fsid != previous.Fsid || stat.Blocks != previous.Blocks) {
			used += int64(stat.Blocks-stat.Bfree)*stat.Frsize + int64(stat.Files-stat.Ffree)*entrySize
			previous = stat
		}
	}
	for _, path := range g.paths {
		add(unix.Statfs(path, &stat))
	}
	for _, dir := range g.extra {
		add(unix.Fstatfs(int(dir.Fd()), &stat))
	}
	return used
}

// tally adds up files, each once.
type tally struct {
	used int64
	seen map[[2]uint64]bool
}

func (t *tally) add(stat *unix.Stat_t) (fresh bool) {
	if stat.Nlink != 1 || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		id := [2]uint64{stat.Dev, stat.Ino}
		if t.seen[id] {
			return false
		}
		t.seen[id] = true
	}
	t.used += max(stat.Blocks*BlockSize, entrySize)
	return true
}

func measure(paths []string, extra []*os.File) (used int64, complete bool) {
	t := tally{seen: map[[2]uint64]bool{}}
	visitor := walk.Visitor{Before: func(e *walk.Entry) error {
		if !t.add(&e.Stat) {
			return fs.SkipDir
		}
		return nil
	}}
	complete = true
	for _, path := range paths {
		complete = visitor.Walk(unix.AT_FDCWD, path) == nil && complete
	}
	for _, dir := range extra {
		complete = visitor.Walk(int(dir.Fd()), ".") == nil && complete
	}
	self.AsEachUser(t.addDeleted)
	return t.used, complete
}

// addDeleted counts files that have no name but are still open.
func (t *tally) addDeleted() {
	for _, task := range procfs.Descendants() {
		for _, link := range procfs.Descriptors(task.Pid) {
			target, _ := os.Readlink(link)
			inMemory := strings.HasPrefix(target, "/memfd:") || strings.HasPrefix(target, "/dev/")
			var stat unix.Stat_t
			if strings.HasSuffix(target, " (deleted)") && !inMemory && unix.Stat(link, &stat) == nil && stat.Nlink == 0 {
				t.add(&stat)
			}
		}
	}
}
