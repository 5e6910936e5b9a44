package wire

import (
	"io"
	"math"
	"net"
)

// Relay copies both ways between the stream and conn, passing on half-closes and
// resets, until both directions have ended. It reads the stream's bytes from
// inbound, which may be the stream itself. It closes both.
func (s *Stream) Relay(conn net.Conn, inbound io.Reader) {
	sent := false // guarded by s.conn.mu
	go func() {
		switch readErr, writeErr := s.SendFrom(conn, math.MaxInt64); {
		case readErr != nil:
			s.Abort()
		case writeErr == nil:
			_ = s.CloseWrite()
		}
		s.conn.mu.Lock()
		defer s.conn.mu.Unlock()
		sent = true
		s.changed.Broadcast()
	}()

	var readErr, writeErr error
	if inbound == s {
		readErr, writeErr = s.deliverTo(conn)
	} else {
		readErr, writeErr = pump(conn, inbound)
	}
	if readErr != nil {
		ResetConn(conn)
	} else if half, ok := conn.(interface{ CloseWrite() error }); ok && writeErr == nil {
		_ = half.CloseWrite()
	}
	s.await(func() bool { return sent || s.lost != nil || s.closed })
	_ = conn.Close()
	s.await(func() bool { return sent })
	_ = s.Close()
}

func (s *Stream) await(condition func() bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for !condition() {
		s.changed.Wait()
	}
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
