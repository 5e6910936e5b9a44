package server

import (
	"context"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/jsonlimit"
)

const (
	jsonType  = "application/json"
	bytesType = "application/octet-stream"

	bodyTimeout = time.Minute // for a JSON body; a stream has none
)

// access is who may use a route.
type access int

const (
	users    access = iota // any caller, on the sessions that they can see
	admins                 // an admin's token, or the private socket
	operator               // only the private socket
	anyone                 // no token is needed
)

// auditing says whether a route's calls enter the audit log.
type auditing int

const (
	auditChanges auditing = iota // every method but GET
	auditAlways
	auditNever
)

// route describes one operation. If its path has {session}, the handler is
// called only once that session has been found among the caller's.
type route struct {
	id      string // also the action in the audit log and the label in metrics
	pattern string // METHOD /path
	summary string
	access  access
	audit   auditing
	status  int // of success, if it is not 200, or 204 for an answer with no body

	takes string  // the media type of a body that the handler reads from call.request itself
	gives []media // what the handler may pass to call.stream or call.reply
}

// media is a media type, and the Go type of its JSON if it has any.
type media struct {
	name   string
	schema reflect.Type
}

func jsonOf[T any]() media  { return media{jsonType, reflect.TypeFor[T]()} }
func linesOf[T any]() media { return media{api.LinesContentType, reflect.TypeFor[T]()} }

// none is the input of a route that has no parameters but {session}, and no body.
type none struct{}

// body is the input of a route that has only a JSON body.
type body[T any] struct{ Body T }

// handleJSON adds a route that answers with JSON. In is a struct with huma's tags.
func (s *Server) handleJSON[In, Out any](r route, handler func(c *call, in *In) (Out, error)) {
	r.gives = []media{jsonOf[Out]()}
	s.handle(r, func(c *call, in *In) error {
		out, err := handler(c, in)
		if err != nil {
			return err
		}
		return c.reply(out)
	})
}

type callKey struct{}

// handle adds a route that answers with nothing, or through call.stream. An error
// before the stream starts is the answer; after that it breaks the connection.
func (s *Server) handle[In any](r route, handler func(c *call, in *In) error) {
	operation := s.describe(&r)
	operation.Middlewares = huma.Middlewares{func(ctx huma.Context, parse func(huma.Context)) {
		request, writer := humago.Unwrap(ctx)
		if r.takes == "" {
			request.Header.Set("Content-Type", jsonType) // nothing else is taken, whatever curl -d calls it
		}
		s.serve(&r, writer, request, func(c *call) error {
			parse(huma.WithValue(ctx, callKey{}, c))
			return c.result
		})
	}}
	huma.Register(s.api, operation, func(ctx context.Context, in *In) (*huma.StreamResponse, error) {
		c := ctx.Value(callKey{}).(*call)
		return &huma.StreamResponse{Body: func(huma.Context) { c.result = handler(c, in) }}, nil
	})
}

// describe completes a route and returns its entry in the OpenAPI document.
func (s *Server) describe(r *route) huma.Operation {
	switch {
	case r.status != 0:
	case len(r.gives) == 0:
		r.status = http.StatusNoContent
	default:
		r.status = http.StatusOK
	}
	method, path, _ := strings.Cut(r.pattern, " ")
	if r.audit == auditChanges && method == http.MethodGet {
		r.audit = auditNever
	}
	operation := huma.Operation{
		OperationID: r.id, Method: method, Path: path, Summary: r.summary, DefaultStatus: r.status,
		Description:  map[access]string{admins: "For admins.", operator: "Only on the server's private socket."}[r.access],
		MaxBodyBytes: int64(s.config.Requests.MaxBody), BodyReadTimeout: bodyTimeout, RejectUnknownQueryParameters: r.access != anyone,
		Responses: map[string]*huma.Response{
			strconv.Itoa(r.status): {Description: http.StatusText(r.status), Content: s.content(r.gives...)},
			"default":              {Description: "Error", Content: s.content(jsonOf[api.Error]())},
		},
	}
	if r.access != anyone {
		operation.Security = []map[string][]string{{"token": {}}}
	}
	if strings.Contains(path, "{session}") {
		operation.Parameters = []*huma.Param{{Name: "session", In: "path", Required: true, Description: "A name or an id.", Schema: &huma.Schema{Type: huma.TypeString}}}
	}
	if r.takes != "" {
		operation.RequestBody = &huma.RequestBody{Content: s.content(media{name: r.takes})}
	}
	return operation
}

func (s *Server) content(all ...media) map[string]*huma.MediaType {
	content := map[string]*huma.MediaType{}
	for _, each := range all {
		schema := &huma.Schema{Type: huma.TypeString, Format: "binary"}
		if each.schema != nil {
			schema = s.api.OpenAPI().Components.Schemas.Schema(each.schema, true, "")
		}
		content[each.name] = &huma.MediaType{Schema: schema}
	}
	return content
}

func apiConfig() huma.Config {
	useOurErrors()
	format := huma.Format{Marshal: huma.DefaultJSONFormat.Marshal, Unmarshal: func(text []byte, into any) error {
		if err := jsonlimit.Check(text); err != nil {
			return err
		}
		return api.UnmarshalRequest(text, into)
	}}
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0",
			Info:    &huma.Info{Title: "Airlock", Version: "1", Description: "Sessions in hardened Linux sandboxes."},
			Components: &huma.Components{
				SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
			},
		},
		Formats:       map[string]huma.Format{jsonType: format, "json": format},
		DefaultFormat: jsonType,
	}
}
