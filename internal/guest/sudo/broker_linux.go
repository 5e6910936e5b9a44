package sudo

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// A caller sends its request's length with its three streams, then the request (the number
// of arguments, the directory, the arguments and the environment, between NULs), then a
// byte for each signal that it gets. The guest answers with the exit code and any error.
var address = &net.UnixAddr{Net: "unix", Name: "@airlock-sudo"}

const (
	maxRequest  = 4 << 20
	maxCallers  = 128
	requestTime = 10 * time.Second
)

// Request is a call of sudo. Its strings are exact bytes.
type Request struct {
	Args, Env []string
	Dir       string
}

// Starter starts sudo as root, as a part of the command that the process caller belongs to.
type Starter func(request Request, streams [3]uintptr, caller int) (pid int, exit func() int, err error)

// Serve lets every process of the sandbox become root, from now on. A provider
// puts this program at wire.SudoPath, or else shows it somewhere for a link to lead to.
func Serve(start Starter) error {
	listener, err := net.ListenUnix(address.Net, address)
	if err != nil {
		return fmt.Errorf("listen for sudo: %w", err)
	}
	if program, err := os.Executable(); err == nil {
		_ = os.Symlink(program, wire.SudoPath)
	}
	go func() {
		for callers := make(chan struct{}, maxCallers); ; {
			callers <- struct{}{}
			conn, err := listener.AcceptUnix()
			go func() {
				defer func() { <-callers }()
				if err == nil {
					answer(conn, start)
				}
			}()
			if err != nil { // short of descriptors, for now
				time.Sleep(100 * time.Millisecond)
			}
		}
	}()
	return nil
}

func answer(conn *net.UnixConn, start Starter) {
	defer conn.Close()
	pid, exit, err := receive(conn, start)
	if err != nil {
		_, _ = conn.Write(append([]byte{1}, err.Error()...))
		return
	}
	ended := make(chan struct{})
	go func() {
		for sig := []byte{0}; sig[0] != byte(unix.SIGKILL); {
			if _, err := conn.Read(sig); err != nil {
				sig[0] = byte(unix.SIGKILL) // which is what became of the caller
			}
			select {
			case <-ended:
				return
			default:
				_ = unix.Kill(-pid, unix.Signal(sig[0]))
			}
		}
	}()
	code := exit()
	close(ended)
	_, _ = conn.Write([]byte{byte(code)})
}

func receive(conn *net.UnixConn, start Starter) (pid int, exit func() int, err error) {
	_ = conn.SetReadDeadline(time.Now().Add(requestTime))
	defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // it fails only once the connection is closed
	var length [4]byte
	rights := make([]byte, unix.CmsgSpace(3*4))
	_, n, _, _, err := conn.ReadMsgUnix(length[:], rights)
	if err != nil {
		return 0, nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	for _, fd := range fds {
		defer unix.Close(fd)
	}
	text, err := io.ReadAll(io.LimitReader(conn, int64(min(binary.BigEndian.Uint32(length[:]), maxRequest))))
	fields := strings.Split(string(text), "\x00")
	count, _ := strconv.Atoi(fields[0])
	if err != nil || len(fds) != 3 || count < 1 || count > len(fields)-2 {
		return 0, nil, errors.New("a malformed request")
	}
	caller := new(unix.Ucred)
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { caller, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	request := Request{Dir: fields[1], Args: fields[2 : 2+count], Env: fields[2+count:]}
	return start(request, [3]uintptr{uintptr(fds[0]), uintptr(fds[1]), uintptr(fds[2])}, int(caller.Pid))
}

// ask has the guest run this call again as root.
func ask() (code int, err error) {
	conn, err := net.DialUnix(address.Net, nil, address)
	if err != nil {
		return 1, fault.New(fault.Unsupported, "this sandbox has no root user").Fix("use a profile with root = true")
	}
	defer conn.Close()
	dir, err := os.Getwd()
	if err != nil {
		return 1, err
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH)
	request := strings.Join(slices.Concat([]string{strconv.Itoa(len(os.Args)), dir}, os.Args, os.Environ()), "\x00")
	if _, _, err = conn.WriteMsgUnix(binary.BigEndian.AppendUint32(nil, uint32(len(request))), unix.UnixRights(0, 1, 2), nil); err == nil {
		_, err = io.WriteString(conn, request)
	}
	if err != nil {
		return 1, err
	}
	go func() {
		for sig := range signals {
			_, _ = conn.Write([]byte{byte(sig.(unix.Signal))})
		}
	}()
	switch reply, err := io.ReadAll(conn); len(reply) {
	case 0:
		return 1, cmp.Or(err, io.ErrUnexpectedEOF)
	case 1:
		return int(reply[0]), nil
	default:
		return int(reply[0]), errors.New(string(reply[1:]))
	}
}
