package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const hangUpTimeout = 5 * time.Second

var errReset = errors.New("the other end reset the connection")

type hangUp struct {
	Tunnel uint64 `json:"tunnel"`
	Reset  bool   `json:"reset,omitempty"`
}

// Tunnel is a stream that stands for a TCP connection. A bare stream can only say
// that it has no more to write; a Tunnel also says that it has stopped reading, or broke.
type Tunnel struct {
	*Stream
	id      uint64
	owner   *Tunnels
	gone    context.Context // ends when the peer stops reading
	setGone context.CancelCauseFunc
	drained atomic.Bool
	closing sync.Once
}

// Tunnels holds the open tunnels of one end. The zero value is ready for use.
type Tunnels struct {
	lastID atomic.Uint64
	open   sync.Map // tunnelKey to *Tunnel
}

type tunnelKey struct {
	peer *Conn
	id   uint64
}

// Register adds the route by which the peer ends tunnels.
func (ts *Tunnels) Register(routes Routes) {
	// Not HandleStream, which tells who the peer is only once it has replied.
	routes[string(egressHangUp)] = func(_ context.Context, stream *Stream) {
		var request hangUp
		if readMessage(stream, maxHello, &request) != nil {
			return
		}
		if found, ok := ts.open.Load(tunnelKey{stream.peer, request.Tunnel}); ok {
			cause := io.ErrClosedPipe
			if request.Reset {
				cause = errReset
			}
			found.(*Tunnel).setGone(cause)
		}
		_ = writeMessage(stream, nil, answer[None]{})
	}
}

func (ts *Tunnels) add(peer *Conn, id uint64) *Tunnel {
	t := &Tunnel{id: id, owner: ts}
	t.gone, t.setGone = context.WithCancelCause(context.Background())
	ts.open.Store(tunnelKey{peer, id}, t)
	return t
}

func (t *Tunnel) attach(stream *Stream) *Tunnel {
	t.Stream = stream
	context.AfterFunc(t.gone, func() { _ = stream.SetWriteDeadline(time.Unix(1, 0)) })
	return t
}

// Dial asks the server for a tunnel to target.
func (ts *Tunnels) Dial(ctx context.Context, server *Conn, target EgressTarget) (*Tunnel, error) {
	target.Tunnel = ts.lastID.Add(1)
	t := ts.add(server, target.Tunnel)
	_, stream, err := EgressConnect.Open(ctx, server, target)
	if err != nil {
		ts.open.Delete(tunnelKey{server, t.id})
		return nil, err
	}
	return t.attach(stream), nil
}

// Accept makes a tunnel of the stream of an EgressConnect call.
func (ts *Tunnels) Accept(stream *Stream, target EgressTarget) *Tunnel {
	return ts.add(stream.peer, target.Tunnel).attach(stream)
}

func (t *Tunnel) Read(p []byte) (int, error) {
	n, err := t.Stream.Read(p)
	if err == io.EOF {
		t.drained.Store(true)
		select {
		case <-t.peer.Done():
			t.setGone(errReset)
		default:
		}
		if errors.Is(context.Cause(t.gone), errReset) {
			err = errReset
		}
	}
	return n, err
}

func (t *Tunnel) Write(p []byte) (int, error) {
	if err := context.Cause(t.gone); err != nil {
		return 0, err
	}
	return t.Stream.Write(p)
}

// Close ends the tunnel. The peer still reads what was written.
func (t *Tunnel) Close() error { return t.end(false) }

// Reset ends the tunnel so that the peer sees an error where it would have seen the end.
func (t *Tunnel) Reset() error { return t.end(true) }

func (t *Tunnel) end(reset bool) (err error) {
	t.closing.Do(func() {
		t.owner.open.Delete(tunnelKey{t.peer, t.id})
		if t.gone.Err() == nil && (reset || !t.drained.Load()) {
			ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
			defer cancel()
			_, _ = egressHangUp.Call(ctx, t.peer, hangUp{Tunnel: t.id, Reset: reset})
		}
		t.setGone(net.ErrClosed)
		err = t.Stream.Close()
	})
	return err
}

// Relay copies both ways between the tunnel and conn, passing on half-closes and
// resets, until both directions have ended. It reads the tunnel's bytes from
// inbound, which may be the tunnel itself. It closes both.
func (t *Tunnel) Relay(conn net.Conn, inbound io.Reader) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		switch readErr, writeErr := pump(t, conn); {
		case readErr != nil:
			_ = t.Reset()
		case writeErr == nil:
			_ = t.CloseWrite()
		}
	}()

	readErr, writeErr := pump(conn, inbound)
	if readErr != nil {
		ResetConn(conn)
	} else if half, ok := conn.(interface{ CloseWrite() error }); ok && writeErr == nil {
		_ = half.CloseWrite()
	}
	select {
	case <-sent:
	case <-t.gone.Done():
	case <-t.peer.Done():
	}
	_ = conn.Close()
	_ = t.Close()
	<-sent
}

// ResetConn closes conn so that its other end sees an error, not the end of the data.
func ResetConn(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// pump copies until from ends. Its buffer grows only for a connection that fills it.
func pump(to io.Writer, from io.Reader) (readErr, writeErr error) {
	const first, largest = 4 << 10, 256 << 10
	for buffer := make([]byte, first); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return nil, err
			}
		}
		if err == io.EOF {
			return nil, nil
		}
		if err != nil {
			return err, nil
		}
		if n == len(buffer) && n < largest {
			buffer = make([]byte, 4*n)
		}
	}
}
