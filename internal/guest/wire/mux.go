package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
)

// A packet is one byte of type, a four-byte stream id and a four-byte count, big-endian.
type packetType byte

const (
	packetOpen   packetType = iota + 1 // the server's ids are odd and the guest's even
	packetData                         // count bytes follow
	packetCredit                       // the peer may send count more bytes
	packetEnd                          // no more data follows
	packetClose                        // the stream is forgotten; unless packetEnd came first, it was cut short
	packetBusy                         // the stream was refused

	packetHeaderSize = 9
)

// A peer can make this end hold the windows of its streams and nothing more.
const (
	blockSize     = 32 << 10
	initialWindow = blockSize
	bulkWindow    = 1 << 20 // for streams that keep up with a lot of data
	maxBulk       = 16      // streams with that window

	sendQueue    = 256 << 10 // writers wait beyond this
	maxSendQueue = 4 << 20   // other packets do not, so only a peer that has stopped reading gets here
)

var (
	blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}
	queues = sync.Pool{New: func() any { return new([]byte) }}
)

var (
	errCutShort   = errors.New("the peer abandoned the stream")
	errPeerClosed = errors.New("the peer closed the stream")
	errBusy       = errors.New("too many calls at once")
)

// Conn is one end of a connection between a server and a guest.
type Conn struct {
	raw  net.Conn
	role role
	done chan struct{}

	mu       sync.Mutex // guards the streams' state too
	err      error      // why the connection ended
	streams  map[uint32]*Stream
	lastID   uint32
	bulk     int
	calls    int       // the peer's, waiting or being served
	incoming []*Stream // waiting
	arrived  sync.Cond
	queue    *[]byte // packets for flush to send; nil if there are none
	flushing bool
	stalled  map[*Stream]struct{} // waiting for room in the queue
}

// role is what differs between the two ends.
type role struct {
	parity     uint32 // of its own streams' ids
	maxCalls   int    // served at once
	maxRequest uint32
}

var (
	serverRole = role{parity: 1, maxCalls: 1024, maxRequest: 64 << 10}
	guestRole  = role{parity: 0, maxCalls: 4096, maxRequest: maxMessage}
)

func newConn(raw net.Conn, r role) *Conn {
	c := &Conn{
		raw: raw, role: r, lastID: r.parity, done: make(chan struct{}),
		streams: map[uint32]*Stream{}, stalled: map[*Stream]struct{}{},
	}
	c.arrived.L = &c.mu
	if socket, ok := raw.(*net.UnixConn); ok {
		_ = socket.SetWriteBuffer(2 * sendQueue) // so that a batch goes in one write; the kernel may grant less
	}
	go func() { _ = c.fail(c.receive()) }()
	return c
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Close ends the connection and every stream on it, dropping what has not been sent.
func (c *Conn) Close() error { return c.fail(net.ErrClosed) }

func (c *Conn) fail(cause error) error {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return nil
	}
	if errors.Is(cause, io.EOF) { // a stream's reader would take it for the stream's own end
		cause = io.ErrUnexpectedEOF
	}
	c.err = cause
	for _, s := range c.streams {
		s.lose(cause)
	}
	c.arrived.Broadcast()
	close(c.done)
	c.mu.Unlock()
	return c.raw.Close()
}

func (c *Conn) open() (*Stream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, c.err
	}
	for c.lastID += 2; c.streams[c.lastID] != nil; {
		c.lastID += 2
	}
	c.send(packetOpen, c.lastID, 0, nil)
	return c.newStream(c.lastID), nil
}

// accept returns the peer's next stream, or nil once the connection has ended.
// The caller calls release when it has served the stream.
func (c *Conn) accept() *Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.incoming) == 0 && c.err == nil {
		c.arrived.Wait()
	}
	if c.err != nil {
		return nil
	}
	s := c.incoming[0]
	c.incoming[0], c.incoming = nil, c.incoming[1:]
	return s
}

func (c *Conn) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls--
}

// send queues a packet, so that no caller ever waits on the network where it
// could not be interrupted. The caller holds c.mu.
func (c *Conn) send(kind packetType, id uint32, count int, data []byte) {
	if c.err != nil {
		return
	}
	if c.queue == nil {
		c.queue = queues.Get().(*[]byte)
	}
	*c.queue = append(appendHeader(*c.queue, kind, id, count), data...)
	if !c.flushing {
		c.flushing = true
		go c.flush()
	}
}

func appendHeader(to []byte, kind packetType, id uint32, count int) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(append(to, byte(kind)), id), uint32(count))
}

func (c *Conn) queued() int {
	if c.queue == nil {
		return 0
	}
	return len(*c.queue)
}

func (c *Conn) flush() {
	for {
		c.mu.Lock()
		batch := c.queue
		c.queue, c.flushing = nil, batch != nil
		for s := range c.stalled {
			s.changed.Broadcast()
		}
		clear(c.stalled)
		c.mu.Unlock()
		if batch == nil {
			return
		}
		if _, err := c.raw.Write(*batch); err != nil {
			_ = c.fail(err)
			return
		}
		*batch = (*batch)[:0]
		queues.Put(batch)
	}
}

// receive never waits for a stream's reader: flow control has made room for all that may arrive.
func (c *Conn) receive() error {
	in := bufio.NewReader(c.raw)
	var header [packetHeaderSize]byte
	for {
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return err
		}
		kind, id, count := packetType(header[0]), binary.BigEndian.Uint32(header[1:]), binary.BigEndian.Uint32(header[5:])
		var err error
		switch {
		case count > bulkWindow:
			err = violation("a count of %d", count)
		case kind == packetData:
			err = c.receiveData(in, id, c.receivePiped(in, id, int(count)))
		default:
			err = c.control(kind, id, int(count))
		}
		if err != nil {
			return err
		}
	}
}

func (c *Conn) receiveData(in io.Reader, id uint32, count int) error {
	for count > 0 {
		block := blocks.Get().(*[blockSize]byte)[:min(count, blockSize)]
		if _, err := io.ReadFull(in, block); err != nil {
			return err
		}
		count -= len(block)
		if err := c.deliver(id, block, count == 0); err != nil {
			return err
		}
	}
	return nil
}

// deliver wakes the reader once for each packet, as waking it costs more than copying a block.
func (c *Conn) deliver(id uint32, block []byte, endsPacket bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.streams[id]
	if s == nil { // closed at this end
		recycle(block)
		return nil
	}
	if s.allowed -= len(block); s.allowed < 0 || s.peerEnded {
		return violation("data that it had no credit for")
	}
	// Small packets share a block, or each would pin one.
	if last := len(s.received) - 1; last >= 0 && len(s.received[last])+len(block) <= blockSize {
		s.received[last] = append(s.received[last], block...)
		recycle(block)
	} else {
		s.received = append(s.received, block)
	}
	if endsPacket {
		s.changed.Broadcast()
	}
	return nil
}

func recycle(block []byte) { blocks.Put((*[blockSize]byte)(block[:blockSize])) }

func (c *Conn) control(kind packetType, id uint32, count int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.streams[id]
	switch {
	case c.err != nil:
		return c.err
	case c.queued() > maxSendQueue:
		return violation("calls whose answers it does not read")
	case kind < packetOpen || kind > packetBusy:
		return violation("a packet of type %d", kind)
	case kind == packetOpen && (s != nil || id%2 == c.role.parity):
		return violation("a stream id that it may not use")
	case kind == packetOpen && c.calls == c.role.maxCalls:
		c.send(packetBusy, id, 0, nil)
	case kind == packetOpen:
		c.calls++
		c.incoming = append(c.incoming, c.newStream(id))
		c.arrived.Signal()
	case s == nil: // closed at this end
	case kind == packetCredit:
		s.credit = min(s.credit+count, bulkWindow)
		s.changed.Broadcast()
	case kind == packetEnd:
		s.peerEnded = true
		s.changed.Broadcast()
	case kind == packetBusy:
		s.lose(errBusy)
	case s.peerEnded:
		s.lose(errPeerClosed)
	default:
		s.lose(errCutShort)
	}
	return nil
}

func violation(format string, args ...any) error {
	return fmt.Errorf("the peer broke the protocol with "+format, args...)
}
