package native

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// guestProgram is airlock-guest, as a sealed copy in memory that all sandboxes
// share. The installed file may belong to the very uid that they run as, and
// /proc would lead them to it.
type guestProgram struct {
	path string

	mu   sync.Mutex
	copy *os.File
}

func (g *guestProgram) open() (*os.File, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.copy != nil {
		return g.copy, nil
	}
	installed, program, err := rootfs.OpenGuest(g.path)
	if err != nil {
		return nil, err
	}
	defer installed.Close()
	var loaded uint64 // symbols and debugging data follow
	for _, segment := range program.Progs {
		loaded = max(loaded, segment.Off+segment.Filesz)
	}
	g.copy, err = seal(io.LimitReader(installed, int64(loaded)))
	return g.copy, err
}

func seal(program io.Reader) (*os.File, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate("airlock-guest", flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3 it is executable anyway
		fd, err = unix.MemfdCreate("airlock-guest", flags)
	}
	if errors.Is(err, unix.EACCES) {
		return nil, fault.New(fault.Unsupported, "this host forbids running programs from memory").Fix("run: sudo sysctl -w vm.memfd_noexec=1")
	} else if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "airlock-guest")
	// Whoever runs a file that they cannot read becomes non-dumpable, so a
	// workload that owns the copy cannot get hold of it even to change its mode.
	mode := os.FileMode(0o111)
	if currentIdentity().shift != 0 {
		mode = 0o555
	}
	if _, err = io.Copy(file, program); err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_WRITE)
	}
	if err = errors.Join(err, file.Chmod(mode)); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("copy airlock-guest: %w", err)
	}
	return file, nil
}

func (g *guestProgram) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.copy != nil {
		_ = g.copy.Close()
	}
}

// child is a guest that waits for its spec. It exits if control closes first.
type child struct {
	*process
	control *os.File
}

// start forks a guest, which ps shows with the given name. listener and log may be nil.
func (g *guestProgram) start(name string, attr *syscall.SysProcAttr, listener, log *os.File) (child, error) {
	program, err := g.open()
	if err != nil {
		return child{}, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return child{}, err
	}
	defer null.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return child{}, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[1])
	_ = unix.SetNonblock(pair[0], true)
	control := os.NewFile(uintptr(pair[0]), "control")

	files := []uintptr{0: null.Fd(), 1: null.Fd(), 2: null.Fd(), boot.ControlFD: uintptr(pair[1]), boot.ListenerFD: null.Fd(), boot.ProgramFD: program.Fd()}
	if listener != nil {
		files[2], files[boot.ListenerFD] = log.Fd(), listener.Fd()
	}
	pidfd := -1
	attr.PidFD = &pidfd
	pid, err := syscall.ForkExec("/proc/self/fd/"+strconv.Itoa(boot.ProgramFD), []string{"airlock-guest", boot.Command, name},
		&syscall.ProcAttr{Dir: "/", Files: files, Sys: attr, Env: boot.Environment})
	if err != nil {
		_ = control.Close()
		return child{}, explainFork(err)
	}
	return child{newProcess(pid, pidfd), control}, nil
}
