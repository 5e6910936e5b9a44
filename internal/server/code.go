package server

import (
	"net/http"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/interpreter"
)

type contextInput struct {
	Context string `path:"context" doc:"The context's id."`
}

func (s *Server) codeRoutes() {
	const contexts = "/v1/sessions/{session}/contexts"
	s.handle(route{
		id: "run-code", pattern: "POST /v1/sessions/{session}/code", summary: "Run code in a stateful context. Closing the connection interrupts it",
		gives: []media{linesOf[api.CodeEvent]()},
	}, runCode)
	s.handleJSON(route{id: "create-context", pattern: "POST " + contexts, summary: "Start an interpreter of its own", status: http.StatusCreated},
		func(c *call, in *body[api.CodeContext]) (api.CodeContext, error) {
			return interpreter.Launch{}.Create(c.ctx, c.session, in.Body)
		})
	s.handleJSON(route{id: "list-contexts", pattern: "GET " + contexts, summary: "List the interpreter's contexts"},
		func(c *call, _ *none) ([]api.CodeContext, error) { return interpreter.List(c.session) })
	s.handle(route{id: "restart-context", pattern: "POST " + contexts + "/{context}/restart", summary: "Stop a context's code and clear its state"},
		func(c *call, in *contextInput) error { return interpreter.Restart(c.ctx, c.session, in.Context) })
	s.handle(route{id: "remove-context", pattern: "DELETE " + contexts + "/{context}", summary: "End a context and its processes"},
		func(c *call, in *contextInput) error { return interpreter.Remove(c.ctx, c.session, in.Context) })
}

func runCode(c *call, in *body[api.CodeRequest]) error {
	err := c.explain(interpreter.Run(c.ctx, c.session, in.Body, func(event api.CodeEvent) error { return c.sendLine(event) }))
	if err != nil && c.answered {
		_ = c.sendLine(api.CodeEvent{Type: api.CodeBroken, Failure: api.ErrorOf(err)})
		return toldError{err}
	}
	return err
}
