package tree

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"github.com/airlock-run/airlock/internal/fault"
)

// On a stream, a number is a varint, a manifest is a number and that many
// bytes, and content is a run of such pieces ended by an empty one, so that a
// file may change its size while it is sent.

// StreamBuffer is a good size for the buffers of a stream.
const StreamBuffer = 256 << 10

// WriteNumber writes one number. An error stays in w until it is flushed.
func WriteNumber(w *bufio.Writer, n int) {
	_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(n)))
}

// ReadNumber reads one number, which must not be over limit.
func ReadNumber(r *bufio.Reader, limit int) (int, error) {
	n, err := binary.ReadUvarint(r)
	if err != nil {
		return 0, cutOff(err)
	}
	if n > uint64(limit) {
		return 0, fault.New(fault.TooLarge, "the stream of files holds the number %d where the limit is %d", n, limit)
	}
	return int(n), nil
}

func cutOff(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fault.New(fault.Invalid, "the stream of files broke off: %w", err)
}

// WriteDelta writes a delta, or a whole manifest as the delta from nothing.
func WriteDelta(w *bufio.Writer, delta Delta, fields Fields) {
	data := Manifest(delta).Encode(fields)
	WriteNumber(w, len(data))
	_, _ = w.Write(data)
}

// Reserve hears the size of a list that is about to be read, and may wait for memory to hold it.
type Reserve func(entries int) error

// entryMemory is about what an Entry takes. Long paths count as further entries.
const entryMemory = 128

// Weight is the number of ordinary entries that take about as much memory as m.
func (m Manifest) Weight() int {
	text := 0
	for i := range m {
		text += len(m[i].Path) + len(m[i].Target) + len(m[i].Link)
	}
	return max(len(m), text/entryMemory)
}

// ReadDelta reads what WriteDelta wrote. Manifest.Apply validates it. reserve may be nil.
func ReadDelta(r *bufio.Reader, reserve Reserve) (Delta, error) {
	length, err := ReadNumber(r, maxEncoded)
	if err != nil {
		return nil, err
	}
	if head, _ := r.Peek(min(length, 1+binary.MaxVarintLen64)); len(head) > 0 && reserve != nil {
		count, _ := binary.Uvarint(head[1:]) // AppendDecoded checks it
		if err := reserve(max(int(min(count, MaxEntries)), length/entryMemory)); err != nil {
			return nil, err
		}
	}
	// Memory follows the bytes that arrive, not the length that the peer claims.
	var data []byte
	for have := 0; have < length; have = len(data) {
		data = append(data, make([]byte, min(length-have, max(have, 4<<20)))...)
		if _, err := io.ReadFull(r, data[have:]); err != nil {
			return nil, cutOff(err)
		}
	}
	entries, err := AppendDecoded(nil, data)
	return Delta(entries), err
}

// WriteContent writes all of content, whose size need not be known.
func WriteContent(w *bufio.Writer, content io.Reader) (int64, error) {
	size, err := copyBuffered(pieceWriter{w}, content)
	WriteNumber(w, 0)
	return size, err
}

type pieceWriter struct{ w *bufio.Writer }

func (p pieceWriter) Write(piece []byte) (int, error) {
	WriteNumber(p.w, len(piece))
	return p.w.Write(piece)
}

// ReadContent returns a reader of what WriteContent wrote. The caller reads it to its end.
func ReadContent(r *bufio.Reader) io.Reader { return &pieceReader{r: r} }

type pieceReader struct {
	r     *bufio.Reader
	left  int
	ended bool
}

func (p *pieceReader) Read(buf []byte) (n int, err error) {
	if p.left == 0 && !p.ended {
		if p.left, err = ReadNumber(p.r, len(buffer{})); err != nil {
			return 0, err
		}
		p.ended = p.left == 0
	}
	if p.ended {
		return 0, io.EOF
	}
	n, err = p.r.Read(buf[:min(len(buf), p.left)])
	if p.left -= n; err != nil {
		return n, cutOff(err)
	}
	return n, nil
}
