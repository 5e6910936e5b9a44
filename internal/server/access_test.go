//go:build linux

package server

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

// reach is who a route is meant for, as this test understands it apart from the routes' own declarations.
type reach int

const (
	public      reach = iota // needs no token
	anyUser                  // names no session
	ownerOnly                // names a session, which another user must not find
	adminOnly                // needs an admin's token
	privateOnly              // no token will do
)

// everyRoute must have a row for each operation of the API.
var everyRoute = map[string]reach{
	"GET /healthz":      public,
	"GET /readyz":       public,
	"GET /metrics":      public,
	"GET /openapi.json": public,

	"GET /v1/server":       anyUser,
	"GET /v1/usage":        anyUser,
	"GET /v1/catalog":      anyUser,
	"POST /v1/doctor":      anyUser,
	"POST /v1/sweep":       adminOnly,
	"POST /v1/server/stop": privateOnly,

	"GET /v1/images":    adminOnly,
	"POST /v1/images":   adminOnly,
	"DELETE /v1/images": adminOnly,

	"POST /v1/turns":                 anyUser,
	"GET /v1/turns":                  anyUser,
	"GET /v1/turns/{turn}":           anyUser,
	"GET /v1/turns/{turn}/events":    anyUser,
	"POST /v1/turns/{turn}/approval": anyUser,
	"POST /v1/turns/{turn}/cancel":   anyUser,
	"POST /v1/turns/{turn}/undo":     anyUser,
	"POST /mcp":                      anyUser,
	"DELETE /mcp":                    anyUser,

	"POST /v1/tokens":                adminOnly,
	"GET /v1/tokens":                 adminOnly,
	"DELETE /v1/tokens/{token}":      adminOnly,
	"DELETE /v1/users/{user}/tokens": adminOnly,
	"GET /v1/audit":                  adminOnly,

	"POST /v1/sessions":                    anyUser,
	"GET /v1/sessions":                     anyUser,
	"GET /v1/sessions/{session}":           ownerOnly,
	"DELETE /v1/sessions/{session}":        ownerOnly,
	"POST /v1/sessions/{session}/park":     ownerOnly,
	"PUT /v1/sessions/{session}/pin":       ownerOnly,
	"POST /v1/sessions/{session}/end":      ownerOnly,
	"GET /v1/sessions/{session}/usage":     ownerOnly,
	"GET /v1/sessions/{session}/events":    ownerOnly,
	"GET /v1/sessions/{session}/setup-log": ownerOnly,

	"POST /v1/sessions/{session}/agent":        ownerOnly,
	"GET /v1/sessions/{session}/managed-files": ownerOnly,
	"PUT /v1/sessions/{session}/managed-files": ownerOnly,

	"GET /v1/sessions/{session}/egress":      ownerOnly,
	"PATCH /v1/sessions/{session}/egress":    ownerOnly,
	"PUT /v1/sessions/{session}/credentials": ownerOnly,

	"POST /v1/sessions/{session}/exec":                        ownerOnly,
	"POST /v1/sessions/{session}/processes":                   ownerOnly,
	"GET /v1/sessions/{session}/processes":                    ownerOnly,
	"GET /v1/sessions/{session}/processes/{process}/output":   ownerOnly,
	"POST /v1/sessions/{session}/processes/{process}/input":   ownerOnly,
	"POST /v1/sessions/{session}/processes/{process}/signal":  ownerOnly,
	"POST /v1/sessions/{session}/processes/{process}/cancel":  ownerOnly,
	"PUT /v1/sessions/{session}/processes/{process}/terminal": ownerOnly,
	"GET /v1/sessions/{session}/ports/{port}":                 ownerOnly,

	"POST /v1/sessions/{session}/code":                       ownerOnly,
	"POST /v1/sessions/{session}/contexts":                   ownerOnly,
	"GET /v1/sessions/{session}/contexts":                    ownerOnly,
	"POST /v1/sessions/{session}/contexts/{context}/restart": ownerOnly,
	"DELETE /v1/sessions/{session}/contexts/{context}":       ownerOnly,

	"GET /v1/sessions/{session}/files":      ownerOnly,
	"PUT /v1/sessions/{session}/files":      ownerOnly,
	"DELETE /v1/sessions/{session}/files":   ownerOnly,
	"GET /v1/sessions/{session}/files/stat": ownerOnly,
	"GET /v1/sessions/{session}/files/list": ownerOnly,

	"POST /v1/trees":                                         anyUser,
	"GET /v1/sessions/{session}/changes":                     ownerOnly,
	"GET /v1/sessions/{session}/patch":                       ownerOnly,
	"POST /v1/sessions/{session}/contents":                   ownerOnly,
	"POST /v1/sessions/{session}/applied":                    ownerOnly,
	"DELETE /v1/sessions/{session}/applied":                  ownerOnly,
	"GET /v1/sessions/{session}/archive":                     ownerOnly,
	"PUT /v1/sessions/{session}/archive":                     ownerOnly,
	"POST /v1/sessions/{session}/checkpoints":                ownerOnly,
	"GET /v1/sessions/{session}/checkpoints":                 ownerOnly,
	"DELETE /v1/sessions/{session}/checkpoints/{checkpoint}": ownerOnly,
	"POST /v1/sessions/{session}/rollback":                   ownerOnly,
	"POST /v1/sessions/{session}/fork":                       ownerOnly,
}

// answer is a whole response.
type answer struct {
	status  int
	header  http.Header
	body    string
	failure api.Error
}

// ask sends a request, whose pattern is "METHOD /path", over TCP.
func ask(server *e2e.Server, token, pattern, body string) (got answer) {
	method, path, _ := strings.Cut(pattern, " ")
	request := testenv.Must(http.NewRequest(method, server.URL+path, strings.NewReader(body)))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response := testenv.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	got = answer{status: response.StatusCode, header: response.Header, body: string(testenv.Must(io.ReadAll(response.Body)))}
	_ = json.Unmarshal([]byte(got.body), &got.failure) // stays empty for a success
	return got
}

func TestEveryRouteHasARow(t *testing.T) {
	unseen := maps.Clone(everyRoute)
	for path, item := range described().api.OpenAPI().Paths {
		var operations map[string]json.RawMessage
		if err := json.Unmarshal(testenv.Must(json.Marshal(item)), &operations); err != nil {
			t.Fatal(err)
		}
		for method := range operations {
			pattern := strings.ToUpper(method) + " " + path
			if _, ok := unseen[pattern]; !ok {
				t.Errorf("add %q to everyRoute", pattern)
			}
			delete(unseen, pattern)
		}
	}
	if len(unseen) > 0 {
		t.Errorf("there is no route for %q", slices.Sorted(maps.Keys(unseen)))
	}
}

func TestEveryRouteChecksItsCaller(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	owner, other, admin, revoked := server.Token("member"), server.Token("outsider"), server.Token("ops", "--admin"), server.Token("member", "--admin")
	tokens := testenv.Must(server.Client(admin).Tokens(t.Context()))
	testenv.Must(server.Client(admin).RevokeToken(t.Context(), tokens[len(tokens)-1].ID))

	member := server.Remote(owner)
	session := member.OK("create", "--empty", "--name", "private-name")
	process := member.OK("exec", session, "--detach", "--", "sleep", "600")

	for pattern, meant := range everyRoute {
		if strings.Contains(pattern, "{session}") != (meant == ownerOnly) {
			t.Errorf("%s: only, and all, routes that name a session are ownerOnly", pattern)
		}
		for _, ref := range []string{session, "private-name"} {
			filled := strings.NewReplacer("{session}", ref, "{process}", process, "{port}", "80", "{token}", tokens[0].ID, "{user}", "member").Replace(pattern)
			try := func(who, token string, want int) {
				// A body that no route accepts keeps those that do admit the caller from acting.
				got := ask(server, token, filled, "?")
				refused := got.status == http.StatusUnauthorized || got.status == http.StatusForbidden
				if (want == 0 && refused) || (want != 0 && got.status != want) || (want == http.StatusNotFound && !strings.Contains(got.body, "no session")) {
					t.Errorf("%s with %s: want status %d, got %d %s", filled, who, want, got.status, got.body)
				}
				if want == 0 && (strings.Contains(got.body, session) || strings.Contains(got.body, "private-name")) {
					t.Errorf("%s with %s shows another user's session: %s", filled, who, got.body)
				}
			}
			if meant == public {
				try("no token", "", 0)
				break
			}
			try("no token", "", http.StatusUnauthorized)
			try("a made-up token", "airlock_"+strings.Repeat("0", 40), http.StatusUnauthorized)
			try("a revoked token", revoked, http.StatusUnauthorized)
			try("another user's token", other, map[reach]int{ownerOnly: http.StatusNotFound, adminOnly: http.StatusForbidden, privateOnly: http.StatusForbidden}[meant])
			if meant == privateOnly {
				try("an admin's token", admin, http.StatusForbidden)
			}
			if meant != ownerOnly {
				break
			}
		}
	}
	if after := member.JSON[api.Session]("status", session); after.State != api.StateRunning || after.Pinned {
		t.Errorf("the refused calls changed the session: %+v", after)
	}
}
