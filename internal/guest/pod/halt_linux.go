package pod

import (
	"bytes"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/guest/procfs"
)

// The guest ignores SIGTERM, which the workload could send too, and the kubelet
// waits at least two seconds before SIGKILL. The pod's preStop hook saves that wait.
const (
	haltSocket = "@airlock-halt"
	// hookPatience lets the hook exit first, or the kubelet would report it as failed.
	hookPatience = 500 * time.Millisecond
)

// halt returns once the guest has seen who asks. A guest in the lobby needs no asking.
func halt() error {
	if conn, err := net.Dial("unix", haltSocket); err == nil {
		_, _ = conn.Read(make([]byte, 1))
	}
	return nil
}

func obeyHalt() error {
	listener, err := net.Listen("unix", haltSocket)
	if err != nil {
		return err
	}
	go acceptEach(listener, func(conn net.Conn) {
		pid := peerPid(conn.(*net.UnixConn))
		if pid <= 1 || !bornOutside(pid) {
			return
		}
		_ = conn.Close()
		for deadline := time.Now().Add(hookPatience); unix.Kill(pid, 0) == nil && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		os.Exit(0)
	})
	return nil
}

func peerPid(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// bornOutside reports whether a process's parent is outside the container, as no command's is.
func bornOutside(pid int) bool {
	status := procfs.Read("/proc/"+strconv.Itoa(pid)+"/status", make([]byte, 512))
	return bytes.Contains(status, []byte("\nPPid:\t0\n"))
}
