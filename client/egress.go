package client

import (
	"context"
	"net/http"

	"github.com/airlock-run/airlock/api"
)

// Egress returns a session's network rules and what it tried to reach.
func (c *Client) Egress(ctx context.Context, session string) (api.Egress, error) {
	return c.call[api.Egress](ctx, request{method: http.MethodGet, path: sessionPath(session, "egress")})
}

// ChangeEgress changes what a session's agent phase may reach, and closes the connections that it no longer may.
func (c *Client) ChangeEgress(ctx context.Context, session string, change api.EgressChange) error {
	return c.send(ctx, request{method: http.MethodPatch, path: sessionPath(session, "egress"), json: change})
}

// SupplyCredentials gives a session the values of its credentials and model keys, by
// name. The server holds them only in memory: see api.Session's MissingCredentials.
func (c *Client) SupplyCredentials(ctx context.Context, session string, values map[string]string) error {
	return c.send(ctx, request{method: http.MethodPut, path: sessionPath(session, "credentials"), json: api.CredentialValues{Values: values}})
}
