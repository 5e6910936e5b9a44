package server

import (
	"net/http"

	"github.com/airlock-run/airlock/api"
)

// TurnPath is part of the input of the routes about one turn.
type TurnPath struct {
	ID string `path:"turn" maxLength:"64"`
}

type turnEventsInput struct {
	TurnPath
	After int `query:"after" minimum:"0" doc:"Only events with a higher seq."`
}

type approvalInput struct {
	TurnPath
	Body api.Approval
}

func (s *Server) turnRoutes() {
	const one = "/v1/turns/{turn}"
	s.handleJSON(route{id: "start-turn", pattern: "POST /v1/turns", summary: "Have the profile's model work on a prompt", status: http.StatusCreated},
		func(c *call, in *body[api.TurnRequest]) (api.Turn, error) {
			turn, err := s.service.Turns.Start(c.ctx, c.caller, in.Body)
			if c.entry.Session = turn.Session; err == nil {
				c.entry.Detail = turn.ID
			}
			return turn, err
		})
	s.handleJSON(route{id: "list-turns", pattern: "GET /v1/turns", summary: "List turns, newest first"},
		func(c *call, in *api.TurnQuery) ([]api.Turn, error) {
			return s.service.Turns.List(c.ctx, c.caller, *in)
		})
	s.handleJSON(route{id: "get-turn", pattern: "GET " + one, summary: "Describe a turn, with its tool calls"},
		func(c *call, in *TurnPath) (api.Turn, error) { return s.service.Turns.Get(c.ctx, c.caller, in.ID) })
	s.handle(route{id: "read-turn-events", pattern: "GET " + one + "/events", summary: "Follow a turn to its end", gives: []media{linesOf[api.TurnEvent]()}},
		func(c *call, in *turnEventsInput) error {
			defer c.resumable()()
			return s.service.Turns.Follow(c.ctx, c.caller, in.ID, in.After, func(event api.TurnEvent) error { return c.sendLine(event) })
		})
	s.handle(route{id: "approve-call", pattern: "POST " + one + "/approval", summary: "Approve or decline the tool call that a turn waits on"},
		func(c *call, in *approvalInput) error {
			if c.entry.Detail = in.ID; !in.Body.Approve {
				c.entry.Detail += " declined"
			}
			return s.service.Turns.Approve(c.ctx, c.caller, in.ID, in.Body)
		})
	s.handle(route{id: "cancel-turn", pattern: "POST " + one + "/cancel", summary: "End a turn and the commands that it started"},
		func(c *call, in *TurnPath) error {
			c.entry.Detail = in.ID
			return s.service.Turns.Cancel(c.ctx, c.caller, in.ID)
		})
	s.handleJSON(route{id: "undo-turn", pattern: "POST " + one + "/undo", summary: "Return a session's files and conversation to before a turn"},
		func(c *call, in *TurnPath) (api.Checkpoint, error) {
			c.entry.Detail = in.ID
			return s.service.Turns.Undo(c.ctx, c.caller, in.ID)
		})
}
