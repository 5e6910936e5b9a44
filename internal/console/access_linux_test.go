package console

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/console/consoletest"
	"github.com/airlock-run/airlock/internal/console/gate"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/llmtest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// ask returns an answer's status and its first line, which of a page is its first drawing.
func ask(t *testing.T, v consoletest.Visitor, pattern string) (int, string) {
	response := testenv.Must(v.Open(t.Context(), pattern, nil))
	defer response.Body.Close()
	line, _ := bufio.NewReader(response.Body).ReadString('\n')
	return response.StatusCode, line
}

func expect(t *testing.T, who string, v consoletest.Visitor, pattern string, want int) {
	t.Helper()
	if status, line := ask(t, v, pattern); status != want {
		t.Errorf("%s with %s: want status %d, got %d %.200s", pattern, who, want, status, line)
	}
}

func TestEveryViewChecksItsVisitor(t *testing.T) {
	t.Parallel()
	h, model := e2e.New(t), llmtest.Serve(t)
	h.Configure("[profiles.default.turns]\nmodel = 'scripted'\nupstream = '" + model.URL + "'\n")
	server := h.Serve()
	token := server.Token("owner")
	signIn := func(token string) consoletest.Visitor {
		return testenv.Must(consoletest.SignIn(t.Context(), server.URL, token))
	}
	owner, other, admin := signIn(token), signIn(server.Token("other")), signIn(server.Token("ops", "--admin"))
	remote := server.Remote(token)
	session := remote.OK("create", "--empty", "--name", "private-name")
	remote.OK("ask", session, model.On("private-prompt", llmtest.Say("done")))
	turn := remote.JSON[[]api.Turn]("turn", "list")[0].ID

	for _, r := range routes() {
		pattern := strings.NewReplacer(" ", " "+gate.ViewsPath, "{$}", "", "{session}", session, "{turn}", turn).Replace(r.pattern) + "?users=all&force=on&pinned=true"
		for who, v := range map[string]consoletest.Visitor{
			"nothing":                {URL: server.URL},
			"only the cookie":        owner.With(gate.ProofHeader, ""),
			"only the proof":         owner.With("Cookie", ""),
			"another user's cookie":  owner.With("Cookie", other.Header.Get("Cookie")),
			"the token and no other": consoletest.Visitor{URL: server.URL}.With("Authorization", "Bearer "+token),
		} {
			expect(t, who, v, pattern, http.StatusUnauthorized)
		}
		if strings.HasPrefix(pattern, "POST") {
			expect(t, "another origin", owner.With("Origin", "http://127.0.0.1:1"), pattern, http.StatusForbidden)
			expect(t, "a sibling host", owner.With("Sec-Fetch-Site", "same-site"), pattern, http.StatusForbidden)
		}
		if r.id == "create-session" {
			continue
		}
		_, line := ask(t, other, pattern)
		if named := strings.Contains(r.pattern, "/{session}") || strings.Contains(r.pattern, "/{turn}"); named && !strings.Contains(line, "there is no") ||
			strings.Contains(line, "private-") || strings.Contains(line, ">owner") {
			t.Errorf("%s shows another user: %s", pattern, line)
		}
	}
	if after := remote.JSON[api.Session]("status", session); after.State != api.StateReady || after.Pinned {
		t.Errorf("the refused calls changed the session: %+v", after)
	}
	for path, want := range map[string]string{"/?users=all": "private-name", "/usage?users=all": ">owner", "/turns/" + turn: "private-prompt"} {
		for who, v := range map[string]consoletest.Visitor{"its owner": owner, "an admin": admin} {
			if page := testenv.Must(v.Page(t.Context(), path)); !strings.Contains(page, want) {
				t.Errorf("%s does not show %q to %s", path, want, who)
			}
		}
	}
	if got := remote.OK("console"); got != server.URL {
		t.Errorf("with a remote, `airlock console` prints %q", got)
	}
	expect(t, "the console's sign-in", owner, "GET /v1/sessions", http.StatusUnauthorized)
	expect(t, "another origin", owner.With("Origin", "http://127.0.0.1:1"), "POST /console/sign-in?token="+token, http.StatusForbidden)
	expect(t, "the token in its address", owner, "POST /console/sign-in?token="+token, http.StatusUnauthorized)
	tossed := owner.With("Cookie", other.Header.Get("Cookie")+"; "+owner.Header.Get("Cookie"))
	expect(t, "a sibling's cookie before its own", tossed, "POST "+gate.ViewsPath+"/sessions/"+session+"/park", http.StatusOK)

	entries := h.JSON[[]api.AuditEntry]("audit", "--user", "owner")
	for _, action := range []string{"console-sign-in", "console-park-session"} {
		if !slices.ContainsFunc(entries, func(e api.AuditEntry) bool { return e.Action == action && e.Token != "" && e.Outcome == "ok" }) {
			t.Errorf("the audit log lacks %s: %+v", action, entries)
		}
	}
}

func TestStreamsEndWithTheirSignIn(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	for name, end := range map[string]func(consoletest.Visitor){
		"revoked": func(consoletest.Visitor) { h.OK("token", "revoke", "--user", "revoked") },
		"out":     func(v consoletest.Visitor) { expect(t, "its sign-in", v, "POST /console/sign-out", http.StatusOK) },
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		v := testenv.Must(consoletest.SignIn(ctx, server.URL, server.Token(name)))
		live, still := testenv.Must(v.Open(ctx, "GET "+gate.ViewsPath+"/", nil)), testenv.Must(v.Open(ctx, "GET "+gate.ViewsPath+"/usage", nil))
		end(v)
		for _, stream := range []*http.Response{live, still} {
			if text, err := io.ReadAll(stream.Body); err != nil || !strings.Contains(string(text), "<main") {
				t.Errorf("%s: a stream gave %.100q and %v", name, text, err)
			}
		}
		expect(t, name, v, "GET "+gate.ViewsPath+"/", http.StatusUnauthorized)
	}
}

func TestASandboxsHostNeverReachesTheConsole(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "python3")
	h := e2e.New(t)
	h.Configure("[profiles.base]\npublic_traffic = true\n")
	server := h.Serve()
	token := server.Token("owner")
	create := testenv.Must(http.NewRequest(http.MethodPost, server.URL+"/v2/sandboxes", strings.NewReader(`{"templateID":"base"}`)))
	create.Header.Set("X-API-Key", token)
	response := testenv.Must(http.DefaultClient.Do(create))
	defer response.Body.Close()
	var made struct{ SandboxID string }
	testenv.Check(t, json.NewDecoder(response.Body).Decode(&made))
	h.OK("exec", made.SandboxID, "--detach", "--", "python3", "-m", "http.server", "--bind", "127.0.0.1", "8000")

	v := testenv.Must(consoletest.SignIn(t.Context(), server.URL, token)).With("Host", "8000-"+made.SandboxID+".localhost")
	answeredBySandbox := func(pattern string) bool {
		response := testenv.Must(v.Open(t.Context(), pattern, url.Values{}))
		defer response.Body.Close()
		return strings.HasPrefix(response.Header.Get("Server"), "SimpleHTTP") && response.Header.Get("Content-Security-Policy") == ""
	}
	testenv.Eventually(t, "the sandbox's server", func() bool { return answeredBySandbox("GET /") })
	for _, pattern := range []string{"GET /usage", "POST /console/sign-in", "GET " + gate.ViewsPath + "/"} {
		if !answeredBySandbox(pattern) {
			t.Errorf("%s at a sandbox's host was not the sandbox's", pattern)
		}
	}
	if page := testenv.Must(v.With("Host", "").Page(t.Context(), "/")); !strings.Contains(page, made.SandboxID) {
		t.Error("the console's own host does not list the sandbox")
	}
}

func TestTheLocalConsoleLetsOneBrowserIn(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	session := h.OK("create", "--empty")
	process := h.Start("console")
	address, secret, _ := strings.Cut(strings.TrimSpace(process.Await("/#link=").Stdout), "/#link=")
	if !strings.HasPrefix(address, "http://127.0.0.1:") {
		t.Fatalf("it listens at %q", address)
	}
	expect(t, "no link", consoletest.Visitor{URL: address}, "GET "+gate.ViewsPath+"/", http.StatusUnauthorized)
	for _, guess := range []string{"", secret[1:], h.OK("token", "create", "--user", "ops", "--admin")} {
		if _, err := consoletest.SignIn(t.Context(), address, guess); err == nil {
			t.Errorf("%q signed in", guess)
		}
	}
	v := testenv.Must(consoletest.SignIn(t.Context(), address, secret))
	if _, err := consoletest.SignIn(t.Context(), address, secret); err == nil || !strings.Contains(err.Error(), "used already") {
		t.Errorf("a second use of the link: %v", err)
	}
	expect(t, "a rebound name", v.With("Host", "rebound.example"), "GET /", http.StatusMisdirectedRequest)
	expect(t, "another origin", v.With("Origin", "http://127.0.0.1:1"), "POST "+gate.ViewsPath+"/new", http.StatusForbidden)
	for _, path := range []string{"/v1/sessions", gate.ViewsPath + "/../../v1/sessions", gate.ViewsPath + "/%2e%2e/%2e%2e/v1/sessions"} {
		if _, line := ask(t, v, "GET "+path); strings.Contains(line, session) {
			t.Errorf("%s reached the API", path)
		}
	}
	h.KillServer()
	if page := testenv.Must(v.Page(t.Context(), "/")); !strings.Contains(page, session) {
		t.Errorf("after its server's death, the console shows %s", page)
	}
	process.Signal(syscall.SIGINT)
	process.Wait()
}

func TestTheCookieIsSecureOverTLS(t *testing.T) {
	handler, link := gate.Local(nil)
	server := httptest.NewTLSServer(handler)
	defer server.Close()
	_, secret, _ := strings.Cut(link(server.Listener.Addr()), "=")
	response := testenv.Must(server.Client().PostForm(server.URL+"/console/sign-in", url.Values{"token": {secret}}))
	defer response.Body.Close()
	if cookies := response.Cookies(); len(cookies) != 1 || !cookies[0].Secure {
		t.Errorf("got the cookies %v", cookies)
	}
}

func TestWatchingIsNotUse(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	v := testenv.Must(consoletest.SignIn(t.Context(), server.URL, server.Token("ops", "--admin")))
	session := h.OK("create", "--empty")
	h.OK("exec", session, "--detach", "--", "seq", "200000")
	status := func() api.Session { return h.JSON[api.Session]("status", session) }
	testenv.Eventually(t, "the command's end", func() bool { return status().State == api.StateReady })
	before := status().UsedAt
	if page := testenv.Must(v.Page(t.Context(), "/sessions/"+session)); !strings.Contains(page, "199999\n200000\n") || !status().UsedAt.Equal(before) {
		t.Errorf("the page lacks the output, or counted as use")
	}
	h.OK("park", session)
	for _, tab := range []string{"", "/changes", "/network", "/turns", "/events"} {
		if page := testenv.Must(v.Page(t.Context(), "/sessions/"+session+tab)); strings.Contains(page, `id="failure"`) || status().State != api.StateParked {
			t.Errorf("the tab %q failed or woke the session: %s", tab, page)
		}
	}
}
