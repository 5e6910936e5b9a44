package api

import (
	"encoding/binary"
	"encoding/json"
	"io"

	"github.com/airlock-run/airlock/internal/fault"
)

// FrameContentType is the media type of a command's output stream. Each frame
// is one byte of type, a four-byte big-endian length, and that many bytes.
//
// A stream starts with FrameStarted and ends with FrameExit or FrameError. An
// offset counts the bytes of stdout and stderr together, gaps included.
const FrameContentType = "application/vnd.airlock.frames"

// FrameType says what a frame holds.
type FrameType byte

// The types of frame.
const (
	FrameStarted FrameType = 1 // a Process in JSON, whose Offset is where this stream starts
	FrameStdout  FrameType = 2 // bytes; a terminal has only these
	FrameStderr  FrameType = 3 // bytes
	FrameGap     FrameType = 4 // a JSON number: so many bytes have left the bounded log
	FrameExit    FrameType = 5 // an Exit in JSON
	FrameError   FrameType = 6 // an Error in JSON: the stream failed, not the command
)

// The sizes of a frame's parts.
const (
	FrameHeaderSize = 5
	MaxFramePayload = 4 << 20
)

// Frame is one piece of a command's output stream.
type Frame struct {
	Type    FrameType
	Payload []byte
}

// JSONFrame returns a frame of one of the types that hold JSON.
func JSONFrame[T Process | int64 | Exit | Error](kind FrameType, value T) Frame {
	payload, _ := json.Marshal(value) // none of these types can fail
	return Frame{Type: kind, Payload: payload}
}

// AppendFrameHeader appends the header of a frame whose payload has the given length.
func AppendFrameHeader(dst []byte, kind FrameType, length int) []byte {
	return binary.BigEndian.AppendUint32(append(dst, byte(kind)), uint32(length))
}

// WriteTo writes the frame's header and then its payload.
func (f Frame) WriteTo(w io.Writer) (int64, error) {
	header, err := w.Write(AppendFrameHeader(make([]byte, 0, FrameHeaderSize), f.Type, len(f.Payload)))
	if err != nil {
		return int64(header), err
	}
	payload, err := w.Write(f.Payload)
	return int64(header + payload), err
}

// FrameReader splits a stream into frames.
type FrameReader struct {
	r   io.Reader
	buf []byte
}

// NewFrameReader returns a reader of the frames in r. It does not read ahead.
func NewFrameReader(r io.Reader) *FrameReader { return &FrameReader{r: r} }

// Next returns the next frame, whose payload is valid until the following
// call. It returns io.EOF only between frames.
func (r *FrameReader) Next() (Frame, error) {
	var header [FrameHeaderSize]byte
	if _, err := io.ReadFull(r.r, header[:]); err != nil {
		return Frame{}, err
	}
	length := binary.BigEndian.Uint32(header[1:])
	if length > MaxFramePayload {
		return Frame{}, fault.New(fault.TooLarge, "an output frame of %d bytes is over the limit of %d", length, MaxFramePayload)
	}
	if cap(r.buf) < int(length) {
		r.buf = make([]byte, max(int(length), 2*cap(r.buf)))
	}
	payload := r.buf[:length]
	if _, err := io.ReadFull(r.r, payload); err != nil {
		if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		return Frame{}, err
	}
	return Frame{Type: FrameType(header[0]), Payload: payload}, nil
}
