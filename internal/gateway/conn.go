package gateway

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// ownedConn tells its flow when it is closed.
type ownedConn struct {
	net.Conn
	closed     func()
	handedOver atomic.Bool // its user can no longer read or close it
}

func (c *ownedConn) Read(p []byte) (int, error) {
	if c.handedOver.Load() {
		return 0, errHandedOver
	}
	return c.Conn.Read(p)
}

func (c *ownedConn) Close() error {
	if c.handedOver.Load() {
		return nil
	}
	return c.closeAnyway()
}

func (c *ownedConn) closeAnyway() error {
	defer c.closed()
	return c.Conn.Close()
}

// prefixedConn is a connection some of whose bytes were read ahead.
type prefixedConn struct {
	net.Conn
	in io.Reader
}

func (c *prefixedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

// onceListener yields one connection, and fails when that has been closed.
type onceListener struct {
	next chan net.Conn
	addr net.Addr
}

func listenOnce(conn net.Conn) net.Listener {
	l := onceListener{next: make(chan net.Conn, 1), addr: conn.LocalAddr()}
	l.next <- &ownedConn{Conn: conn, closed: sync.OnceFunc(func() { close(l.next) })}
	return l
}

func (l onceListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.next; ok {
		return conn, nil
	}
	return nil, errors.New("the connection has ended")
}

func (l onceListener) Addr() net.Addr { return l.addr }

func (onceListener) Close() error { return nil }
