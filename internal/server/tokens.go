package server

import (
	"net/http"

	"github.com/airlock-run/airlock/api"
)

func (s *Server) tokenRoutes() {
	s.handleJSON(route{id: "create-token", pattern: "POST /v1/tokens", summary: "Issue a token", access: admins, status: http.StatusCreated},
		func(c *call, in *body[api.TokenRequest]) (api.IssuedToken, error) {
			issued, err := s.tokens.Issue(c.ctx, in.Body)
			if err == nil {
				c.entry.Detail = issued.ID + " for " + issued.User
				if issued.Admin {
					c.entry.Detail += ", an admin"
				}
			}
			return issued, err
		})
	s.handleJSON(route{id: "list-tokens", pattern: "GET /v1/tokens", summary: "List the tokens", access: admins},
		func(*call, *none) ([]api.Token, error) { return s.tokens.List(), nil })
	s.handleJSON(route{id: "revoke-token", pattern: "DELETE /v1/tokens/{token}", summary: "Revoke a token and end its streams", access: admins},
		func(c *call, in *struct {
			ID string `path:"token" doc:"The token's id."`
		}) ([]api.Token, error) {
			revoked, err := s.tokens.Revoke(c.ctx, in.ID)
			if err == nil { // otherwise it may be a secret, given by mistake
				c.entry.Detail = in.ID
			}
			return revoked, err
		})
	s.handleJSON(route{id: "revoke-user", pattern: "DELETE /v1/users/{user}/tokens", summary: "Revoke all of a user's tokens and end their streams", access: admins},
		func(c *call, in *struct {
			User string `path:"user"`
		}) ([]api.Token, error) {
			c.entry.Detail = in.User
			return s.tokens.RevokeUser(c.ctx, in.User)
		})
	s.handleJSON(route{id: "read-audit", pattern: "GET /v1/audit", summary: "Read the audit log, newest first", access: admins},
		func(c *call, in *api.AuditQuery) ([]api.AuditEntry, error) {
			entries, err := s.audit.Read(c.ctx, *in)
			return orEmpty(entries), err
		})
}

// orEmpty makes an empty list [] in JSON, not null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
