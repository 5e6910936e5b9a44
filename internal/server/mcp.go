package server

import (
	"encoding/json"
	"net/http"
	"net/url"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/mcp"
)

type mcpInput struct {
	MCPPeer
	Body json.RawMessage
}

// MCPPeer is part of the input of the MCP routes.
type MCPPeer struct {
	Session    string `query:"session" doc:"The session to work in. Without one, the connection gets its own at its first tool call."`
	Profile    string `query:"profile" doc:"The profile of that session."`
	Connection string `header:"Mcp-Session-Id" maxLength:"64" doc:"From the answer to initialize."`
	Version    string `header:"Mcp-Protocol-Version"`
}

func (in *MCPPeer) peer(c *call) mcp.Peer {
	return mcp.Peer{Caller: c.caller, Connection: in.Connection, Version: in.Version, Session: in.Session, Profile: in.Profile}
}

func (s *Server) mcpRoutes() {
	tools := sync.OnceValue(func() *mcp.Server {
		return &mcp.Server{Config: s.service.Config, Store: s.service.Store, Sessions: s.service.Sessions, Gateway: s.service.Gateway, Quota: s.service.Quota}
	})
	s.handle(route{id: "mcp", pattern: "POST /mcp", summary: "Send a message of the Model Context Protocol", gives: []media{{name: jsonType}}},
		func(c *call, in *mcpInput) error {
			origin := c.request.Header.Get("Origin")
			if from, err := url.Parse(origin); origin != "" && (err != nil || from.Host != c.request.Host) {
				return fault.New(fault.Denied, "a page of another origin may not call this endpoint")
			}
			answer, err := tools().Handle(c.ctx, in.peer(c), in.Body)
			if err != nil {
				return err
			}
			c.entry.Session, c.entry.Detail, c.recorded = answer.Session, answer.Tool, answer.Tool == ""
			if answer.Connection != "" {
				c.writer.Header().Set(api.MCPSessionHeader, answer.Connection)
			}
			if answer.Body == nil {
				c.answered = true
				c.writer.WriteHeader(http.StatusAccepted)
				return nil
			}
			_, err = c.stream(jsonType).Write(answer.Body)
			return err
		})
	s.handle(route{id: "close-mcp", pattern: "DELETE /mcp", summary: "End an MCP connection, and its own session unless that holds changes"},
		func(c *call, in *MCPPeer) error { return tools().Close(c.ctx, in.peer(c)) })
}
