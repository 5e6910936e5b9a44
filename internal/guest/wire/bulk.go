package wire

import (
	"bufio"
	"errors"
	"io"
	"net"
)

// spliceAfter is how much a connection carries before it is worth a pipe. Without one, a download
// is copied six times more than it would be with no sandbox in the way.
const spliceAfter = 1 << 20

// SendFrom sends what conn yields, up to limit bytes. Nothing else may write to the stream
// meanwhile, and a peer that is frozen holds it up whatever the deadline.
func (s *Stream) SendFrom(conn net.Conn, limit int64) (readErr, writeErr error) {
	first := &io.LimitedReader{R: conn, N: min(limit, spliceAfter)}
	limit -= first.N
	if readErr, writeErr = pump(s, first); readErr != nil || writeErr != nil || first.N > 0 || limit == 0 {
		return readErr, writeErr
	}
	p := newPipe(conn, s.conn.raw)
	if p == nil {
		return pump(s, io.LimitReader(conn, limit))
	}
	defer p.close()
	for limit > 0 && writeErr == nil {
		var room int
		s.await(func() bool {
			room = s.credit
			return room > 0 || s.lost != nil || s.closed
		})
		n, err := p.fill(conn, int(min(limit, int64(max(room, 1)))))
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err, nil
		}
		limit -= int64(n)
		writeErr = s.sendPiped(p, n)
	}
	return nil, writeErr
}

// sendPiped stands in for flush, unless that is at work.
func (s *Stream) sendPiped(p *pipe, count int) error {
	c := s.conn
	c.mu.Lock()
	if c.flushing || s.closed || s.ended || s.lost != nil || s.credit < count {
		c.mu.Unlock()
		_, err := io.CopyN(s, p, int64(count))
		return err
	}
	c.flushing = true
	s.credit -= count
	c.mu.Unlock()

	_, err := c.raw.Write(appendHeader(nil, packetData, s.id, count))
	if err == nil {
		err = p.drain(c.raw, count)
	}
	if err != nil {
		_ = c.fail(err)
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flushing = c.queue != nil; c.flushing {
		go c.flush()
	}
	return nil
}

// deliverTo writes the stream's bytes to conn until they end.
func (s *Stream) deliverTo(conn net.Conn) (readErr, writeErr error) {
	first := &io.LimitedReader{R: s, N: spliceAfter}
	if readErr, writeErr = pump(conn, first); readErr != nil || writeErr != nil || first.N > 0 {
		return readErr, writeErr
	}
	p := newPipe(conn, s.conn.raw)
	if p == nil {
		return pump(conn, s)
	}
	defer p.close()
	s.conn.mu.Lock()
	s.pipe = p
	s.conn.mu.Unlock()
	overflow := &pipeFirst{stream: s, conn: conn}
	if readErr, writeErr = pump(conn, overflow); overflow.writeErr != nil {
		return nil, overflow.writeErr
	}
	return readErr, writeErr
}

// pipeFirst reads what did not fit in a stream's pipe, having drained to conn what came before it.
type pipeFirst struct {
	stream   *Stream
	conn     net.Conn
	writeErr error
}

func (r *pipeFirst) Read(buffer []byte) (int, error) {
	for s := r.stream; r.writeErr == nil; {
		var count int
		s.await(func() bool {
			count = s.piped
			return count > 0 || len(s.received) > 0 || s.peerEnded || s.lost != nil || s.closed
		})
		if count == 0 {
			return s.Read(buffer)
		}
		r.writeErr = s.pipe.drain(r.conn, count)
		s.conn.mu.Lock()
		if s.piped -= count; !s.closed {
			s.grant(count)
		}
		s.conn.mu.Unlock()
	}
	return 0, r.writeErr
}

// receivePiped moves what it can of a packet's data into its stream's pipe, and returns how much is left.
func (c *Conn) receivePiped(in *bufio.Reader, id uint32, count int) (left int) {
	c.mu.Lock()
	s := c.streams[id]
	usable := s != nil && s.pipe != nil && len(s.received) == 0 && count <= s.allowed && !s.peerEnded
	c.mu.Unlock()
	if left = count; !usable {
		return left
	}
	for n := 1; n > 0 && left > 0; left -= n {
		if ahead, _ := in.Peek(min(left, in.Buffered())); len(ahead) > 0 {
			n, _ = in.Discard(s.pipe.put(ahead))
		} else {
			n, _ = s.pipe.fill(c.raw, left) // reading the rest will meet the same error
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.allowed, s.piped = s.allowed-(count-left), s.piped+(count-left)
	s.changed.Broadcast()
	return left
}
