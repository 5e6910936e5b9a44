package server

import (
	"fmt"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/harness"
)

func (s *Server) agentRoutes() {
	const one = "/v1/sessions/{session}"
	s.handleJSON(route{id: "prepare-agent", pattern: "POST " + one + "/agent", summary: "Refresh the managed files, and get the command that starts a coding agent"},
		func(c *call, in *body[api.AgentRequest]) (api.Command, error) {
			c.entry.Detail = fmt.Sprintf("%.40s", in.Body.Agent)
			return harness.Prepare(c.ctx, c.session, in.Body)
		})
	s.handleJSON(route{id: "get-managed-files", pattern: "GET " + one + "/managed-files", summary: "Read the instructions, skills and agent settings that a session was given"},
		func(c *call, _ *none) (api.ManagedFiles, error) { return c.session.ManagedFiles() })
	s.handleJSON(route{id: "set-managed-files", pattern: "PUT " + one + "/managed-files", summary: "Replace all of a session's instructions, skills and agent settings"},
		func(c *call, in *body[api.ManagedFiles]) (api.Inventory, error) {
			return harness.Refresh(c.ctx, c.session, &in.Body)
		})
}
