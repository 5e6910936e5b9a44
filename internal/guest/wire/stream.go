package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
)

// Stream carries one call's raw bytes. Only the peer's Close or CloseWrite
// gives io.EOF: a stream that was cut short ends with another error.
type Stream struct {
	conn    *Conn
	id      uint32
	writing sync.Mutex // keeps each Write in one piece

	// Guarded by conn.mu.
	changed     sync.Cond
	pipe        *pipe // set once, by deliverTo
	piped       int   // bytes in it, which come before those received
	received    [][]byte
	position    int // in received[0]
	window      int
	allowed     int // what the peer may still send
	consumed    int // and not yet credited
	total       int // consumed, counted until the window widens
	credit      int // what this end may still send
	ended       bool
	peerEnded   bool
	sawEnd      bool
	closed      bool
	lost        error              // why the peer is gone
	abandon     context.CancelFunc // ends the handler's context
	read, write deadline
}

var _ net.Conn = (*Stream)(nil)

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

// newStream is called with c.mu held.
func (c *Conn) newStream(id uint32) *Stream {
	s := &Stream{conn: c, id: id, window: initialWindow, allowed: initialWindow, credit: initialWindow}
	s.changed.L = &c.mu
	c.streams[id] = s
	return s
}

// Peer returns the connection that the stream belongs to.
func (s *Stream) Peer() *Conn { return s.conn }

// Read returns what arrived before the peer went away, and only then the error.
func (s *Stream) Read(p []byte) (n int, err error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for len(s.received) == 0 || s.read.passed() {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case s.read.passed():
			return 0, os.ErrDeadlineExceeded
		case s.peerEnded:
			s.sawEnd = true
			s.checkAbandoned()
			return 0, io.EOF
		case s.lost != nil:
			return 0, s.lost
		case len(p) == 0:
			return 0, nil
		}
		s.changed.Wait()
	}
	for n < len(p) && len(s.received) > 0 {
		block := s.received[0]
		copied := copy(p[n:], block[s.position:])
		n += copied
		if s.position += copied; s.position == len(block) {
			recycle(block)
			s.received[0], s.received, s.position = nil, s.received[1:], 0
		}
	}
	s.grant(n)
	return n, nil
}

// grant gives the peer credit for bytes that were read.
func (s *Stream) grant(n int) {
	s.consumed += n
	if s.lost != nil || s.peerEnded || s.consumed < s.window/4 {
		return
	}
	if s.pipe != nil && len(s.received) > 0 { // more data could not use the pipe yet
		return
	}
	if s.window == initialWindow {
		if s.total = min(s.total+s.consumed, bulkWindow); s.total > 2*initialWindow && s.conn.bulk < maxBulk {
			s.conn.bulk++
			s.window, s.consumed = bulkWindow, s.consumed+bulkWindow-initialWindow
		}
	}
	s.conn.send(packetCredit, s.id, s.consumed, nil)
	s.allowed, s.consumed = s.allowed+s.consumed, 0
}

// Write fails once the peer has closed the stream.
func (s *Stream) Write(p []byte) (int, error) {
	defer s.lockForWriting()()
	return s.enqueue(p)
}

func (s *Stream) lockForWriting() (unlock func()) {
	s.writing.Lock()
	s.conn.mu.Lock()
	return func() {
		s.conn.mu.Unlock()
		s.writing.Unlock()
	}
}

func (s *Stream) enqueue(p []byte) (n int, err error) {
	c := s.conn
	for {
		switch {
		case s.closed || s.ended:
			return n, net.ErrClosed
		case s.lost != nil:
			return n, s.lost
		case s.write.passed():
			return n, os.ErrDeadlineExceeded
		case n == len(p):
			return n, nil
		case s.credit == 0:
			s.changed.Wait()
		case c.queued() >= sendQueue:
			c.stalled[s] = struct{}{}
			s.changed.Wait()
		default:
			count := min(len(p)-n, s.credit, sendQueue)
			c.send(packetData, s.id, count, p[n:n+count])
			s.credit -= count
			if n += count; n == len(p) {
				return n, nil
			}
		}
	}
}

// WriteFrame sends one frame of a command's output, its header in the same batch as its payload.
func (s *Stream) WriteFrame(frame api.Frame) error {
	defer s.lockForWriting()()
	_, err := s.enqueue(api.AppendFrameHeader(make([]byte, 0, api.FrameHeaderSize), frame.Type, len(frame.Payload)))
	if err == nil {
		_, err = s.enqueue(frame.Payload)
	}
	return err
}

// CloseWrite tells the peer that no more bytes follow. Reading goes on.
func (s *Stream) CloseWrite() error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.end()
	return nil
}

func (s *Stream) end() {
	if !s.ended && !s.closed && s.lost == nil {
		s.conn.send(packetEnd, s.id, 0, nil)
	}
	s.ended = true
	s.changed.Broadcast()
}

// Close ends the stream in both directions. The peer reads what was written, then io.EOF.
func (s *Stream) Close() error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.end()
	s.forget()
	return nil
}

// Abort is Close for work that was cut short: unless CloseWrite came first, the
// peer reads an error in place of io.EOF. It cancels the context of the peer's handler.
func (s *Stream) Abort() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.forget()
}

func (s *Stream) forget() {
	if s.closed {
		return
	}
	c := s.conn
	if s.lost == nil {
		c.send(packetClose, s.id, 0, nil)
		delete(c.streams, s.id)
	}
	if s.window == bulkWindow {
		c.bulk--
	}
	for _, block := range s.received {
		recycle(block)
	}
	s.closed, s.received = true, nil
	s.schedule(&s.read, time.Time{})
	s.schedule(&s.write, time.Time{})
}

// lose records that the peer is gone. The caller holds conn.mu.
func (s *Stream) lose(cause error) {
	s.lost = cause
	delete(s.conn.streams, s.id)
	s.checkAbandoned()
	s.changed.Broadcast()
}

// checkAbandoned leaves a handler alone while it has yet to read what a peer sent before closing in good order.
func (s *Stream) checkAbandoned() {
	if s.abandon != nil && s.lost != nil && (s.sawEnd || !errors.Is(s.lost, errPeerClosed)) {
		s.abandon()
	}
}

func (s *Stream) onAbandon(cancel context.CancelFunc) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.abandon = cancel
	s.checkAbandoned()
}

// LocalAddr returns the connection's address.
func (s *Stream) LocalAddr() net.Addr { return s.conn.raw.LocalAddr() }

// RemoteAddr returns the connection's address.
func (s *Stream) RemoteAddr() net.Addr { return s.conn.raw.RemoteAddr() }

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(at time.Time) error { return s.setDeadlines(at, &s.read, &s.write) }

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(at time.Time) error { return s.setDeadlines(at, &s.read) }

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(at time.Time) error { return s.setDeadlines(at, &s.write) }

func (s *Stream) setDeadlines(at time.Time, deadlines ...*deadline) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for _, d := range deadlines {
		s.schedule(d, at)
	}
	return nil
}

func (s *Stream) schedule(d *deadline, at time.Time) {
	if d.timer != nil {
		d.timer.Stop()
	}
	if *d = (deadline{at: at}); !at.IsZero() && !s.closed {
		d.timer = time.AfterFunc(time.Until(at), func() {
			s.conn.mu.Lock()
			defer s.conn.mu.Unlock()
			s.changed.Broadcast()
		})
	}
	s.changed.Broadcast()
}
