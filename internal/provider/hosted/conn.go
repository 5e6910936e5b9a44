package hosted

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/coder/websocket"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/machine"
	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	// dialPatience covers a proxy that has yet to notice a new port.
	dialPatience = 30 * time.Second
	pingEvery    = 20 * time.Second // proxies drop a connection that is silent for a minute
	pongPatience = 2 * time.Minute
)

// conn is a stream to a guest. While it is open, the machine's lease is renewed.
type conn struct {
	net.Conn
	socket  *websocket.Conn
	unwatch context.CancelFunc
}

func (m *running) dial(ctx context.Context) (net.Conn, error) {
	url, header, err := m.Port(ctx, machine.Port)
	if err != nil {
		return nil, err
	}
	dialing, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	for pause := firstPoll; ; pause = min(2*pause, longestPoll) {
		socket, response, err := websocket.Dial(dialing, url, &websocket.DialOptions{HTTPClient: web, HTTPHeader: header})
		if err == nil {
			return m.tend(socket), nil
		}
		if refused := response != nil && response.StatusCode/100 == 3; refused || sleep.For(dialing, pause) != nil {
			return nil, cmp.Or(context.Cause(ctx), error(fault.New(fault.Unavailable, "reach the guest through %s: %w", m.p.about.Name, err).Fix("try again")))
		}
	}
}

func (m *running) tend(socket *websocket.Conn) net.Conn {
	p := m.p
	ctx, unwatch := context.WithCancel(p.closing)
	c := &conn{websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket, unwatch}
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil {
		return c
	}
	p.tending.Go(func() {
		// A renewal that fails has several more chances before the lease ends.
		for sleep.For(ctx, min(p.options.Lease/4, time.Minute)) == nil {
			renewing, cancel := context.WithTimeout(ctx, time.Minute)
			_ = p.service.Renew(renewing, m.id, p.options.Lease)
			cancel()
		}
	})
	p.tending.Go(func() {
		for sleep.For(ctx, pingEvery) == nil {
			waiting, cancel := context.WithTimeout(ctx, pongPatience)
			if socket.Ping(waiting) != nil && ctx.Err() == nil {
				_ = c.Close() // a machine that was paused closes nothing
			}
			cancel()
		}
	})
	return c
}

// Close does not wait for the guest's goodbye, which may never come.
func (c *conn) Close() error {
	c.unwatch()
	_ = c.socket.CloseNow() // fails only if the other end came first
	return nil
}
