package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/api"
)

// quietStream is how long a stream must have lasted for its end to be a proxy's idle limit, and not an outage.
const quietStream = 10 * time.Second

func turnPath(id, below string) string { return "/v1/turns/" + escapeSegment(id) + below }

// StartTurn has the server's model work on a prompt. The turn goes on without its client.
func (c *Client) StartTurn(ctx context.Context, turn api.TurnRequest) (api.Turn, error) {
	return c.call[api.Turn](ctx, request{method: http.MethodPost, path: "/v1/turns", json: turn})
}

// Turn returns a turn with its tool calls.
func (c *Client) Turn(ctx context.Context, id string) (api.Turn, error) {
	return c.call[api.Turn](ctx, request{method: http.MethodGet, path: turnPath(id, "")})
}

// Turns returns one page of turns, newest first.
func (c *Client) Turns(ctx context.Context, q api.TurnQuery) ([]api.Turn, error) {
	query := url.Values{"session": {q.Session}, "before": {q.Before}}
	if q.Limit != 0 {
		query.Set("limit", strconv.Itoa(q.Limit))
	}
	return c.call[[]api.Turn](ctx, request{method: http.MethodGet, path: "/v1/turns", query: query})
}

// TurnEvents yields a turn's events from its start to its end, each stored one once, across restarts of the server.
func (c *Client) TurnEvents(ctx context.Context, id string) iter.Seq2[api.TurnEvent, error] {
	return func(yield func(api.TurnEvent, error) bool) {
		var lost outage
		for after := 0; ; {
			r := request{method: http.MethodGet, path: turnPath(id, "/events"), query: url.Values{"after": {strconv.Itoa(after)}}}
			asked, failure := time.Now(), c.broken(ctx, io.EOF) // should it stop short of the end
			for event, err := range c.lines[api.TurnEvent](ctx, r) {
				if err != nil {
					failure = err
					break
				}
				if after, lost = max(after, event.Seq), (outage{}); !yield(event, nil) || event.Type == api.TurnEnded {
					return
				}
			}
			if time.Since(asked) > quietStream && !errors.Is(failure, errNotTaken) {
				lost = outage{}
			}
			if mayPass(failure) {
				failure = lost.wait(ctx, failure)
			}
			if failure != nil {
				yield(api.TurnEvent{}, failure)
				return
			}
		}
	}
}

// Approve decides about the tool call that a turn waits on.
func (c *Client) Approve(ctx context.Context, id string, approval api.Approval) error {
	return c.send(ctx, request{method: http.MethodPost, path: turnPath(id, "/approval"), json: approval})
}

// CancelTurn ends a turn and the commands that it started.
func (c *Client) CancelTurn(ctx context.Context, id string) error {
	return c.send(ctx, request{method: http.MethodPost, path: turnPath(id, "/cancel")})
}

// UndoTurn returns a session's files and conversation to before a turn. It returns a checkpoint of the files as they were.
func (c *Client) UndoTurn(ctx context.Context, id string) (api.Checkpoint, error) {
	return c.call[api.Checkpoint](ctx, request{method: http.MethodPost, path: turnPath(id, "/undo")})
}

// MCPPeer is one connection to the MCP endpoint.
type MCPPeer struct {
	Connection       string // set by the answer to initialize
	Session, Profile string
}

// MCP sends one JSON-RPC message to the MCP endpoint, and returns its answer.
func (c *Client) MCP(ctx context.Context, peer *MCPPeer, message []byte) ([]byte, error) {
	for lost := new(outage); ; {
		response, err := c.open(ctx, request{
			method: http.MethodPost, path: "/mcp", query: url.Values{"session": {peer.Session}, "profile": {peer.Profile}},
			header: http.Header{"Content-Type": {"application/json"}, api.MCPSessionHeader: {peer.Connection}}, body: bytes.NewReader(message),
		})
		if errors.Is(err, errNotTaken) {
			if err = lost.wait(ctx, err); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		peer.Connection = cmp.Or(response.Header.Get(api.MCPSessionHeader), peer.Connection)
		answer, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); err != nil {
			return nil, c.broken(ctx, err)
		}
		return answer, nil
	}
}
