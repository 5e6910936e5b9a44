package wire

import (
	"context"
	"errors"
	"io"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const maxErrorText = 8 << 10

// None is the request or the reply of a method that has none.
type None struct{}

// Method is a call's name together with the types of its request and reply.
type Method[Request, Reply any] string

type answer[Reply any] struct {
	Reply Reply      `json:"reply,omitzero"`
	Error *api.Error `json:"error,omitempty"`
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
func (m Method[Request, Reply]) Open(ctx context.Context, c *Conn, request Request) (Reply, *Stream, error) {
	var none Reply
	if ctx.Err() != nil {
		return none, nil, context.Cause(ctx)
	}
	body, err := api.MarshalRequest(request)
	if err != nil {
		return none, nil, err
	}
	stream, err := c.open()
	if err != nil {
		return none, nil, m.broken(ctx, err)
	}
	unwatch := context.AfterFunc(ctx, stream.Abort)
	var got answer[Reply]
	// A peer that refuses a request may close before it has read it all.
	if err = writeBody(stream, append([]byte{byte(len(m))}, m...), body); err == nil || errors.Is(err, errPeerClosed) {
		err = readMessage(stream, maxMessage, &got)
	}
	if !unwatch() || err != nil {
		err = m.broken(ctx, err)
	} else {
		err = PeerError(got.Error)
	}
	if err != nil {
		stream.Abort()
		return none, nil, err
	}
	return got.Reply, stream, nil
}

// Upload makes a call, sends r, and returns what the handler gave to Conclude.
// If r or ctx fails, the handler reads an error in place of the end.
func (m Method[Request, Reply]) Upload(ctx context.Context, c *Conn, request Request, r io.Reader) error {
	_, stream, err := m.Open(ctx, c, request)
	if err != nil {
		return err
	}
	defer stream.Abort()
	defer context.AfterFunc(ctx, stream.Abort)()
	if err, _ := pump(stream, r); err != nil { // the verdict explains a failed write
		return err
	}
	_ = stream.CloseWrite()
	var verdict answer[None]
	if err := readMessage(stream, maxMessage, &verdict); err != nil {
		return m.broken(ctx, err)
	}
	return PeerError(verdict.Error)
}

// PeerError returns an error that the peer sent, if any, cut to size. A guest cannot speak for the
// server's own checks, so it cannot claim kinds such as unauthenticated.
func PeerError(sent *api.Error) error {
	if sent == nil {
		return nil
	}
	kind := fault.Kind(sent.Code)
	switch kind {
	case fault.Invalid, fault.Denied, fault.NotFound, fault.Exists, fault.Conflict, fault.TooLarge, fault.Exhausted, fault.Unsupported, fault.Unavailable:
	default:
		kind = fault.Internal
	}
	return fault.New(kind, "%.*s", maxErrorText, sent.Message).Fix("%.*s", maxErrorText, sent.Hint)
}

func (m Method[Request, Reply]) broken(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case fault.Is(err, fault.TooLarge):
		return err
	case errors.Is(err, errBusy):
		return fault.New(fault.Exhausted, "%s: %w", string(m), err).Fix("close some streams or connections")
	}
	return fault.New(fault.Unavailable, "the connection to the sandbox broke during %s: %.*s", string(m), maxErrorText, err.Error())
}
