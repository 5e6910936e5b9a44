package wire

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Routes holds the handlers of one end of a connection. A handler's context
// ends when its caller has given up or the connection is lost.
type Routes map[string]func(context.Context, *Stream)

// Serve answers the peer's calls until the connection ends, which it also does
// when ctx does. It then waits for the handlers.
func (c *Conn) Serve(ctx context.Context, routes Routes) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for stream := c.accept(); stream != nil; stream = c.accept() {
		handlers.Go(func() {
			defer c.release()
			routes.serve(ctx, stream)
		})
	}
}

func (r Routes) serve(ctx context.Context, stream *Stream) {
	defer stream.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream.onAbandon(cancel)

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
	stream.Conclude(fault.New(fault.Unsupported, "the peer has no method %q", method))
}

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
// error for the caller, or calls accept once to reply and get the stream. When
// the handler returns, the stream is closed, or aborted if there is an error.
func (m Method[Request, Reply]) HandleStream(routes Routes, handler func(ctx context.Context, request Request, accept func(Reply) *Stream) error) {
	routes[string(m)] = func(ctx context.Context, stream *Stream) {
		var request Request
		accepted := false
		err := readMessage(stream, stream.conn.role.maxRequest, &request)
		if err == nil {
			err = handler(ctx, request, func(reply Reply) *Stream {
				accepted = true
				if err := writeMessage(stream, answer[Reply]{Reply: reply}); err != nil {
					stream.Conclude(err)
					_ = stream.Close() // so that the handler's next use of it fails
				}
				return stream
			})
		}
		switch {
		case err == nil:
		case accepted:
			stream.Abort()
		default:
			stream.Conclude(err)
		}
	}
}

// Rehearse builds the codecs of the method's messages, which takes far longer than using them.
func (m Method[Request, Reply]) Rehearse() {
	var messages bytes.Buffer
	_ = writeMessage(&messages, *new(Request))
	_ = readMessage(&messages, maxMessage, new(Request))
	_ = writeMessage(&messages, answer[Reply]{})
	_ = writeMessage(&messages, *new(Reply))
}

// Conclude tells the caller of Upload what became of the bytes that it sent.
func (s *Stream) Conclude(err error) {
	var verdict answer[None]
	if err != nil {
		verdict.Error = api.ErrorOf(err)
	}
	_ = writeMessage(s, verdict)
}
