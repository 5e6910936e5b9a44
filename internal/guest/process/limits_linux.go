package process

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/procfs"
)

// counter is an event count of the sandbox's cgroup. It stays at zero where there is none.
type counter struct {
	fd  int
	key string
}

func openCounter(key string, paths ...string) counter {
	for _, path := range paths {
		if fd, err := unix.Open("/sys/fs/cgroup/"+path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			return counter{fd, key}
		}
	}
	return counter{fd: -1}
}

func (c counter) read() int64 {
	var buf [256]byte
	n, _ := unix.Pread(c.fd, buf[:], 0)
	return procfs.Number(buf[:max(n, 0)], c.key)
}

// limitCounters count how often the kernel has enforced each limit.
type limitCounters struct{ oomKills, refusedForks counter }

type limitHits struct{ oomKills, refusedForks int64 }

func openLimitCounters() limitCounters {
	return limitCounters{
		oomKills:     openCounter("oom_kill ", "memory.events", "memory/memory.oom_control"),
		refusedForks: openCounter("max ", "pids.events", "pids/pids.events"),
	}
}

func (c limitCounters) read() limitHits { return limitHits{c.oomKills.read(), c.refusedForks.read()} }

// blame names the limit that was hit while a command ran. The counts are the
// whole sandbox's, so a command whose end the limit does not explain gets only a message.
func blame(exit api.Exit, before, after limitHits, limits api.Limits) api.Exit {
	switch {
	case after.oomKills > before.oomKills && limits.Memory > 0:
		exit.Message = "a process was killed: " + memoryMessage(limits)
		if exit.Code == codeSignalled+int(unix.SIGKILL) {
			exit.Reason, exit.Message = api.OutOfMemory, memoryMessage(limits)
		}
	case after.refusedForks > before.refusedForks && limits.Pids > 0:
		if exit.Message = pidMessage(limits); exit.Code != 0 {
			exit.Reason = api.PidLimit
		}
	}
	return exit
}

func memoryMessage(limits api.Limits) string { return fmt.Sprintf("out of memory (%s)", limits.Memory) }

func pidMessage(limits api.Limits) string {
	return fmt.Sprintf("too many processes (limit %d)", limits.Pids)
}
