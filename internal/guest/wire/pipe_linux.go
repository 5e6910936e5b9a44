package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// The kernel bounds the size of all a user's pipes together, and their other programs need some.
	maxPipes = 16
	pipeSize = bulkWindow
)

var openPipes atomic.Int32

// canSplice is false under gVisor, whose splice has been seen to deliver other bytes than it was given. It calls itself Linux 4.
var canSplice = sync.OnceValue(func() bool {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return false
	}
	release := unix.ByteSliceToString(name.Release[:])
	return !strings.HasPrefix(release, "4.") && !strings.Contains(release, "gvisor")
})

// pipe passes the kernel's pages from one socket to another, so that nothing is copied.
// One goroutine may fill it while another drains or closes it.
type pipe struct {
	*os.File // the end to read from
	in       *os.File
}

// newPipe returns nil if a pipe cannot be had, or cannot serve these connections.
func newPipe(conns ...net.Conn) *pipe {
	if !canSplice() {
		return nil
	}
	for _, conn := range conns {
		switch conn.(type) {
		case *net.TCPConn, *net.UnixConn: // and nothing that wraps one, which may hold bytes back
		default:
			return nil
		}
	}
	var fds [2]int
	if openPipes.Add(1) > maxPipes || unix.Pipe2(fds[:], unix.O_CLOEXEC) != nil {
		openPipes.Add(-1)
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one works too
	return &pipe{os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe")}
}

func (p *pipe) close() {
	_, _ = p.Close(), p.in.Close()
	openPipes.Add(-1)
}

// withSocket calls step until it is done, waiting for conn in between. Both descriptors stay open meanwhile.
func withSocket(conn net.Conn, wait func(syscall.RawConn, func(uintptr) bool) error, end *os.File, step func(socket, end int) (done bool)) error {
	socket, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	file, err := end.SyscallConn()
	if err != nil {
		return err
	}
	if closed := file.Control(func(end uintptr) {
		err = wait(socket, func(socket uintptr) bool { return step(int(socket), int(end)) })
	}); closed != nil {
		return closed
	}
	return err
}

// splice never blocks, so the scheduler is not told: it would wake another thread for each call.
func splice(from, to, count int) (int, error) {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(count), unix.SPLICE_F_NONBLOCK)
		if errno == 0 {
			return int(n), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// hasRoom reports whether a page could be written at once.
func hasRoom(in int) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(in), Events: unix.POLLOUT}}, 0)
	return ready == 1
}

// fill waits for conn and moves up to limit of its bytes into the pipe. It moves none if the pipe is full.
func (p *pipe) fill(conn net.Conn, limit int) (n int, failed error) {
	err := withSocket(conn, syscall.RawConn.Read, p.in, func(socket, in int) bool {
		if n, failed = 0, nil; hasRoom(in) { // so EAGAIN is about the socket
			if n, failed = splice(socket, in, limit); n == 0 && failed == nil {
				failed = io.EOF
			}
		}
		return !errors.Is(failed, unix.EAGAIN)
	})
	if err != nil {
		return 0, err
	}
	return n, failed
}

// put adds at most a page of bytes, all or none.
func (p *pipe) put(data []byte) (n int) {
	if file, err := p.in.SyscallConn(); err == nil {
		_ = file.Control(func(in uintptr) { // closed is as good as full
			if hasRoom(int(in)) {
				n, _ = unix.Write(int(in), data)
			}
		})
	}
	return max(n, 0)
}

// drain moves count bytes, which the pipe holds, to conn.
func (p *pipe) drain(conn net.Conn, count int) (failed error) {
	err := withSocket(conn, syscall.RawConn.Write, p.File, func(socket, out int) bool {
		for failed = nil; count > 0 && failed == nil; {
			var n int
			n, failed = splice(out, socket, count)
			count -= n
		}
		return !errors.Is(failed, unix.EAGAIN)
	})
	if err != nil {
		return err
	}
	return failed
}
