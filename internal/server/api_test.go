//go:build linux

package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

func shell(script string) api.Command { return api.Command{Argv: []string{"sh", "-c", script}} }

func TestPlainHTTP(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[requests]\nmax_body = '64k'")
	server := h.Serve()
	token := server.Token("member")
	for _, step := range []struct {
		request, body string
		status        int
		want          string
	}{
		{"POST /v1/sessions", `{"name": "s", "limits": {"memory": "256 MiB"}}`, 201, `"memory":"256m"`},
		{"POST /v1/sessions", `{"name": "s"}`, 409, `"exists"`},
		{"POST /v1/sessions", `{"setup": {"commands": ["false"]}}`, 422, `"setup_failed"`},
		{"POST /v1/sessions/s/exec", `{"argv": ["echo", "hi"], "timeout": "1m"}`, 200, `"head":"aGkK"`},
		{"POST /v1/sessions/s/processes", `{"argv": ["true"]}`, 201, `"argv":["true"]`},
		{"PUT /v1/sessions/s/files?path=a/b&mode=755", `content`, 204, ``},
		{"GET /v1/sessions/s/files?path=a/b&offset=3&length=2", ``, 200, `te`},
		{"GET /v1/sessions/s/files/stat?path=a/b", ``, 200, `"mode":493`},
		{"GET /v1/sessions/s/events?after=1", ``, 200, `"seq":2`},
		{"GET /v1/sessions?state=parked", ``, 200, `{"sessions":[]}`},

		{"POST /v1/sessions", `{"label": "hunter22"}`, 400, `body.label`},
		{"POST /v1/sessions", `{"setup": {"secrets": ["hunter22"]}}`, 400, `body.setup.secrets`},
		{"POST /v1/sessions", `{"limits": {"memory": "lots"}}`, 400, `is not a size`},
		{"POST /v1/sessions", `{"setup": {"secrets": {"A": "hunter22"`, 400, `"invalid"`},
		{"POST /v1/sessions", strings.Repeat("[", 60_000), 400, `depth`},
		{"POST /v1/sessions", `{"name": "` + strings.Repeat("x", 70_000) + `"}`, 413, `max_body`},
		{"POST /v1/sessions/s/exec", `{"argv": []}`, 400, `argv`},
		{"POST /v1/sessions/s/exec", "{\"argv\": [\"rm\", \"\xff\"]}", 400, `UTF-8`},
		{"POST /v1/sessions/s/exec", `{"argv": ["rm", "caf\udce9"]}`, 400, `surrogate`},
		{"POST /v1/sessions/s/exec", `{"argv": null}`, 400, `"invalid"`},
		{"POST /v1/sessions/s/processes/ff/input", strings.Repeat("x", api.MaxInput+1), 413, `4m`},
		{"POST /v1/sessions/s/processes/ff/signal", `{"signal": 0}`, 400, `signal`},
		{"GET /v1/sessions/s/processes/ff/output", ``, 404, `"not_found"`},
		{"GET /v1/sessions/s/files?path=absent", ``, 404, `absent`},
		{"PUT /v1/sessions/s/files?path=a&mode=9", ``, 400, `octal`},
		{"GET /v1/sessions/s/ports/80", ``, 400, `Upgrade`},
		{"GET /v1/sessions/s/ports/65616", ``, 400, `path.port`},
		{"DELETE /v1/sessions/s?froce=true", ``, 400, `froce`},
		{"GET /v1/sessions?cursor=x", ``, 400, `cursor`},
		{"GET /v1/sessions?state=asleep", ``, 400, `parked`},
		{"GET /v1/sessions/s/park", ``, 405, `use POST`},
		{"GET /v2/things", ``, 404, `no such route`},
	} {
		got := ask(server, token, step.request, step.body)
		if got.status != step.status || !strings.Contains(got.body, step.want) || strings.Contains(got.body, "hunter22") || (got.status >= 400) != (got.failure.Code != "") {
			t.Errorf("%s %.50s: want %d with %s, got %d %s", step.request, step.body, step.status, step.want, got.status, got.body)
		}
	}
}

func TestCreateIsIdempotentAndListsArePaged(t *testing.T) {
	t.Parallel()
	c, ctx := e2e.New(t).Client(), t.Context()
	var newestFirst []string
	for i := range 5 {
		request := api.CreateRequest{Labels: map[string]string{"even": fmt.Sprint(i%2 == 0), "text": "a,b=c"}}
		options := client.CreateOptions{IdempotencyKey: fmt.Sprint("key-", i)}
		first, again := testenv.Must(c.Create(ctx, request, options)), testenv.Must(c.Create(ctx, request, options))
		if first.ID != again.ID {
			t.Errorf("one key made %s and %s", first.ID, again.ID)
		}
		if i%2 == 0 {
			newestFirst = slices.Insert(newestFirst, 0, first.ID)
		}
	}
	if _, err := c.Create(ctx, api.CreateRequest{}, client.CreateOptions{IdempotencyKey: "key-0"}); !fault.Is(err, fault.Conflict) {
		t.Errorf("a key with another request: %v", err)
	}
	query := api.SessionQuery{Labels: []string{"even=true", "text=a,b=c"}, Limit: 2}
	var got []string
	for _, session := range testenv.Must(c.Sessions(ctx, query)) {
		got = append(got, session.ID)
	}
	if page := testenv.Must(c.SessionPage(ctx, query)); !slices.Equal(got, newestFirst) || len(page.Sessions) != 2 {
		t.Errorf("got %q, starting with a page of %d; want %q", got, len(page.Sessions), newestFirst)
	}
}

func TestFilesAndCancelledCalls(t *testing.T) {
	t.Parallel()
	c, ctx := e2e.New(t).Client(), t.Context()
	s := testenv.Must(c.Create(ctx, api.CreateRequest{}, client.CreateOptions{})).ID
	const path = "dir/a b&c?#%.bin"
	content := testenv.Must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 24<<20))) // past the limit of JSON bodies
	if err := c.WriteFile(ctx, s, path, 0o600, bytes.NewReader(content)); err != nil {
		t.Fatal(err)
	}
	if err := c.WriteFile(ctx, s, path, 0, io.MultiReader(bytes.NewReader(content[:1<<20]), iotest.ErrReader(errors.New("cut off")))); err == nil {
		t.Error("a write that was cut off succeeded")
	}
	testenv.Eventually(t, "only the file to be there", func() bool { return len(testenv.Must(c.ListFiles(ctx, s, "dir"))) == 1 })
	file := testenv.Must(c.ReadFile(ctx, s, path))
	defer file.Close()
	if !bytes.Equal(testenv.Must(io.ReadAll(file)), content) || testenv.Must(c.Stat(ctx, s, path)).Mode != 0o600 {
		t.Error("the file did not survive")
	}
	if refusal, ok := errors.AsType[*api.Error](c.RemoveFile(ctx, s, "dir", false)); !ok || refusal.Code != "conflict" {
		t.Errorf("removing a full directory: %v", refusal)
	}
	if err := c.RemoveFile(ctx, s, "dir", true); err != nil || len(testenv.Must(c.ListFiles(ctx, s, "."))) != 0 {
		t.Errorf("removing it with all it holds: %v", err)
	}

	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { _, _ = c.Exec(waiting, s, api.ExecRequest{Command: shell("sleep 600")}) }()
	testenv.Eventually(t, "the command to start", func() bool { return len(testenv.Must(c.Processes(ctx, s))) == 1 })
	cancel()
	testenv.Eventually(t, "the command to end with its call", func() bool { return testenv.Must(c.Processes(ctx, s))[0].Exit != nil })
}

func TestOneUsersLoadIsLimited(t *testing.T) {
	t.Parallel()
	t.Run("open calls", func(t *testing.T) {
		h := e2e.New(t)
		h.Configure("[requests]\nopen = 2")
		server := h.Serve()
		token := server.Token("member")
		c := server.Client(token)
		s := testenv.Must(c.Create(t.Context(), api.CreateRequest{}, client.CreateOptions{})).ID
		defer testenv.Must(c.Run(t.Context(), s, shell("sleep 600"))).Close()
		second := testenv.Must(c.Run(t.Context(), s, shell("sleep 600")))
		if got := ask(server, token, "GET /v1/server", ""); got.status != http.StatusTooManyRequests || got.header.Get("Retry-After") == "" {
			t.Errorf("a third call: %+v", got)
		}
		testenv.Must(server.Client(server.Token("outsider")).Server(t.Context()))
		_ = second.Close()
		testenv.Eventually(t, "room for a call", func() bool { return ask(server, token, "GET /v1/server", "").status == http.StatusOK })
	})
	t.Run("rate", func(t *testing.T) {
		h := e2e.New(t)
		h.Configure("[requests]\nrate = 1")
		server := h.Serve()
		token := server.Token("member")
		testenv.Eventually(t, "a refusal", func() bool { return strings.Contains(ask(server, token, "GET /v1/server", "").body, "requests.rate") })
		testenv.Must(server.Client(server.Token("outsider")).Server(t.Context()))
	})
}

func TestRevokingEndsCallsWhosePeerHasStalled(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	c, ctx := server.Client(server.Token("member")), t.Context()
	s := testenv.Must(c.Create(ctx, api.CreateRequest{}, client.CreateOptions{})).ID
	defer testenv.Must(c.Run(ctx, s, shell("yes"))).Close()
	silent, speak := io.Pipe()
	defer speak.Close()
	go func() {
		_ = c.WriteFile(ctx, s, "file", 0, io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), silent))
	}()
	testenv.Eventually(t, "the upload to start", func() bool { return len(testenv.Must(c.ListFiles(ctx, s, "."))) == 1 })
	testenv.Must(c.Start(ctx, s, api.Command{Argv: []string{testenv.Program(t, "busybox"), "nc", "-ll", "-p", "7000", "-e", "cat"}}))
	var port client.Tunnel
	testenv.Eventually(t, "the port", func() bool { port, _ = c.DialPort(ctx, s, 7000); return port != nil })
	defer port.Close()

	h.OK("token", "revoke", "--user", "member")
	_, _ = io.Copy(io.Discard, port)
	testenv.Eventually(t, "the server to finish both calls", func() bool {
		metrics := ask(server, "", "GET /metrics", "").body
		return strings.Contains(metrics, `outcome="unauthenticated",route="start-process"`) && strings.Contains(metrics, `outcome="unauthenticated",route="write-file"`)
	})
}
