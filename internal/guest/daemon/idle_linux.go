package daemon

import (
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

const (
	idleAfter = time.Second
	// worthFreeing is somewhat more than a first collection costs in memory of its own.
	worthFreeing = 1 << 20
)

// janitor returns memory to the sandbox once the guest has been quiet for a while.
type janitor struct {
	trim  func()
	timer *time.Timer

	mu        sync.Mutex
	allocated uint64 // in all, at the last sweep
}

func newJanitor() *janitor {
	j := &janitor{}
	j.timer = time.AfterFunc(idleAfter, j.sweep)
	j.timer.Stop()
	return j
}

func (j *janitor) postpone() { j.timer.Reset(idleAfter) }

func (j *janitor) sweep() {
	j.mu.Lock()
	defer j.mu.Unlock()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	if stats.TotalAlloc-j.allocated > worthFreeing {
		j.allocated = stats.TotalAlloc
		j.trim()
		runtime.GC() // pools take two collections to empty
		debug.FreeOSMemory()
	}
}
