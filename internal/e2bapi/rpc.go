package e2bapi

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// The daemon speaks the Connect protocol in JSON. A streamed message has a byte of flags and four of length before it.
const (
	streamType  = "application/connect+json"
	frameHeader = 5
	endOfStream = 2
)

var errDeadline = errors.New("the deadline has passed")

type none struct{}

func unaryRoute[In, Out any](id, method string, audited bool, handler func(*call, In) (Out, error)) route {
	return route{id: id, pattern: "POST /" + method, proof: accessToken, style: unary, audited: audited, handler: func(c *call) error {
		var in In
		if err := c.read(&in); err != nil {
			return err
		}
		out, err := handler(c, in)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, out)
	}}
}

// streamRoute is for a call whose handler gets the first message, and answers through send.
func streamRoute[In any](id, method string, handler func(*call, In) error) route {
	return route{id: id, pattern: "POST /" + method, proof: accessToken, style: streaming, audited: true, long: true, handler: func(c *call) error {
		var in In
		if err := c.receive(&in); errors.Is(err, io.EOF) {
			return fault.New(fault.Invalid, "the request has no message")
		} else if err != nil {
			return err
		}
		return handler(c, in)
	}}
}

// beginRPC checks a call's codec and applies its deadline.
func (c *call) beginRPC() error {
	wanted := map[style]string{unary: "application/json", streaming: streamType}[c.route.style]
	if got, _, _ := mime.ParseMediaType(c.request.Header.Get("Content-Type")); got != wanted && c.route.pattern != "/" {
		return statusError{fault.New(fault.Unsupported, "the call's content type must be %s", wanted), http.StatusUnsupportedMediaType}
	}
	timeout, err := c.rpcTimeout()
	if timeout > 0 {
		ctx, cancel := context.WithTimeoutCause(c.ctx, timeout, errDeadline)
		c.ctx = ctx
		c.later(cancel)
	}
	return err
}

func (c *call) rpcTimeout() (time.Duration, error) {
	text := c.request.Header.Get("Connect-Timeout-Ms")
	millis, err := strconv.ParseUint(text, 10, 40)
	if err != nil && text != "" {
		return 0, fault.New(fault.Invalid, "Connect-Timeout-Ms is not a number of up to ten digits")
	}
	return time.Duration(millis) * time.Millisecond, nil
}

// receive reads a streamed message. It returns io.EOF only between messages.
func (c *call) receive[T any](message *T) error {
	var header [frameHeader]byte
	if _, err := io.ReadFull(c.request.Body, header[:]); err == io.EOF {
		return err
	} else if err != nil {
		return fault.New(fault.Invalid, "a message's header is cut short")
	}
	length := int64(binary.BigEndian.Uint32(header[1:]))
	if header[0] != 0 {
		return fault.New(fault.Invalid, "a message has the flags %d, and none are supported", header[0])
	}
	if err := c.checkSize(length); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(c.request.Body, length))
	if err != nil || int64(len(body)) < length {
		return fault.New(fault.Invalid, "a message of %d bytes ends after %d", length, len(body))
	}
	return decode(body, message)
}

// frame completes a message that was appended to room for its header.
func frame(flags byte, message []byte) []byte {
	message[0] = flags
	binary.BigEndian.PutUint32(message[1:], uint32(len(message)-frameHeader))
	return message
}

func encodeFrame(flags byte, message any) []byte {
	encoded, _ := json.Marshal(message) // every message is of plain fields
	return frame(flags, append(make([]byte, frameHeader, frameHeader+len(encoded)), encoded...))
}

func (c *call) send(message any, flush bool) error {
	return c.push(streamType, encodeFrame(0, message), flush)
}

// beginStream sends a stream's first message, and from then on ping as often as the client asks.
func (c *call) beginStream(first, ping any) error {
	// Only once the body has ended does net/http notice a client that leaves.
	if n, _ := io.CopyN(io.Discard, c.request.Body, 1); n > 0 {
		c.writer.Header().Set("Connection", "close")
	}
	err := c.send(first, true)
	interval := 90 * time.Second
	if seconds, err := strconv.ParseUint(c.request.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		interval = time.Duration(seconds) * time.Second
	}
	c.keepAlive(interval, interval, func() error { return c.send(ping, true) })
	return err
}

func (c *call) endStream(err error) {
	if _, isHTTP := errors.AsType[statusError](err); isHTTP && !c.answered {
		c.fail(err)
		return
	}
	var end struct {
		Error *rpcFailure `json:"error,omitempty"`
	}
	if err != nil {
		if !c.answered {
			c.dismissBody()
		}
		_, body := rpcFailureOf(err)
		end.Error = &body
	}
	_ = c.push(streamType, encodeFrame(endOfStream, end), false)
}

type rpcFailure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

var rpcCodes = map[fault.Kind]struct {
	name   string
	status int
}{
	fault.Invalid:         {"invalid_argument", http.StatusBadRequest},
	fault.Unauthenticated: {"unauthenticated", http.StatusUnauthorized},
	fault.Denied:          {"permission_denied", http.StatusForbidden},
	fault.NotFound:        {"not_found", http.StatusNotFound},
	fault.Exists:          {"already_exists", http.StatusConflict},
	fault.Conflict:        {"failed_precondition", http.StatusBadRequest},
	fault.TooLarge:        {"resource_exhausted", http.StatusTooManyRequests},
	fault.Exhausted:       {"resource_exhausted", http.StatusTooManyRequests},
	fault.Unsupported:     {"unimplemented", http.StatusNotImplemented},
	fault.Unavailable:     {"unavailable", http.StatusServiceUnavailable},
}

func rpcFailureOf(err error) (status int, _ rpcFailure) {
	code, known := rpcCodes[fault.KindOf(err)]
	if errors.Is(err, errDeadline) {
		code.name, code.status = "deadline_exceeded", http.StatusGatewayTimeout
	} else if !known {
		code.name, code.status = "internal", http.StatusInternalServerError
	}
	if special, ok := errors.AsType[statusError](err); ok {
		code.status = special.status
	}
	return code.status, rpcFailure{code.name, fault.Describe(err)}
}
