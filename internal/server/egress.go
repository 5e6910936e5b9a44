package server

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
)

func (s *Server) egressRoutes() {
	const one = "/v1/sessions/{session}"
	s.handleJSON(route{id: "get-egress", pattern: "GET " + one + "/egress", summary: "Read a session's network rules and what it tried to reach"},
		func(c *call, _ *none) (api.Egress, error) { return c.session.Egress(c.ctx) })
	s.handle(route{id: "change-egress", pattern: "PATCH " + one + "/egress", summary: "Change what a session's agent phase may reach"},
		func(c *call, in *body[api.EgressChange]) error {
			if err := c.session.ChangeEgress(c.ctx, c.caller, in.Body); err != nil {
				return err
			}
			c.entry.Detail = fmt.Sprintf("%.1000s", fmt.Sprintf("remove %q, allow %q, deny %q, budget %v", in.Body.Remove, in.Body.Allow, in.Body.Deny, in.Body.Budget))
			return nil
		})
	s.handle(route{id: "supply-credentials", pattern: "PUT " + one + "/credentials", summary: "Give a session its credentials again"},
		func(c *call, in *body[api.CredentialValues]) error {
			if err := c.session.SupplyCredentials(c.ctx, in.Body.Values); err != nil {
				return err
			}
			c.entry.Detail = strings.Join(slices.Sorted(maps.Keys(in.Body.Values)), ", ")
			return nil
		})
}
