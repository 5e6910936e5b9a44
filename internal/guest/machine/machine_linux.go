package machine

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/guest/daemon"
	"github.com/airlock-run/airlock/internal/guest/egress"
	"github.com/airlock-run/airlock/internal/guest/procfs"
	"github.com/airlock-run/airlock/internal/guest/self"
)

const (
	lockFile = Dir + "/lock" // held by the guest that is serving
	// exitPatience is how long an earlier guest may take to leave.
	exitPatience = 30 * time.Second
	ready        = "ready"
)

// proxy keeps clear of the usual address, which is taken where the machine is itself Airlock's sandbox.
var proxy = netip.MustParseAddrPort("127.78.0.1:61078")

// Main runs one step.
func Main(args []string) error {
	switch {
	case len(args) == 3 && args[0] == Start:
		return start(args[1], args[2])
	case len(args) == 3 && args[0] == serve:
		return run(args[1], args[2])
	case len(args) == 1 && args[0] == Probe:
		err := lock(0)
		if errors.Is(err, unix.EWOULDBLOCK) {
			_, err = fmt.Println(Serving)
		}
		return err
	}
	return fault.New(fault.Invalid, "usage: machine start VERIFIER SECCOMP | machine probe")
}

// start returns once the guest listens. The guest keeps nothing of the service's command, which can then end.
func start(verifier, seccomp string) error {
	null, nullErr := os.Open(os.DevNull)
	report, reporter, pipeErr := os.Pipe()
	if err := errors.Join(nullErr, pipeErr); err != nil {
		return err
	}
	_, err := syscall.ForkExec(Program, []string{Program, Command, serve, verifier, seccomp}, &syscall.ProcAttr{
		Dir: "/", Files: []uintptr{null.Fd(), reporter.Fd(), reporter.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err := errors.Join(err, reporter.Close(), null.Close()); err != nil {
		return err
	}
	said, err := io.ReadAll(report)
	if err == nil && string(said) != ready {
		err = fmt.Errorf("the guest ended: %s", said)
	}
	return err
}

func run(verifier, seccomp string) error {
	filter, err := base64.StdEncoding.DecodeString(seccomp)
	if err != nil {
		return err
	}
	if !self.SeparateUser() {
		return errors.New("it must be started as root, on a machine that can have uid 1000")
	}
	if err := lock(exitPatience); err != nil {
		return fmt.Errorf("wait for an earlier guest to leave: %w", err)
	}
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(Port))
	if err != nil {
		return err
	}
	// Where the machine forbids either of these, the proxy is the only way out.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	_ = os.WriteFile("/etc/resolv.conf", []byte("nameserver "+egress.Nameserver+"\n"), 0o644)

	unix.Umask(0o022)
	self.WithholdRoot()
	if err := errors.Join(boot.ConfineRoot(filter), detach()); err != nil {
		return err
	}
	return daemon.Run(daemon.Options{Listener: webSockets{listener}, Verifier: verifier, Proxy: proxy, Fixed: size()})
}

// lock takes the lock for as long as this process lives.
func lock(patience time.Duration) error {
	fd, err := unix.Open(lockFile, unix.O_RDONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			return err
		}
	}
}

// detach tells start that all is well, and lets go of its pipe.
func detach() error {
	_, err := os.Stdout.WriteString(ready)
	return errors.Join(err, unix.Dup3(unix.Stdin, unix.Stdout, 0), unix.Dup3(unix.Stdin, unix.Stderr, 0))
}

// size returns the limits of the machine's cgroup, each zero if there is none.
func size() *api.Limits {
	limit := func(files ...string) (value int64) {
		for _, file := range files {
			value = max(value, procfs.Number(procfs.Read("/sys/fs/cgroup/"+file, make([]byte, 32)), ""))
		}
		return value
	}
	return &api.Limits{Memory: api.Size(limit("memory.max", "memory/memory.limit_in_bytes")), Pids: int(limit("pids.max", "pids/pids.max"))}
}
