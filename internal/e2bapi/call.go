package e2bapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/jsonlimit"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/session"
)

const (
	bodyTimeout = time.Minute            // for a JSON body
	farewell    = 500 * time.Millisecond // in which a call that has been ended may say why
)

// style is the protocol in which a route answers.
type style int

const (
	rest style = iota
	unary
	streaming
)

// call is one request.
type call struct {
	*Door
	route   route
	ctx     context.Context // ends when the caller leaves or their token ends
	request *http.Request
	writer  http.ResponseWriter
	control *http.ResponseController
	entry   api.AuditEntry // its Detail must never hold a secret

	key     api.Token // on whose behalf the call is made
	public  bool      // by anyone
	sandbox *sandbox
	lease   *session.Lease // set, with guest, for the calls that go to a sandbox
	guest   *link.Guest
	cleanup []func()

	writing  sync.Mutex
	answered bool
}

func (c *call) caller() plan.Caller { return plan.Caller{User: c.key.User} }

func (c *call) later(f func()) { c.cleanup = append(c.cleanup, f) }

func (d *Door) serve(r route, w http.ResponseWriter, request *http.Request) {
	c := &call{Door: d, route: r, ctx: request.Context(), request: request, writer: w, control: http.NewResponseController(w)}
	started := time.Now()
	err := c.run()
	c.entry.Action, c.entry.User, c.entry.Token = "e2b-"+r.id, c.key.User, c.key.ID
	c.entry.Address, _, _ = net.SplitHostPort(request.RemoteAddr)
	d.host.Record(c.entry, r.audited, time.Since(started), err)
	switch {
	case r.style == streaming:
		c.endStream(err)
	case err == nil && !c.answered:
		w.WriteHeader(http.StatusNoContent)
	case err == nil:
	case c.answered:
		panic(http.ErrAbortHandler) // so that the answer cannot pass for a whole one
	default:
		c.fail(err)
	}
}

func (c *call) run() (err error) {
	defer func() {
		if err != nil && c.ctx.Err() != nil {
			err = context.Cause(c.ctx)
		}
		for _, cleanup := range slices.Backward(c.cleanup) {
			cleanup()
		}
	}()
	if err := c.identify(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	c.ctx = ctx
	c.later(func() { cancel(nil) })
	user := c.key.User
	if c.public {
		user += " public" // strangers must not use up the owner's allowance
	}
	leave, err := c.host.Enter(user, c.route.long, cancel)
	if err != nil {
		return err
	}
	c.later(leave)
	c.later(c.unblockWhenDone())
	if c.route.style != rest {
		if err := c.beginRPC(); err != nil {
			return err
		}
	}
	if c.route.proof == apiKey {
		return c.route.handler(c)
	}
	if err = c.enterSandbox(); err == nil {
		err = c.route.handler(c)
	}
	// A kill or a pause cuts calls short, and the SDKs tell that from other failures.
	if err != nil && c.ctx.Err() == nil && (fault.Is(err, fault.Unavailable) || c.guest == nil) {
		if fault.Is(c.sandbox.Settle(c.ctx), fault.NotFound) || c.sandbox.Term().Paused {
			return errGone
		}
	}
	return err
}

// enterSandbox holds the sandbox for the call, and resumes it if traffic may.
func (c *call) enterSandbox() error {
	if term := c.sandbox.Term(); term.Paused {
		if !c.sandbox.settings().AutoResume || c.route.id == "health" {
			return errGone
		}
		if _, err := c.sandbox.Resume(c.ctx, max(term.Length.Std(), defaultTimeout), false); err != nil {
			return err
		}
	}
	lease, err := c.sandbox.Use(c.ctx)
	if err != nil {
		return err
	}
	c.lease, c.guest = lease, lease.Guest
	c.later(lease.Release)
	return nil
}

// unblockWhenDone ends the reads and writes of a call that has been ended, should its peer have stalled.
func (c *call) unblockWhenDone() (stop func()) {
	set := make(chan struct{})
	unwatch := context.AfterFunc(c.ctx, func() {
		defer close(set)
		_ = c.control.SetWriteDeadline(time.Now().Add(farewell))
		_ = c.control.SetReadDeadline(time.Now().Add(farewell))
	})
	return func() {
		if !unwatch() {
			<-set
		}
	}
}

// read decodes a JSON body. An empty one leaves value as it is.
func (c *call) read[T any](value *T) error {
	_ = c.control.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(io.LimitReader(c.request.Body, int64(c.Config.Requests.MaxBody)+1))
	if err != nil {
		return fault.New(fault.Invalid, "read the request: %w", err)
	}
	_ = c.control.SetReadDeadline(time.Time{})
	if err := c.checkSize(int64(len(body))); err != nil || len(body) == 0 {
		return err
	}
	return decode(body, value)
}

func (c *call) checkSize(size int64) error {
	if limit := c.Config.Requests.MaxBody; size > int64(limit) {
		return fault.New(fault.TooLarge, "the request is over the limit of %s", limit).Fix("send large content as a file, or in parts")
	}
	return nil
}

// decode leaves the offending value, which may be a secret, out of its error.
func decode[T any](body []byte, value *T) error {
	if err := jsonlimit.Check(body); err != nil {
		return err
	}
	err := json.Unmarshal(body, value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fault.New(fault.Invalid, "the request's field %.80q does not hold a valid %s", mismatch.Field, mismatch.Type.Kind())
	} else if err != nil {
		return fault.New(fault.Invalid, "the request is malformed: %.200s", err.Error())
	}
	return nil
}

// begin starts the answer, unless it has started.
func (c *call) begin(status int, mediaType string) {
	if !c.answered {
		c.answered = true
		header := c.writer.Header()
		header.Set("Content-Type", mediaType)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Accel-Buffering", "no")
		c.writer.WriteHeader(status)
	}
}

func (c *call) reply(status int, value any) error {
	c.begin(status, "application/json")
	return json.NewEncoder(c.writer).Encode(value)
}

// push adds to a streamed answer. It is safe beside keepAlive.
func (c *call) push(mediaType string, data []byte, flush bool) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.begin(http.StatusOK, mediaType)
	if _, err := c.writer.Write(data); err != nil || !flush {
		return err
	}
	return c.control.Flush()
}

// keepAlive calls ping at intervals until the handler has returned.
func (c *call) keepAlive(first, interval time.Duration, ping func() error) {
	var pinging sync.Mutex
	var timer *time.Timer
	pinging.Lock()
	defer pinging.Unlock()
	timer = time.AfterFunc(first, func() {
		pinging.Lock()
		defer pinging.Unlock()
		if timer != nil && ping() == nil {
			timer.Reset(interval)
		}
	})
	c.later(func() {
		pinging.Lock()
		defer pinging.Unlock()
		timer.Stop()
		timer = nil
	})
}

// failure is an error as the control plane, the file API and the proxy give it.
type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// statusError gives an error another status than its kind's.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// The SDKs look for "was not found" and "port is not open".
var errGone = statusError{fault.New(fault.Unavailable, "The sandbox was not found"), http.StatusBadGateway}

func (c *call) failureOf(err error) failure {
	status := c.host.Status(fault.KindOf(err))
	if special, ok := errors.AsType[statusError](err); ok {
		status = special.status
	}
	return failure{status, fault.Describe(err)}
}

func (c *call) fail(err error) {
	c.dismissBody()
	refusal := c.failureOf(err)
	if refusal.Code == http.StatusTooManyRequests {
		c.writer.Header().Set("Retry-After", "1")
	}
	if c.route.style == unary && refusal.Code != http.StatusBadGateway {
		status, body := rpcFailureOf(err)
		_ = c.reply(status, body)
		return
	}
	_ = c.reply(refusal.Code, refusal)
}

// dismissBody deals with what is left of a failed call's body. A client that is cut
// off while it sends misses the error, but a stranger must not be waited for.
func (c *call) dismissBody() {
	const patience, limit = 2 * time.Second, 256 << 20
	if c.request.ContentLength == 0 {
		return
	}
	_ = c.control.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.CopyN(io.Discard, c.request.Body, limit); errors.Is(err, io.EOF) {
		_ = c.control.SetReadDeadline(time.Time{})
	} else {
		c.writer.Header().Set("Connection", "close")
	}
}
