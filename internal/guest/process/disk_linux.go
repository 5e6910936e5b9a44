package process

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/disk"
	"github.com/airlock-run/airlock/internal/guest/procfs"
	"github.com/airlock-run/airlock/internal/guest/self"
)

const (
	diskPoll = 200 * time.Millisecond
	// writerWatch is how long processes are watched to see which of them write.
	writerWatch = 50 * time.Millisecond
	// unexplainedGrowth is how far use may grow past the limit, with no writer
	// to be seen, before the whole workload is killed.
	unexplainedGrowth = 16 << 20
	// crampedFileSize is the largest file that a command may write once commands
	// too short to be caught have kept adding to a full disk.
	crampedFileSize = 64 << 10
)

// watchDisk polls while the workload has a process, and once after.
func (t *Table) watchDisk() {
	for range t.started {
		guard := diskGuard{table: t, previous: t.disk.Last()}
		for pause, alive := diskPoll, true; alive; {
			time.Sleep(pause)
			alive = !t.Empty()
			began := time.Now()
			guard.enforce(t.disk.Refresh())
			pause = max(diskPoll, 2*time.Since(began))
		}
		t.activity()
	}
}

// diskGuard stops what makes a full disk fuller, and leaves the rest, such as rm, alone.
type diskGuard struct {
	table       *Table
	previous    disk.Reading
	written     map[int]int64 // by pid, at the previous reading; nil below the limit
	unexplained int64
}

func (g *diskGuard) enforce(now disk.Reading) {
	growth := now.Used - g.previous.Used
	if g.previous = now; !now.Over() {
		g.written, g.unexplained = nil, 0
		return
	}
	before := g.written
	if before == nil {
		before = writtenByPid()
		time.Sleep(writerWatch)
		g.previous = g.table.disk.Check()
		growth = g.previous.Used - now.Used
	}
	if g.written = writtenByPid(); growth <= 0 {
		return
	}
	verdict := killed(api.DiskLimit, now.Message())
	if !g.stopWriters(before, verdict) {
		if g.unexplained += growth; g.unexplained <= unexplainedGrowth {
			return
		}
		_ = g.table.killAll(verdict)
	}
	g.previous, g.written, g.unexplained = g.table.disk.Check(), nil, 0
}

// stopWriters ends the commands of the processes that wrote the most since before.
func (g *diskGuard) stopWriters(before map[int]int64, verdict api.Exit) (stopped bool) {
	var most int64
	for pid, written := range g.written {
		most = max(most, written-before[pid])
	}
	writers := map[uint64]bool{}
	for pid, written := range g.written {
		if written-before[pid] > most/4 {
			writers[procfs.LockLimit(pid)] = true
		}
	}
	for mark := range writers {
		// The table may have forgotten the command that left a daemon.
		owner := &process{mark: mark, info: api.Process{Pid: -1}}
		for _, p := range g.table.snapshot() {
			if p.mark == mark {
				owner = p
			}
		}
		stopped = owner.end(verdict) == nil || stopped
	}
	return stopped
}

func writtenByPid() map[int]int64 {
	written := map[int]int64{}
	tasks := everything()
	self.AsEachUser(func() {
		for _, task := range tasks {
			written[task.Pid] = max(written[task.Pid], procfs.Written(task.Pid))
		}
	})
	return written
}

// blameDisk names the limit if a command ended with the disk full, and fuller
// than it found it. A short command ends before the poll can stop it.
func (t *Table) blameDisk(exit api.Exit, before disk.Reading) api.Exit {
	now := t.disk.Check()
	switch {
	case !now.Over():
		t.cramped.Store(false)
	case now.Used > before.Used || exit.Signal == int(unix.SIGXFSZ):
		t.cramped.Store(before.Over())
		exit.Reason, exit.Message = api.DiskLimit, now.Message()
	}
	return exit
}

func cramp(pid int) {
	_ = unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: crampedFileSize, Max: crampedFileSize}, nil)
}
