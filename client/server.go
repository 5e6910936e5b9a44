package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/airlock-run/airlock/api"
)

// Server describes the server, and who it takes the caller to be.
func (c *Client) Server(ctx context.Context) (api.Server, error) {
	return c.call[api.Server](ctx, request{method: http.MethodGet, path: "/v1/server"})
}

// Stop ends the server. It works only on the server's private socket.
func (c *Client) Stop(ctx context.Context, stop api.StopRequest) error {
	return c.send(ctx, request{method: http.MethodPost, path: "/v1/server/stop", json: stop})
}

// Catalog lists the providers, images and profiles that the server allows.
func (c *Client) Catalog(ctx context.Context) (api.Catalog, error) {
	return c.call[api.Catalog](ctx, request{method: http.MethodGet, path: "/v1/catalog"})
}

// Doctor starts a real sandbox on each configured provider, or on the one that is named.
func (c *Client) Doctor(ctx context.Context, provider string) ([]api.ProviderCheck, error) {
	return c.call[[]api.ProviderCheck](ctx, request{method: http.MethodPost, path: "/v1/doctor", query: url.Values{"provider": {provider}}})
}

// Sweep removes what has expired or belongs to no session, and returns what it did. It is for admins.
func (c *Client) Sweep(ctx context.Context, dryRun bool) ([]api.SweepAction, error) {
	return c.call[[]api.SweepAction](ctx, request{method: http.MethodPost, path: "/v1/sweep", query: url.Values{"dry_run": {strconv.FormatBool(dryRun)}}})
}
