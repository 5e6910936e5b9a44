package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// WithStdio returns a listener whose first connection is this process's standard
// input and output, which a container engine joins to whoever started it.
func WithStdio(rest net.Listener) (net.Listener, error) {
	in, inErr := takeOver(unix.Stdin)
	out, outErr := takeOver(unix.Stdout)
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, fmt.Errorf("take over standard input and output: %w", err)
	}
	return WithFirst(&stdioConn{in: in, out: out}, rest), nil
}

// WithFirst returns a listener whose first connection is one that is open already.
func WithFirst(first net.Conn, rest net.Listener) net.Listener {
	return &primedListener{Listener: rest, first: first}
}

// takeOver moves a standard descriptor to one that can be polled and closed, and leaves /dev/null in its place.
func takeOver(standard int) (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(standard), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.Dup3(null, standard, 0), unix.Close(null), unix.SetNonblock(fd, true))
	return os.NewFile(uintptr(fd), "stdio"), err
}

type primedListener struct {
	net.Listener
	first net.Conn
}

func (l *primedListener) Accept() (net.Conn, error) {
	if first := l.first; first != nil {
		l.first = nil
		return first, nil
	}
	return l.Listener.Accept()
}

type stdioConn struct{ in, out *os.File }

func (c *stdioConn) Read(p []byte) (int, error)         { return c.in.Read(p) }
func (c *stdioConn) Write(p []byte) (int, error)        { return c.out.Write(p) }
func (c *stdioConn) Close() error                       { return errors.Join(c.in.Close(), c.out.Close()) }
func (c *stdioConn) LocalAddr() net.Addr                { return &net.UnixAddr{Net: "stdio"} }
func (c *stdioConn) RemoteAddr() net.Addr               { return c.LocalAddr() }
func (c *stdioConn) SetReadDeadline(t time.Time) error  { return c.in.SetReadDeadline(t) }
func (c *stdioConn) SetWriteDeadline(t time.Time) error { return c.out.SetWriteDeadline(t) }
func (c *stdioConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}
