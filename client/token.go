package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/airlock-run/airlock/api"
)

// CreateToken issues a token. Like every call in this file, it is for admins.
func (c *Client) CreateToken(ctx context.Context, token api.TokenRequest) (api.IssuedToken, error) {
	return c.call[api.IssuedToken](ctx, request{method: http.MethodPost, path: "/v1/tokens", json: token})
}

// Tokens lists every token, oldest first.
func (c *Client) Tokens(ctx context.Context) ([]api.Token, error) {
	return c.call[[]api.Token](ctx, request{method: http.MethodGet, path: "/v1/tokens"})
}

// RevokeToken ends a token and its open streams. It returns the token, unless it was revoked before.
func (c *Client) RevokeToken(ctx context.Context, id string) ([]api.Token, error) {
	return c.call[[]api.Token](ctx, request{method: http.MethodDelete, path: "/v1/tokens/" + escapeSegment(id)})
}

// RevokeUser is RevokeToken for all of a user's tokens.
func (c *Client) RevokeUser(ctx context.Context, user string) ([]api.Token, error) {
	return c.call[[]api.Token](ctx, request{method: http.MethodDelete, path: "/v1/users/" + escapeSegment(user) + "/tokens"})
}

// Audit returns one page of the audit log, newest first.
func (c *Client) Audit(ctx context.Context, q api.AuditQuery) ([]api.AuditEntry, error) {
	query := url.Values{"user": {q.User}, "session": {q.Session}, "before": {strconv.FormatInt(q.Before, 10)}}
	if q.Limit > 0 {
		query.Set("limit", strconv.Itoa(q.Limit))
	}
	return c.call[[]api.AuditEntry](ctx, request{method: http.MethodGet, path: "/v1/audit", query: query})
}
