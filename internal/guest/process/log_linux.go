package process

import (
	"context"
	"io"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
)

const (
	bufferSize = 256 << 10
	logHead    = 64 << 10
	logTail    = 2 << 20
	// inFlight exceeds what a server may hold of a reader's bytes. So much is kept
	// behind each reader, up to maxWeight, so that its client can resume.
	inFlight      = 1<<20 + 2*bufferSize
	maxWeight     = 4 * logTail
	maxLag        = 2 * bufferSize // of the slowest reader, before the command has to wait
	chunkOverhead = 64

	// How long a follower's place is kept after its stream broke, and after its server's connection did.
	reconnectPatience = 3 * time.Second
	restartPatience   = time.Minute
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// chunk is a run of bytes from one stream. Bytes never change once they are in a chunk.
type chunk struct {
	start int64
	kind  api.FrameType
	data  []byte
}

func (c chunk) end() int64  { return c.start + int64(len(c.data)) }
func (c chunk) weight() int { return cap(c.data) + chunkOverhead }

// outputLog holds the start and the latest part of a command's output, and
// whatever a live reader has yet to send.
type outputLog struct {
	mu      sync.Mutex
	changed sync.Cond
	chunks  []chunk
	head    int // how many chunks are never evicted
	weight  int
	end     int64
	readers []*reader
	exit    *api.Exit
}

func newLog() *outputLog {
	l := &outputLog{}
	l.changed.L = &l.mu
	return l
}

// add takes over buf, of which n bytes are output.
func (l *outputLog) add(kind api.FrameType, buf *[bufferSize]byte, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.changed.Broadcast()
	if n > bufferSize/2 && l.end >= logHead {
		l.push(chunk{l.end, kind, buf[:n]})
	} else {
		l.copyIn(kind, buf[:n])
		buffers.Put(buf)
	}
	l.evict()
}

func (l *outputLog) copyIn(kind api.FrameType, data []byte) {
	size := len(data)
	if len(l.chunks) > 0 {
		if last := &l.chunks[len(l.chunks)-1]; last.kind == kind && last.end() == l.end {
			n := min(len(data), cap(last.data)-len(last.data))
			last.data, data = append(last.data, data[:n]...), data[n:]
			l.end += int64(n)
			size = max(len(data), min(2*cap(last.data), bufferSize))
		}
	}
	switch {
	case len(data) == 0:
	case l.head == len(l.chunks) && l.weight < logHead && l.end < logHead:
		n := min(len(data), logHead-l.weight)
		l.push(chunk{l.end, kind, append(make([]byte, 0, min(size, logHead-l.weight)), data[:n]...)})
		l.head++
		l.copyIn(kind, data[n:])
	case size == bufferSize:
		l.push(chunk{l.end, kind, append(buffers.Get().(*[bufferSize]byte)[:0], data...)})
	default:
		l.push(chunk{l.end, kind, append(make([]byte, 0, size), data...)})
	}
}

func (l *outputLog) push(c chunk) {
	l.chunks = append(l.chunks, c)
	l.weight += c.weight()
	l.end = c.end()
}

func (l *outputLog) evict() {
	sent, dropped := l.sent(), 0
	for _, oldest := range l.chunks[l.head:max(l.head, len(l.chunks)-1)] {
		mayBeLost := len(l.readers) > 0 && oldest.end() > sent-inFlight && l.weight <= maxWeight
		if l.weight <= logHead+logTail || oldest.end() > sent || mayBeLost {
			break
		}
		l.weight -= oldest.weight()
		dropped++
		if cap(oldest.data) == bufferSize {
			buffers.Put((*[bufferSize]byte)(oldest.data[:bufferSize]))
		}
	}
	if dropped > 0 { // the head moves up, as it may be far shorter than the tail
		copy(l.chunks[dropped:], l.chunks[:l.head])
		clear(l.chunks[:dropped])
		l.chunks = l.chunks[dropped:]
	}
}

// sent returns the offset that every reader has passed.
func (l *outputLog) sent() int64 {
	offset := l.end
	for _, r := range l.readers {
		offset = min(offset, r.offset)
	}
	return offset
}

// awaitReaders is the back-pressure on a command.
func (l *outputLog) awaitReaders() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.end-l.sent() >= maxLag {
		l.changed.Wait()
	}
}

func (l *outputLog) finish(exit api.Exit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.exit = &exit
	for _, r := range l.readers {
		r.until = min(r.until, l.end)
	}
	l.changed.Broadcast()
}

func (l *outputLog) state() (end int64, weight int, exit *api.Exit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end, l.weight, l.exit
}

// shrink cuts a log that nobody reads down to about limit, half from each end.
func (l *outputLog) shrink(limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.weight <= limit || len(l.readers) > 0 {
		return
	}
	var head, tail []chunk
	var headEnd int64
	room := limit / 2
	for _, c := range l.chunks {
		if room -= chunkOverhead; room <= 0 || c.start != headEnd {
			break
		}
		c.data = exactCopy(c.data[:min(len(c.data), room)])
		head, headEnd, room = append(head, c), c.end(), room-len(c.data)
	}
	l.weight, room = 0, limit/2
	for _, c := range slices.Backward(l.chunks) {
		if room -= chunkOverhead; room <= 0 || c.end() <= headEnd {
			break
		}
		from := max(c.start, headEnd, c.end()-int64(room))
		c.start, c.data = from, exactCopy(c.data[from-c.start:])
		tail, room = append(tail, c), room-len(c.data)
	}
	slices.Reverse(tail)
	l.chunks, l.head = slices.Concat(head, tail), len(head)
	for _, c := range l.chunks {
		l.weight += c.weight()
	}
}

func exactCopy(data []byte) []byte { return append(make([]byte, 0, len(data)), data...) }

// reader holds a place in a command's output. Until it is closed nothing after
// that place is dropped, and the command waits if the reader falls behind.
type reader struct {
	log   *outputLog
	early bool // stops short of the exit
	// Guarded by log.mu.
	offset, until int64
	closed        bool
	relieved      chan struct{} // set while it only keeps a place; closed when a follower comes
}

const forever = 1<<63 - 1

func (l *outputLog) attach(offset int64, follow bool) *reader {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &reader{log: l, offset: min(offset, l.end), until: l.end}
	if l.exit == nil {
		if r.early = !follow; follow {
			r.until = forever
		}
	}
	for _, other := range l.readers {
		if follow && other.relieved != nil {
			close(other.relieved)
			other.relieved = nil
		}
	}
	l.readers = append(l.readers, r)
	return r
}

// keepPlace closes a reader that was cut off, once its client has come back or
// has had time to. Until then a busy command waits, and its output is not lost.
func (r *reader) keepPlace(serverGone <-chan struct{}) {
	relieved := make(chan struct{})
	r.log.mu.Lock()
	r.relieved = relieved
	r.log.mu.Unlock()
	go func() {
		defer r.close()
		select {
		case <-relieved:
		case <-time.After(reconnectPatience):
		case <-serverGone:
			select {
			case <-relieved:
			case <-time.After(restartPatience):
			}
		}
	}()
}

// copyTo passes frames to send, the last being the exit, unless the reader does not
// follow a running command. It reports whether it got that far.
func (r *reader) copyTo(ctx context.Context, send func(api.Frame) error) bool {
	defer context.AfterFunc(ctx, r.wake)()
	for passed := int64(0); ; {
		frame, length, err := r.next(passed)
		if err != nil || send(frame) != nil {
			return false
		}
		if frame.Type == api.FrameExit {
			return true
		}
		passed = length
	}
}

// next moves past the previous frame, whose payload was pinned until now, and
// returns the following one with the number of bytes that it stands for.
func (r *reader) next(passed int64) (api.Frame, int64, error) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	r.offset += passed
	l.changed.Broadcast()
	for r.offset == l.end && r.until == forever && !r.closed {
		l.changed.Wait()
	}
	switch {
	case r.closed, r.offset >= r.until && r.early:
		return api.Frame{}, 0, io.EOF
	case r.offset >= r.until:
		return api.JSONFrame(api.FrameExit, *l.exit), 0, nil
	}
	i := sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i].end() > r.offset })
	resume := r.until
	if i < len(l.chunks) {
		resume = min(resume, l.chunks[i].start)
	}
	if gap := min(resume, l.end) - r.offset; gap > 0 {
		return api.JSONFrame(api.FrameGap, gap), gap, nil
	}
	c := l.chunks[i]
	data := c.data[r.offset-c.start : min(c.end(), r.until)-c.start]
	return api.Frame{Type: c.kind, Payload: data}, int64(len(data)), nil
}

func (r *reader) wake() {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.closed = true
	r.log.changed.Broadcast()
}

func (r *reader) close() {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readers = slices.DeleteFunc(l.readers, func(other *reader) bool { return other == r })
	l.evict()
	l.changed.Broadcast()
}
