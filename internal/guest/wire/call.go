package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// maxMessage bounds a request or a reply. Anything bigger travels as raw bytes after them.
const maxMessage = 16 << 20

// None is the request or the reply of a method that has none.
type None struct{}

// Method is a call's name together with the types of its request and reply.
type Method[Request, Reply any] string

type answer[Reply any] struct {
	Reply Reply      `json:"reply,omitzero"`
	Error *api.Error `json:"error,omitempty"`
}

// Stream carries one call's raw bytes.
type Stream struct {
	*yamux.Stream
	peer *Conn
}

// Peer returns the connection that the stream belongs to.
func (s *Stream) Peer() *Conn { return s.peer }

// CloseWrite tells the peer that no more bytes follow. Reading goes on.
func (s *Stream) CloseWrite() error { return s.Stream.Close() }

// Close ends the stream in both directions.
func (s *Stream) Close() error {
	_ = s.SetDeadline(time.Unix(1, 0))
	return s.Stream.Close()
}

// Call makes a call that carries no raw bytes.
func (m Method[Request, Reply]) Call(ctx context.Context, c *Conn, request Request) (Reply, error) {
	reply, stream, err := m.Open(ctx, c, request)
	if err == nil {
		_ = stream.Close()
	}
	return reply, err
}

// Open makes a call and returns its stream, which the caller closes. ctx
// covers only the wait for the reply.
func (m Method[Request, Reply]) Open(ctx context.Context, c *Conn, request Request) (_ Reply, _ *Stream, err error) {
	var got answer[Reply]
	opened, err := c.mux.OpenStream()
	if err != nil {
		return got.Reply, nil, m.broken(ctx, err)
	}
	stream := &Stream{Stream: opened, peer: c}
	defer closeOnError(stream, &err)
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()

	if err = writeMessage(stream, append([]byte{byte(len(m))}, m...), request); err == nil {
		err = readMessage(stream, maxMessage, &got)
	}
	if err != nil {
		return got.Reply, nil, m.broken(ctx, err)
	}
	if got.Error != nil {
		return got.Reply, nil, got.Error
	}
	return got.Reply, stream, nil
}

func (m Method[Request, Reply]) broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fault.New(fault.Unavailable, "the connection to the sandbox broke during %s: %w", string(m), err)
}

// Routes holds the handlers of one end of a connection.
type Routes map[string]func(context.Context, *Stream)

// Handle serves a method that carries no raw bytes.
func (m Method[Request, Reply]) Handle(routes Routes, handler func(context.Context, Request) (Reply, error)) {
	m.HandleStream(routes, func(ctx context.Context, request Request, accept func(Reply) *Stream) error {
		reply, err := handler(ctx, request)
		if err == nil {
			accept(reply)
		}
		return err
	})
}

// HandleStream serves a method with raw bytes. The handler either returns an
// error for the caller, or calls accept once to reply and get the stream, which
// is closed when the handler returns.
func (m Method[Request, Reply]) HandleStream(routes Routes, handler func(ctx context.Context, request Request, accept func(Reply) *Stream) error) {
	routes[string(m)] = func(ctx context.Context, stream *Stream) {
		var request Request
		accepted := false
		err := readMessage(stream, maxMessage, &request)
		if err == nil {
			err = handler(ctx, request, func(reply Reply) *Stream {
				accepted = true
				// If this fails, so does the handler's next use of the stream.
				_ = writeMessage(stream, nil, answer[Reply]{Reply: reply})
				return stream
			})
		}
		if err != nil && !accepted {
			refuse(stream, err)
		}
	}
}

func (r Routes) serve(ctx context.Context, stream *Stream) {
	defer stream.Close()
	var name [256]byte
	if _, err := io.ReadFull(stream, name[:1]); err != nil {
		return
	}
	method := name[1 : 1+int(name[0])]
	if _, err := io.ReadFull(stream, method); err != nil {
		return
	}
	if handler, ok := r[string(method)]; ok {
		handler(ctx, stream)
		return
	}
	refuse(stream, fault.New(fault.Unsupported, "the peer has no method %q", method))
}

func refuse(stream *Stream, err error) {
	_ = writeMessage(stream, nil, answer[None]{Error: api.ErrorOf(err)})
}

// writeMessage sends prefix, a length and value's JSON in one write.
func writeMessage[T any](w io.Writer, prefix []byte, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(prefix, uint32(len(body))), body...))
	return err
}

func readMessage[T any](r io.Reader, limit uint32, value *T) error {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length > limit {
		return fault.New(fault.TooLarge, "a message of %d bytes is over the limit of %d", length, limit)
	}
	// Memory follows the bytes that arrive, not the length that the peer claims.
	body, err := io.ReadAll(io.LimitReader(r, int64(length)))
	if err != nil {
		return err
	}
	return json.Unmarshal(body, value)
}

// WriteFrame sends one frame of a command's output.
func (s *Stream) WriteFrame(frame api.Frame) error {
	_, err := frame.WriteTo(s)
	return err
}

// Conclude tells the caller what became of the bytes that it sent.
func (s *Stream) Conclude(err error) {
	var verdict answer[None]
	if err != nil {
		verdict.Error = api.ErrorOf(err)
	}
	_ = writeMessage(s, nil, verdict)
}

// Upload makes a call, sends all of r, and waits for the handler's Conclude.
func (m Method[Request, Reply]) Upload(ctx context.Context, c *Conn, request Request, r io.Reader) error {
	_, stream, err := m.Open(ctx, c, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	if _, err := io.Copy(stream, r); err != nil {
		return err
	}
	_ = stream.CloseWrite()
	var verdict answer[None]
	if err := readMessage(stream, maxMessage, &verdict); err != nil {
		return m.broken(ctx, err)
	}
	if verdict.Error != nil {
		return verdict.Error
	}
	return nil
}
