package server

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

// addRoutes lists every group of routes. Each new route also needs a row in the
// table of access_test.go, and `go test ./internal/server -update` for the OpenAPI document.
func (s *Server) addRoutes() {
	s.mux = http.NewServeMux()
	s.mux.HandleFunc("/", s.unknownRoute)
	s.api = humago.New(s.mux, apiConfig())

	s.sessionRoutes()
	s.processRoutes()
	s.fileRoutes()
	s.workspaceRoutes()
	s.portRoutes()
	s.egressRoutes()
	s.agentRoutes()
	s.codeRoutes()
	s.imageRoutes()
	s.turnRoutes()
	s.mcpRoutes()
	s.usageRoutes()
	s.tokenRoutes()
	s.serverRoutes()
	s.probeRoutes()
}
