// Package self looks after the guest's own process, which shares a cgroup, and
// often a uid, with a workload that may exhaust or signal anything it can.
package self

import (
	"fmt"
	"os"
	"os/signal"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/guest/procfs"
)

// The ids of the user whose commands and files a guest that is root handles.
const (
	UserID  = 1000
	GroupID = 1000
)

const (
	maxRunning  = 2 // goroutines on a CPU
	maxBlocking = 3 // goroutines inside Blocking
	// One more thread each polls, waits for signals, forks, scans /proc and measures the disk.
	reservedThreads = maxRunning + maxBlocking + 5
)

var blocking = make(chan struct{}, maxBlocking)

// Root reports whether the guest is uid 0.
func Root() bool { return os.Geteuid() == 0 }

// SeparateUser reports whether the guest is root and the user is not. In a user
// namespace that maps only uid 0 there is nobody else to be.
var SeparateUser = sync.OnceValue(func() bool {
	if !Root() {
		return false
	}
	ranges, err := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(ranges)) {
		var first, outside, count uint64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= UserID && UserID < first+count {
			return true
		}
	}
	return err != nil // a kernel without user namespaces has every uid
})

// Prepare makes this process fit to start commands: it reaps their orphans, passes them nothing, and has a Shield.
func Prepare() error {
	runtime.GOMAXPROCS(min(maxRunning, runtime.GOMAXPROCS(0)))
	// PID 1 is one by nature, and gVisor may refuse to be told so.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil && os.Getpid() != 1 {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	if err := openOOMScore(); err != nil {
		return err
	}
	// Whatever started the guest may have left descriptors open, and commands must not get them.
	for _, link := range procfs.Descriptors(os.Getpid()) {
		if fd, _ := strconv.Atoi(path.Base(link)); fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
	return Shield()
}

// Shield puts this process out of the workload's reach: its memory and
// descriptors cannot be read, and no signal that can be ignored has any effect.
func Shield() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become non-dumpable: %w", err)
	}
	ignoreSignals()
	return nil
}

// ignoreSignals goes behind the runtime's back, which therefore still restores
// the default actions in each child. After signal.Ignore, commands would inherit it.
func ignoreSignals() {
	// The runtime restores only what it handles. It leaves alone the stop signals, and those it found ignored.
	var unhandled []os.Signal
	if os.Getpid() != 1 {
		unhandled = append(unhandled, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	}
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT} {
		if signal.Ignored(sig) {
			unhandled = append(unhandled, sig)
		}
	}
	if len(unhandled) > 0 {
		signal.Notify(make(chan os.Signal, 1), unhandled...)
	}

	const sigIgn, lastSignal, maskBytes = 1, 64, 8
	action := [4]uint64{sigIgn}
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		switch sig {
		case unix.SIGCHLD, unix.SIGURG, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, 32, 33, 34:
		default:
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, maskBytes, 0, 0)
		}
	}
}

// ReserveThreads makes all the threads that the guest will need, and returns
// once they exist. The runtime keeps idle threads, and dies if it cannot make
// one when the workload has used up the pids.
var ReserveThreads = sync.OnceFunc(func() {
	var locked, released sync.WaitGroup
	locked.Add(reservedThreads - 1) // the caller runs on the last
	for range reservedThreads - 1 {
		released.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	released.Wait()
})

// Blocking runs system calls that may hold a thread for long, such as those on
// files, a few at a time so that the reserved threads suffice. work must not
// wait for the server or call Blocking.
func Blocking(work func() error) error {
	blocking <- struct{}{}
	defer func() { <-blocking }()
	return work()
}

// AsUser is Blocking with the user's access to files, and the user as the owner of new ones.
func AsUser(work func() error) error {
	if !SeparateUser() {
		return Blocking(work)
	}
	return Blocking(func() error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		// These calls affect one thread, and report failure only by leaving the id as it was.
		defer func() { _, _ = unix.Setfsuid(0), unix.Setfsgid(os.Getegid()) }()
		_, _ = unix.Setfsgid(GroupID), unix.Setfsuid(UserID)
		if uid, _ := unix.SetfsuidRetUid(UserID); uid != UserID {
			return fmt.Errorf("act as uid %d: %w", UserID, unix.EPERM)
		}
		return work()
	})
}

// AsEachUser runs look as the user and, in a guest that is root, again as root:
// only a process's own uid sees its descriptors.
func AsEachUser(look func()) {
	work := func() error { look(); return nil }
	_ = AsUser(work)
	if SeparateUser() {
		_ = Blocking(work)
	}
}
