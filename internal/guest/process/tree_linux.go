package process

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/procfs"
	"github.com/airlock-run/airlock/internal/guest/self"
)

// A command's processes bear a mark: a value of the soft RLIMIT_LOCKS that no
// other command has. Linux enforces no such limit, but passes it on through
// fork, exec, setsid and a cleared environment, and shows it to everyone. So a
// tree can be found with no cgroup of its own and no process to head it.
const firstMark = 1 << 30

const killPatience = 20 * time.Second

// bear sets the mark that the guest's next child inherits. If the hard limit
// forbids that, sessions and parents are left to tell trees apart.
func bear(mark uint64) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) == nil {
		limit.Cur = mark
		_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &limit)
	}
}

// scanning holds scans to one thread. They do not queue with file operations, which could delay a timeout.
var scanning sync.Mutex

func everything() []procfs.Task {
	scanning.Lock()
	defer scanning.Unlock()
	return procfs.Descendants()
}

// tree returns the processes that stem from the command.
func (p *process) tree() []procfs.Task {
	scanning.Lock()
	defer scanning.Unlock()
	members := map[int]bool{}
	return slices.DeleteFunc(procfs.Descendants(), func(task procfs.Task) bool {
		// The main process's number may be another's once it has been reaped.
		inSession := task.Session == p.info.Pid && !p.reaped.Load()
		members[task.Pid] = inSession || members[task.Parent] || procfs.LockLimit(task.Pid) == p.mark
		return !members[task.Pid]
	})
}

// exterminate kills what find returns until it returns nothing. It first stops
// them all, so that none can fork into the room that another's death makes.
func exterminate(find func() []procfs.Task) error {
	const maxStopRounds = 16
	stopped := map[int]bool{}
	tasks := find()
	for round, known := 0, -1; known < len(stopped) && len(tasks) > 0 && round < maxStopRounds; round++ {
		known = len(stopped)
		for _, task := range tasks {
			stopped[task.Pid] = true
			signalTask(task, unix.SIGSTOP)
		}
		tasks = find()
	}
	deadline := time.Now().Add(killPatience)
	// A scan can miss a process whose parent ends during it, so it takes two empty ones.
	for pause := time.Millisecond / 4; ; pause = min(2*pause, 50*time.Millisecond) {
		if len(tasks) == 0 {
			if tasks = find(); len(tasks) == 0 {
				return nil
			}
		}
		if time.Now().After(deadline) {
			return fault.New(fault.Unavailable, "%d processes outlived SIGKILL by %s", len(tasks), killPatience).Fix("stop the sandbox")
		}
		for _, task := range tasks {
			signalTask(task, unix.SIGKILL)
		}
		time.Sleep(pause)
		tasks = find()
	}
}

// signalTask also signals the first group of the task's session, which catches
// processes that fork and exit faster than a scan. No session spans two commands.
func signalTask(task procfs.Task, sig unix.Signal) {
	if own, _ := unix.Getsid(0); task.Session > 1 && task.Session != own {
		_ = unix.Kill(-task.Session, sig)
	}
	_ = unix.Kill(task.Pid, sig)
}

func busy(tasks []procfs.Task) bool {
	return slices.ContainsFunc(tasks, func(task procfs.Task) bool { return task.State == 'R' || task.State == 'D' })
}

// listening reports whether a process of the command holds a listening socket.
func (p *process) listening() (found bool) {
	tasks := p.tree()
	self.AsEachUser(func() {
		sockets := procfs.ListeningSockets()
		for _, task := range tasks {
			found = found || slices.ContainsFunc(procfs.Descriptors(task.Pid), func(link string) bool {
				target, _ := os.Readlink(link)
				return sockets[target]
			})
		}
	})
	return found
}
