package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/airlock-run/airlock/api"
)

// CreateOptions are the optional parts of Create.
type CreateOptions struct {
	// IdempotencyKey makes a repeated call return the session of the first.
	IdempotencyKey string
	// Progress hears the events, the status lines and setup's output.
	Progress func(api.Progress)
}

// Create makes a session and returns once it is ready for commands. Cancelling
// ctx interrupts setup. With an error, the session holds only its ID, if it
// got one; after a failed setup that leads to the log.
func (c *Client) Create(ctx context.Context, create api.CreateRequest, options CreateOptions) (api.Session, error) {
	// With a key, net/http also repeats the call if a kept connection turns out to be dead.
	header := http.Header{"Accept": {api.LinesContentType}, "Idempotency-Key": {cmp.Or(options.IdempotencyKey, rand.Text())}}
	var session api.Session
	err := c.broken(context.Background(), io.ErrUnexpectedEOF)
	for step, stepErr := range c.lines[api.Progress](ctx, request{method: http.MethodPost, path: "/v1/sessions", header: header, json: create}) {
		switch {
		case stepErr != nil && err != nil:
			err = stepErr
		case step.Error != nil:
			err = step.Error
		case step.Session != nil:
			session, err = *step.Session, nil
		case stepErr == nil:
			if step.Event != nil {
				session.ID = step.Event.Session
			}
			if options.Progress != nil {
				options.Progress(step)
			}
		}
	}
	return session, err
}

// Session describes a session, without waking it.
func (c *Client) Session(ctx context.Context, session string) (api.Session, error) {
	return c.call[api.Session](ctx, request{method: http.MethodGet, path: sessionPath(session)})
}

// Sessions returns all the sessions that match, newest first, fetching them a page at a time.
func (c *Client) Sessions(ctx context.Context, q api.SessionQuery) ([]api.Session, error) {
	var all []api.Session
	for q.Limit = cmp.Or(q.Limit, 1000); ; {
		page, err := c.SessionPage(ctx, q)
		if err != nil {
			return nil, err
		}
		if all, q.Cursor = append(all, page.Sessions...), page.Next; page.Next == "" {
			return all, nil
		}
	}
}

// SessionPage returns one page of the sessions that match, newest first.
func (c *Client) SessionPage(ctx context.Context, q api.SessionQuery) (api.SessionPage, error) {
	query := url.Values{"all": {strconv.FormatBool(q.All)}, "state": {string(q.State)}, "project": {q.Project}, "label": q.Labels, "cursor": {q.Cursor}}
	if q.Limit > 0 {
		query.Set("limit", strconv.Itoa(q.Limit))
	}
	return c.call[api.SessionPage](ctx, request{method: http.MethodGet, path: "/v1/sessions", query: query})
}

// Events yields a session's events after the one numbered after. With follow it goes on,
// across broken connections, until the session is removed. An error is the last thing yielded.
func (c *Client) Events(ctx context.Context, session string, after int64, follow bool) iter.Seq2[api.Event, error] {
	return func(yield func(api.Event, error) bool) {
		var lost outage
		for reached := false; ; {
			query := url.Values{"after": {strconv.FormatInt(after, 10)}, "follow": {strconv.FormatBool(follow)}}
			response, err := c.open(ctx, request{method: http.MethodGet, path: sessionPath(session, "events"), query: query})
			if err == nil {
				reached, lost = true, outage{}
				for event, lineErr := range c.linesOf[api.Event](ctx, response) {
					if err = lineErr; err != nil {
						break
					}
					// The name may pass to another session meanwhile.
					if session, after = event.Session, event.Seq; !yield(event, nil) {
						return
					}
				}
			}
			if err == nil {
				return
			}
			if reached && mayPass(err) {
				err = lost.wait(ctx, err)
			}
			if err != nil {
				yield(api.Event{}, err)
				return
			}
		}
	}
}

// SetupLog returns what setup printed, masked.
func (c *Client) SetupLog(ctx context.Context, session string) ([]byte, error) {
	response, err := c.open(ctx, request{method: http.MethodGet, path: sessionPath(session, "setup-log")})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	log, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, c.broken(ctx, err)
	}
	return log, nil
}

// Usage reports what a session's sandbox has consumed, without waking it.
func (c *Client) Usage(ctx context.Context, session string) (api.Usage, error) {
	return c.call[api.Usage](ctx, request{method: http.MethodGet, path: sessionPath(session, "usage")})
}

// Park ends a session's processes and keeps its files. The next use wakes it.
func (c *Client) Park(ctx context.Context, session string) error {
	return c.send(ctx, request{method: http.MethodPost, path: sessionPath(session, "park")})
}

// Pin keeps a session's files until it is removed, or lets them expire again.
func (c *Client) Pin(ctx context.Context, session string, pinned bool) error {
	return c.send(ctx, request{method: http.MethodPut, path: sessionPath(session, "pin"), json: api.PinRequest{Pinned: pinned}})
}

// End parks and keeps a session whose workspace was written to, and removes any other.
func (c *Client) End(ctx context.Context, session string) (api.Ended, error) {
	return c.call[api.Ended](ctx, request{method: http.MethodPost, path: sessionPath(session, "end")})
}

// Remove deletes a session and its files. Unless forced, it refuses to drop unapplied changes.
func (c *Client) Remove(ctx context.Context, session string, force bool) error {
	return c.send(ctx, request{method: http.MethodDelete, path: sessionPath(session), query: url.Values{"force": {strconv.FormatBool(force)}}})
}
