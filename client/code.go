package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/airlock-run/airlock/api"
)

// RunCode runs code in a stateful context and yields what happens. An exception in
// the code is an event, not an error. Leaving the loop early interrupts the code.
func (c *Client) RunCode(ctx context.Context, session string, code api.CodeRequest) iter.Seq2[api.CodeEvent, error] {
	return func(yield func(api.CodeEvent, error) bool) {
		for event, err := range c.lines[api.CodeEvent](ctx, request{method: http.MethodPost, path: sessionPath(session, "code"), json: code}) {
			if event.Failure != nil {
				event, err = api.CodeEvent{}, event.Failure
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

// CreateContext starts an interpreter that shares no variables with the others.
func (c *Client) CreateContext(ctx context.Context, session string, wanted api.CodeContext) (api.CodeContext, error) {
	return c.call[api.CodeContext](ctx, request{method: http.MethodPost, path: sessionPath(session, "contexts"), json: wanted})
}

// Contexts lists a session's contexts, oldest first.
func (c *Client) Contexts(ctx context.Context, session string) ([]api.CodeContext, error) {
	return c.call[[]api.CodeContext](ctx, request{method: http.MethodGet, path: sessionPath(session, "contexts")})
}

// RestartContext stops a context's code and clears its state.
func (c *Client) RestartContext(ctx context.Context, session, id string) error {
	return c.send(ctx, request{method: http.MethodPost, path: sessionPath(session, "contexts", id, "restart")})
}

// RemoveContext ends a context and its processes.
func (c *Client) RemoveContext(ctx context.Context, session, id string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: sessionPath(session, "contexts", id)})
}
