package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/session"
)

type createInput struct {
	IdempotencyKey string `header:"Idempotency-Key" maxLength:"255" doc:"Repeating a call with the same key returns the session of the first."`
	Body           api.CreateRequest
}

type removeInput struct {
	Force bool `query:"force" doc:"Drop changes that were not applied."`
}

type eventsInput struct {
	After  int64 `query:"after" minimum:"0" doc:"Only events with a higher seq."`
	Follow bool  `query:"follow" doc:"Go on until the session is removed."`
}

func (s *Server) sessionRoutes() {
	const one = "/v1/sessions/{session}"
	s.handle(route{
		id: "create-session", pattern: "POST /v1/sessions", summary: "Make a session, and stream its progress if Accept asks for lines",
		status: http.StatusCreated, gives: []media{jsonOf[api.Session](), linesOf[api.Progress]()},
	}, s.createSession)
	s.handleJSON(route{id: "list-sessions", pattern: "GET /v1/sessions", summary: "List sessions, newest first"}, s.listSessions)
	s.handleJSON(route{id: "get-session", pattern: "GET " + one, summary: "Describe a session"},
		func(c *call, _ *none) (api.Session, error) { return c.session.Info(), nil })
	s.handle(route{id: "remove-session", pattern: "DELETE " + one, summary: "Delete a session and its files"},
		func(c *call, in *removeInput) error {
			if in.Force {
				c.entry.Detail = "forced"
			}
			return c.session.Remove(c.ctx, in.Force)
		})
	s.handle(route{id: "park-session", pattern: "POST " + one + "/park", summary: "End a session's processes and keep its files"},
		func(c *call, _ *none) error { return c.session.Park(c.ctx) })
	s.handle(route{id: "pin-session", pattern: "PUT " + one + "/pin", summary: "Keep a session's files from expiring, or let them"},
		func(c *call, in *body[api.PinRequest]) error { return c.session.Pin(c.ctx, in.Body.Pinned) })
	s.handleJSON(route{id: "end-session", pattern: "POST " + one + "/end", summary: "Park a session whose workspace was written to, and remove any other"},
		func(c *call, _ *none) (ended api.Ended, err error) {
			if egress, err := c.session.Egress(c.ctx); err == nil { // an unreadable log must not keep a session from ending
				ended.Refused = egress.Refused()
			}
			if ended.Kept, err = c.session.End(c.ctx); ended.Kept {
				ended.Session = c.session.Info()
			}
			return ended, err
		})
	s.handleJSON(route{id: "get-usage", pattern: "GET " + one + "/usage", summary: "Report what a session's sandbox has consumed"},
		func(c *call, _ *none) (api.Usage, error) { return c.session.Usage(c.ctx) })
	s.handle(route{id: "read-events", pattern: "GET " + one + "/events", summary: "Read a session's events", gives: []media{linesOf[api.Event]()}}, sendEvents)
	s.handle(route{id: "read-setup-log", pattern: "GET " + one + "/setup-log", summary: "Read what setup printed, masked", gives: []media{{name: bytesType}}},
		func(c *call, _ *none) error {
			log, err := c.session.SetupLog(c.ctx)
			if err == nil {
				_, err = c.stream(bytesType).Write(log)
			}
			return err
		})
}

func (s *Server) createSession(c *call, in *createInput) error {
	return c.sendCreation(func(progress func(api.Progress)) (*session.Session, error) {
		return s.service.Sessions.Create(c.ctx, c.caller, in.Body, session.CreateOptions{IdempotencyKey: in.IdempotencyKey, Progress: progress})
	})
}

// sendCreation answers with the session that create makes, after its progress if the caller accepts lines.
func (c *call) sendCreation(create func(progress func(api.Progress)) (*session.Session, error)) error {
	var progress func(api.Progress)
	finish := func() {}
	if c.accepts(api.LinesContentType) {
		feed := newProgressFeed(c)
		progress, finish = feed.add, feed.finish
	}
	created, err := create(progress)
	finish()
	if created != nil {
		c.entry.Session = created.ID()
	}
	switch {
	case err != nil && c.answered:
		err = c.explain(err)
		_ = c.sendLine(api.Progress{Error: api.ErrorOf(err)})
		return toldError{err}
	case err != nil:
		return err
	case progress != nil:
		return c.writeLine(api.Progress{Session: new(created.Info())})
	}
	return c.reply(created.Info())
}

func (s *Server) listSessions(c *call, in *api.SessionQuery) (api.SessionPage, error) {
	if slices.ContainsFunc(in.Labels, func(label string) bool { return !strings.Contains(label, "=") }) {
		return api.SessionPage{}, fault.New(fault.Invalid, "a label to match has no value").Fix("write NAME=VALUE")
	}
	if in.State != "" && !slices.Contains(states, in.State) {
		return api.SessionPage{}, fault.New(fault.Invalid, "%.40q is not a state", in.State).Fix("choose one of %s", states)
	}
	match := func(info api.Session) bool {
		lacks := func(label string) bool {
			name, want, _ := strings.Cut(label, "=")
			value, ok := info.Labels[name]
			return !ok || value != want
		}
		return (in.All || info.Owner == c.caller.User) && (in.State == "" || in.State == info.State) &&
			(in.Project == "" || in.Project == info.Project) && !slices.ContainsFunc(in.Labels, lacks)
	}
	page, next, err := s.service.Sessions.List(c.caller, session.Query{Match: match, Cursor: in.Cursor, Limit: in.Limit})
	return api.SessionPage{Sessions: orEmpty(page), Next: next}, err
}

func sendEvents(c *call, in *eventsInput) error {
	defer c.resumable()()
	c.stream(api.LinesContentType)
	if err := c.flush(); err != nil {
		return err
	}
	for event, err := range c.session.Events(c.ctx, in.After, in.Follow) {
		if err == nil {
			err = c.sendLine(event)
		}
		if err != nil {
			return err
		}
	}
	// A clean end tells the client not to come back.
	if err := context.Cause(c.ctx); !errors.Is(err, errStopped) {
		return err
	}
	return nil
}
