package client

import (
	"context"
	"net/http"

	"github.com/airlock-run/airlock/api"
)

// PrepareAgent refreshes a session's managed files, and returns the command that starts a coding agent there.
func (c *Client) PrepareAgent(ctx context.Context, session string, agent api.AgentRequest) (api.Command, error) {
	return c.call[api.Command](ctx, request{method: http.MethodPost, path: sessionPath(session, "agent"), json: agent})
}

// ManagedFiles returns what SetManagedFiles last gave a session.
func (c *Client) ManagedFiles(ctx context.Context, session string) (api.ManagedFiles, error) {
	return c.call[api.ManagedFiles](ctx, request{method: http.MethodGet, path: sessionPath(session, "managed-files")})
}

// SetManagedFiles replaces all of a session's instructions, skills and agent settings. What files lacks is deleted.
func (c *Client) SetManagedFiles(ctx context.Context, session string, files api.ManagedFiles) (api.Inventory, error) {
	return c.call[api.Inventory](ctx, request{method: http.MethodPut, path: sessionPath(session, "managed-files"), json: files})
}
