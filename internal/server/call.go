package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/session"
)

// farewell is how long a call whose context has ended may go on writing, to say why.
const farewell = 500 * time.Millisecond

// call is one request by a known caller.
type call struct {
	// ctx ends when the caller leaves, their token ends or the server drains.
	ctx     context.Context
	caller  plan.Caller
	session *session.Session // set if the route has {session}
	request *http.Request
	// entry is the call's line in the audit log. Handlers set its Detail, which must never hold a secret.
	entry api.AuditEntry

	cancel   context.CancelCauseFunc
	server   *Server
	route    *route
	writer   http.ResponseWriter
	control  *http.ResponseController
	answered bool
	recorded bool
	spoiled  bool // a read was cut short, after which net/http would cancel the connection's later requests
	result   error
}

// serve takes a request through all that every route shares.
func (s *Server) serve(r *route, w http.ResponseWriter, request *http.Request, handler func(*call) error) {
	c := &call{ctx: request.Context(), request: request, server: s, route: r, writer: w, control: http.NewResponseController(w)}
	started := time.Now()
	err := c.run(handler)
	s.metrics.observeCall(r.id, outcome(err), time.Since(started))
	c.record(err)
	if outcome(err) == string(fault.Internal) && !c.answered {
		s.log.Error("a call failed", "route", r.id, "session", c.entry.Session, "error", err)
	}
	if c.spoiled {
		w.Header().Set("Connection", "close")
	}
	switch _, told := errors.AsType[toldError](err); {
	case told && !c.spoiled:
	case errors.Is(err, errDraining) || c.answered && (err != nil || c.spoiled):
		panic(http.ErrAbortHandler) // so that the answer cannot pass for a whole one
	case err != nil:
		refuse(w, request, statusOf(fault.KindOf(err)), err)
	case !c.answered:
		w.WriteHeader(r.status)
	}
}

func (c *call) run(handler func(*call) error) error {
	if c.route.access == anyone {
		return handler(c)
	}
	s := c.server
	release, err := c.identify()
	if err != nil {
		return err
	}
	defer release()
	if !c.caller.Operator {
		done, err := s.limits.admit(c.caller.User)
		if err != nil {
			c.recorded = true // a flood must not push the rest out of the log
			return later{err}
		}
		defer done()
	}
	if err := c.authorize(); err != nil {
		return err
	}
	if !s.traffic.enter() {
		c.writer.Header().Set("Connection", "close")
		return later{fault.New(fault.Unavailable, "the server is stopping").Fix("try again")}
	}
	defer s.traffic.leave()

	c.ctx, c.cancel = context.WithCancelCause(c.ctx)
	defer c.cancel(nil)
	defer c.unblockWhenDone()()
	return c.explain(handler(c))
}

// explain returns the reason why the call's context ended in place of the failure that followed from it.
func (c *call) explain(err error) error {
	if _, told := errors.AsType[toldError](err); err == nil || told || c.ctx.Err() == nil {
		return err
	}
	return context.Cause(c.ctx)
}

// unblockWhenDone ends the reads and writes of a call whose context has ended, should its peer have stalled.
func (c *call) unblockWhenDone() (stop func()) {
	set := make(chan struct{})
	unwatch := context.AfterFunc(c.ctx, func() {
		defer close(set)
		_ = c.control.SetWriteDeadline(time.Now().Add(farewell))
		if c.route.takes != "" {
			c.spoiled = c.control.SetReadDeadline(time.Now()) == nil
		}
	})
	return func() {
		if !unwatch() {
			<-set
		}
	}
}

type privateKey struct{}

// identify finds out who the caller is.
func (c *call) identify() (release func(), err error) {
	if c.ctx.Value(privateKey{}) != nil {
		c.caller, c.entry.User = plan.Operator, plan.Operator.User
		return func() {}, nil
	}
	scheme, secret, _ := strings.Cut(c.request.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, fault.New(fault.Unauthenticated, "the call has no token").
			Fix("send the header `Authorization: Bearer TOKEN`, with a token from `airlock token create`")
	}
	token, ctx, release, err := c.server.tokens.Admit(c.ctx, strings.TrimSpace(secret))
	if err != nil {
		return nil, err
	}
	c.ctx, c.caller = ctx, plan.Caller{User: token.User, Admin: token.Admin}
	c.entry.User, c.entry.Token = token.User, token.ID
	c.entry.Address, _, _ = net.SplitHostPort(c.request.RemoteAddr)
	return release, nil
}

func (c *call) authorize() (err error) {
	switch {
	case c.route.access == admins && !c.caller.Admin:
		return fault.New(fault.Denied, "only an admin may do this").Fix("use a token from `airlock token create --admin`, or run the command on the server")
	case c.route.access == operator && !c.caller.Operator:
		return fault.New(fault.Denied, "no token may do this").Fix("run the command on the server, without --remote")
	}
	if c.entry.Session = c.request.PathValue("session"); c.entry.Session != "" {
		if c.session, err = c.server.service.Sessions.Get(c.caller, c.entry.Session); err == nil {
			c.entry.Session = c.session.ID()
		}
	}
	return err
}

// record writes the call to the audit log, once. A refusal for want of rights is always written.
func (c *call) record(err error) {
	wanted := c.route.audit != auditNever || fault.Is(err, fault.Denied)
	// The per-user server has one caller, so only the tokens that it issues are of interest.
	wanted = wanted && (c.server.config.Shared || c.route.access == admins)
	if wanted && !c.recorded && c.entry.User != "" {
		c.entry.Action, c.entry.Outcome, c.recorded = c.route.id, outcome(err), true
		c.server.audit.Record(c.entry)
	}
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	}
	return string(fault.KindOf(err))
}

// accepts reports whether the caller asked for a media type by name.
func (c *call) accepts(mediaType string) bool {
	return strings.Contains(strings.ToLower(c.request.Header.Get("Accept")), mediaType)
}

// reply answers with JSON.
func (c *call) reply(value any) error {
	return json.NewEncoder(c.stream(jsonType)).Encode(value)
}

// stream starts the answer, unless it has started, and returns its body. What is written waits for flush or the handler's end.
func (c *call) stream(mediaType string) io.Writer {
	if !c.answered {
		c.answered = true
		header := c.writer.Header()
		header.Set("Content-Type", mediaType)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Accel-Buffering", "no")
		c.writer.WriteHeader(c.route.status)
	}
	return c.writer
}

func (c *call) flush() error { return c.control.Flush() }

func (c *call) writeLine(value any) error {
	return json.NewEncoder(c.stream(api.LinesContentType)).Encode(value)
}

// sendLine adds a line to a stream of JSON lines, at once.
func (c *call) sendLine(value any) error { return cmp.Or(c.writeLine(value), c.flush()) }

// resumable marks a stream that its client takes up again by itself. It does not
// delay a server that is leaving, and enters the audit log now and not at its end.
func (c *call) resumable() (done func()) {
	c.record(nil)
	return c.server.traffic.resumable(c.cancel)
}
