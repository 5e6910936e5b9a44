// Package link is the server's client of a guest. It trusts nothing that the
// guest says: replies are bounded, and every wait ends with its context.
package link

import (
	"context"
	"net"

	"github.com/airlock-run/airlock/internal/guest/wire"
)

// Guest is a connection to a sandbox's guest. It is safe for concurrent use.
type Guest struct {
	conn   *wire.Conn
	served chan struct{}
	access wire.Access
}

// Connect proves itself with token and serves the guest's own calls with routes,
// which may be nil. It owns raw. ctx covers only the handshake, but handlers see its values.
func Connect(ctx context.Context, raw net.Conn, token string, routes wire.Routes) (*Guest, error) {
	conn, err := wire.Greet(ctx, raw, token)
	if err != nil {
		return nil, err
	}
	g := &Guest{conn: conn, served: make(chan struct{})}
	go func() {
		defer close(g.served)
		conn.Serve(context.WithoutCancel(ctx), routes)
	}()
	return g, nil
}

// Conn returns the connection, for the methods that other packages define.
func (g *Guest) Conn() *wire.Conn { return g.conn }

// Done is closed when the connection has ended.
func (g *Guest) Done() <-chan struct{} { return g.conn.Done() }

// Close ends the connection and waits for the handlers of the guest's calls. Commands keep running.
func (g *Guest) Close() error {
	err := g.conn.Close()
	<-g.served
	return err
}

// Configure follows every Connect. Repeating it is harmless.
func (g *Guest) Configure(ctx context.Context, settings wire.Settings) (wire.Info, error) {
	return wire.Configure.Call(ctx, g.conn, settings)
}

// Dial connects to a TCP port on the sandbox's loopback. The connection has CloseWrite.
func (g *Guest) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	_, stream, err := wire.Dial.Open(ctx, g.conn, port)
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// do makes a call whose reply is empty.
func (g *Guest) do[Request any](ctx context.Context, method wire.Method[Request, wire.None], request Request) error {
	_, err := method.Call(ctx, g.conn, request)
	return err
}
