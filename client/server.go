package client

import (
	"context"
	"net/http"

	"github.com/airlock-run/airlock/api"
)

// Server describes the server, and who it takes the caller to be.
func (c *Client) Server(ctx context.Context) (api.Server, error) {
	return call[api.Server](ctx, c, request{method: http.MethodGet, path: "/v1/server"})
}

// Stop ends the server. It works only on the server's private socket.
func (c *Client) Stop(ctx context.Context, stop api.StopRequest) error {
	return c.send(ctx, request{method: http.MethodPost, path: "/v1/server/stop", json: stop})
}
