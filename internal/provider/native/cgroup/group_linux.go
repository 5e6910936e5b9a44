package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	cpuPeriod = 100_000 // microseconds
	minQuota  = 1000    // the kernel's
	maxPids   = 1 << 22 // the kernel's
	// settleTimeout bounds the wait for a group to freeze or to empty.
	settleTimeout = 10 * time.Second
)

// Group is the cgroups of one sandbox. It is stored, because the next server may live in another cgroup.
type Group struct {
	Unified bool              `json:"unified,omitempty"`
	Dirs    map[string]string `json:"dirs,omitempty"` // by controller; several may share one
}

func (g Group) distinctDirs() []string { return slices.Compact(slices.Sorted(maps.Values(g.Dirs))) }

func (g Group) pick(v1, v2 string) string {
	if g.Unified {
		return v2
	}
	return v1
}

func (g Group) membersFile() string { return g.pick("tasks", "cgroup.procs") }
func (g Group) swapFile() string    { return g.pick("memory.memsw.limit_in_bytes", "memory.swap.max") }

// Start makes the group and calls fork, whose child is then born inside it.
// Moving a process in afterwards would wait for a global lock, for milliseconds.
func (g Group) Start(attr *syscall.SysProcAttr, fork func() error) error {
	dirs := g.distinctDirs()
	for _, dir := range dirs {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if len(dirs) == 0 {
		return fork()
	}
	if !g.Unified {
		return onSpareThread(func() (clean bool, err error) { return forkFromInside(dirs, fork) })
	}
	dir, err := os.Open(dirs[0])
	if err != nil {
		return err
	}
	defer dir.Close()
	attr.UseCgroupFD, attr.CgroupFD = true, int(dir.Fd())
	return fork()
}

// forkFromInside takes the calling thread into v1 cgroups for the length of fork.
func forkFromInside(dirs []string, fork func() error) (left bool, err error) {
	for _, dir := range dirs {
		err = errors.Join(err, write(dir, "tasks", "0"))
	}
	if err == nil {
		err = fork()
	}
	left = true
	for _, dir := range dirs {
		left = write(filepath.Dir(dir), "tasks", "0") == nil && left
	}
	return left, err
}

// onSpareThread runs work on a thread of its own, which ends unless work leaves it clean.
// It is never the main thread, whose cgroup is charged for the whole server's memory.
func onSpareThread(work func() (clean bool, err error)) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			result <- onSpareThread(work)
			return
		}
		clean, err := work()
		if clean {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// Limit applies the limits for which there is a controller. Zero means none.
func (g Group) Limit(limits api.Limits) error {
	var errs []error
	if dir := g.Dirs[cpu]; dir != "" && limits.CPUs > 0 {
		quota := strconv.Itoa(max(int(limits.CPUs*cpuPeriod), minQuota))
		// v1 refuses a quota above that of an ancestor, which then binds anyway.
		if err := write(dir, g.pick("cpu.cfs_quota_us", "cpu.max"), quota); g.Unified || !errors.Is(err, unix.EINVAL) {
			errs = append(errs, err)
		}
	}
	if dir := g.Dirs[memory]; dir != "" && limits.Memory > 0 {
		size := strconv.FormatInt(int64(limits.Memory), 10)
		errs = append(errs, write(dir, g.pick("memory.limit_in_bytes", "memory.max"), size))
		// Controls reports it if this file is missing on a host with swap.
		if err := write(dir, g.swapFile(), g.pick(size, "0")); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	if dir := g.Dirs[pids]; dir != "" && limits.Pids > 0 {
		errs = append(errs, write(dir, "pids.max", strconv.Itoa(min(limits.Pids, maxPids))))
	}
	return errors.Join(errs...)
}

// HasLost reports whether a limit that was applied is gone. On v2, some versions
// of systemd drop the limits of whatever a unit's last run left in its cgroup.
func (g Group) HasLost(limits api.Limits) bool {
	lost := func(controller string, applied bool) bool {
		return applied && g.Dirs[controller] != "" && g.number(controller, controller+".max", "") == 0
	}
	return g.Unified && (lost(cpu, limits.CPUs > 0) || lost(memory, limits.Memory > 0) || lost(pids, limits.Pids > 0))
}

// Layout returns the group's directories by their usual names below /sys/fs/cgroup.
func (g Group) Layout() map[string]string {
	layout := map[string]string{}
	for controller, dir := range g.Dirs {
		switch {
		case g.Unified:
			layout[""] = dir
		case controller == freezer:
		case (controller == cpu || controller == cpuacct) && g.Dirs[cpu] == g.Dirs[cpuacct]:
			layout["cpu,cpuacct"] = dir
		default:
			layout[controller] = dir
		}
	}
	return layout
}

// Usage returns what the group has consumed, as far as it has the controllers.
func (g Group) Usage() api.Usage {
	usage := api.Usage{
		MemoryBytes: g.number(memory, g.pick("memory.usage_in_bytes", "memory.current"), ""),
		PeakBytes:   g.number(memory, g.pick("memory.max_usage_in_bytes", "memory.peak"), ""),
		Pids:        int(g.number(pids, "pids.current", "")),
	}
	if g.Unified {
		usage.CPUSeconds = float64(g.number(cpuacct, "cpu.stat", "usage_usec")) / 1e6
	} else {
		usage.CPUSeconds = float64(g.number(cpuacct, "cpuacct.usage", "")) / 1e9
	}
	return usage
}

// OutOfMemory reports whether the memory limit has ever cost a process its life.
func (g Group) OutOfMemory() bool {
	return g.number(memory, g.pick("memory.oom_control", "memory.events"), "oom_kill") > 0
}

// Frozen reports whether every process of the group is suspended.
func (g Group) Frozen() bool {
	if g.Unified {
		return g.number(freezer, "cgroup.events", "frozen") == 1
	}
	return slices.Contains(g.fields(freezer, "freezer.state"), "FROZEN")
}

// Freeze suspends every process of the group, or none.
func (g Group) Freeze(ctx context.Context) error {
	if g.Dirs[freezer] == "" {
		return errors.ErrUnsupported
	}
	err := settle(ctx, func() (bool, error) {
		// On v1, asking again catches processes that were forking.
		err := write(g.Dirs[freezer], g.pick("freezer.state", "cgroup.freeze"), g.pick("FROZEN", "1"))
		return g.Frozen(), err
	})
	if err != nil {
		return errors.Join(err, g.Thaw())
	}
	return nil
}

// Thaw resumes the group's processes, if there are any.
func (g Group) Thaw() error {
	if g.Dirs[freezer] == "" {
		return nil
	}
	if err := write(g.Dirs[freezer], g.pick("freezer.state", "cgroup.freeze"), g.pick("THAWED", "0")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Empty reports whether the group has no process.
func (g Group) Empty() bool {
	for controller := range g.Dirs {
		if len(g.fields(controller, "cgroup.procs")) > 0 {
			return false
		}
	}
	return true
}

// Kill signals the group's processes, for when nothing else records which they are.
func (g Group) Kill() error {
	for controller := range g.Dirs {
		for _, member := range g.fields(controller, "cgroup.procs") {
			pid, _ := strconv.Atoi(member)
			pidfd, err := unix.PidfdOpen(pid, 0)
			if err != nil {
				continue
			}
			// Still listed, so the pid had not passed to a stranger.
			if pid != os.Getpid() && slices.Contains(g.fields(controller, "cgroup.procs"), member) {
				_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
			}
			_ = unix.Close(pidfd)
		}
	}
	return g.Thaw()
}

// Remove deletes whatever exists of a group whose processes have been told to end.
func (g Group) Remove(ctx context.Context) error {
	for _, dir := range g.distinctDirs() {
		err := settle(ctx, func() (bool, error) {
			err := unix.Rmdir(dir)
			if errors.Is(err, unix.EBUSY) {
				return false, nil
			}
			return true, err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// settle polls for a change of which v1 gives no notice.
func settle(ctx context.Context, try func() (done bool, err error)) error {
	deadline := time.Now().Add(settleTimeout)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if done, err := try(); done || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return unix.EBUSY
		}
		if err := sleep.For(ctx, pause); err != nil {
			return err
		}
	}
}

// number returns the value after key in a file, or with no key its first. What is missing is zero.
func (g Group) number(controller, file, key string) int64 {
	fields := g.fields(controller, file)
	at := slices.Index(fields, key) + 1
	if at >= len(fields) {
		return 0
	}
	value, _ := strconv.ParseInt(fields[at], 10, 64)
	return value
}

func (g Group) fields(controller, file string) []string {
	if g.Dirs[controller] == "" {
		return nil
	}
	content, _ := os.ReadFile(filepath.Join(g.Dirs[controller], file))
	return strings.Fields(string(content))
}

// write avoids os.File, which would register each of these pollable files with the runtime.
func write(dir, file, value string) error {
	path := filepath.Join(dir, file)
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		// Any pending signal fails a write to v1's memory limits, and the kernel does not restart it.
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Write(fd, []byte(value))
		}
		_ = unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write " + value + " to", Path: path, Err: err}
	}
	return nil
}
