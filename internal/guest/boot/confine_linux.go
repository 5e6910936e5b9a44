package boot

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rootCapabilities let root install packages, become other users and signal them.
const rootCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_KILL

// Capabilities are what a guest that is not uid 0 must inherit in order to boot.
// The overlay goes on using them to copy files up.
var Capabilities = []uintptr{
	unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP,
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP,
}

// emptyBoundingSet keeps any later program from gaining a capability. Those
// that this process already holds stay usable.
func emptyBoundingSet() error {
	var keep uint64
	if os.Getuid() == 0 {
		keep = rootCapabilities
	}
	return narrowBoundingSet(keep)
}

func narrowBoundingSet(keep uint64) error {
	for capability := uintptr(0); ; capability++ {
		if keep&(1<<capability) != 0 {
			continue
		}
		switch _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability, 0); errno {
		case 0:
		case unix.EINVAL: // past the kernel's last
			return nil
		default:
			return os.NewSyscallError("empty the bounding set", errno)
		}
	}
}

// ConfineRoot confines a guest that someone else started as root, and that runs only the user's commands.
func ConfineRoot(seccomp []byte) error {
	// A root that may not change its bounding set keeps it. Under no-new-privileges nothing can draw on it.
	if err := narrowBoundingSet(0); err != nil && !errors.Is(err, unix.EPERM) {
		return err
	}
	return (&sandbox{Root: true, Seccomp: seccomp}).confine()
}

// confine gives up the remaining privileges, on every thread.
func (s *sandbox) confine() error {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := &[2]unix.CapUserData{}
	if s.Root {
		sets[0] = unix.CapUserData{Effective: rootCapabilities, Permitted: rootCapabilities}
	}
	// An empty inheritable set empties the ambient set too.
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0); errno != 0 {
		return os.NewSyscallError("capset", errno)
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("become non-dumpable", err)
	}

	// TSYNC carries no-new-privileges from this thread to the others, with the filter.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("set no-new-privileges", err)
	}
	program := unix.SockFprog{
		Len:    uint16(len(s.Seccomp) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(s.Seccomp))),
	}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}
