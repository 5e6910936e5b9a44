//go:build linux

package network

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

const token = "real-token-8f3a1c"

// gitServer serves /repo.git, which holds the file greeting.
func gitServer(t *testing.T, h *e2e.Home) http.Handler {
	root := h.Path("git")
	h.Write(root+"/work/greeting", "hello")
	cmd := exec.Command("sh", "-ec", `git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm first
		git clone -q --bare -c http.receivepack=true . ../repo.git`)
	cmd.Dir = root + "/work"
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return &cgi.Handler{Path: testenv.Program(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
}

func needsToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == token || r.Header.Get("Authorization") == "Bearer "+token {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
}

// npmRegistry serves the package greeting.
func npmRegistry(w http.ResponseWriter, r *http.Request) {
	if !strings.HasSuffix(r.URL.Path, ".tgz") {
		fmt.Fprintf(w, `{"name":"greeting","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":
			{"name":"greeting","version":"1.0.0","dist":{"tarball":"https://%s/greeting.tgz"}}}}`, r.Host)
		return
	}
	zipped := gzip.NewWriter(w)
	defer zipped.Close()
	archive := tar.NewWriter(zipped)
	defer archive.Close()
	for name, text := range map[string]string{"package.json": `{"name":"greeting","version":"1.0.0"}`, "index.js": `console.log("hello")`} {
		_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(text))})
		_, _ = io.WriteString(archive, text)
	}
}

// wantNoToken searches what the sandbox can read of its own, and the server's state.
func wantNoToken(t *testing.T, h *e2e.Home) {
	t.Helper()
	inside := h.Shell("s", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; find /tmp /workspace ~ -type f -exec cat {} +")
	stored, _ := exec.Command("grep", "-rlsF", "--devices=skip", token, h.Dir).Output()
	if !strings.Contains(inside, "airlock-placeholder") || strings.Contains(inside, token) || len(bytes.TrimSpace(stored)) > 0 {
		t.Errorf("the sandbox has the token or no placeholder, or these files have the token: %s", stored)
	}
}

func TestGitAndJavaUseACredential(t *testing.T) {
	h := newHome(t, "git", "java")
	h.Env = append(h.Env, "TOKEN="+token)
	mux := http.NewServeMux()
	mux.Handle("/", hello)
	mux.Handle("/repo.git/", gitServer(t, h))
	host := "git.example.com:" + serveTLS(t, h, needsToken(mux))
	h.OK(words("create --name s --empty --env JAVA_TOOL_OPTIONS=-Xmx256m --add-host git.example.com:127.0.0.1 --credential TOKEN@" + host)...)
	script := `git clone -q "https://x:$TOKEN@` + host + `/repo.git" && cd repo && git commit -qm second --allow-empty && git push -q && git log --format=%s @{u}`
	want(t, "git", h.Shell("s", script), "second\nfirst")
	want(t, "java", h.Shell("s", "echo '"+javaFetch+"' >/tmp/Fetch.java && java /tmp/Fetch.java https://"+host+" $TOKEN"), "hello")
	want(t, "the user's own options for Java", h.Shell("s", "echo $JAVA_TOOL_OPTIONS"), " -Xmx256m")
	wantNoToken(t, h)
}

func TestAPrivateRegistryIsOpenOnlyToSetup(t *testing.T) {
	h := newHome(t, "npm")
	h.Env = append(h.Env, "TOKEN="+token)
	host := "npm.example.com:" + serveTLS(t, h, needsToken(http.HandlerFunc(npmRegistry)))
	setup := `printf 'registry=https://` + host + `/\n//` + host + `/:_authToken=${TOKEN}\n' >.npmrc; npm install --no-audit --no-update-notifier greeting`
	h.OK(words("create --name s --empty --add-host npm.example.com:127.0.0.1 --credential TOKEN@"+host, "--setup", setup)...)
	want(t, "the package", h.Shell("s", `node -e 'require("greeting")'`), "hello")
	h.Fails(6, words("exec s -- curl -sS https://"+host), "--allow npm.example.com")
	wantNoToken(t, h)
}

func TestCredentialsSurviveARestart(t *testing.T) {
	h := newHome(t)
	withToken := h.For(t)
	withToken.Env = append(withToken.Env, "TOKEN="+token)
	host := "api.example.com:" + serveTLS(t, h, needsToken(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "got ", r.Header.Get("Authorization"))
	})))
	withToken.OK(words("create --name s --empty --add-host api.example.com:127.0.0.1 --credential TOKEN@" + host)...)
	// As a long-running program would, this keeps what it was given before the restart.
	h.Shell("s", `cp "$SSL_CERT_FILE" ca.pem; echo "Authorization: Bearer $TOKEN" >header`)
	call := words("exec s -- curl -sS --cacert ca.pem -H @header https://" + host)
	want(t, "at first", h.OK(call...), "got Bearer ***")

	h.KillServer()
	result := h.Run(call...)
	want(t, "the reply without the variable", result.Stdout, "no longer holds TOKEN")
	want(t, "the notice", result.Stderr, "airlock egress s --credential TOKEN")
	want(t, "the status", h.OK("status", "s"), "missing credentials")
	want(t, "with the variable", withToken.OK(call...), "got Bearer ***")

	running := withToken.Start(words("exec s -- sh -c", "echo started; until test -e go && "+strings.Join(call[3:], " ")+" | grep got; do sleep 0.05; done")...)
	running.Await("started")
	h.KillServer()
	h.Shell("s", "touch go")
	want(t, "in a command that was running", running.Wait().Stdout, "got Bearer ***")
	wantNoToken(t, h)
}

func TestAModelRouteStopsAtItsBudget(t *testing.T) {
	h := newHome(t)
	upstream := "http://127.0.0.1:" + serve(t, needsToken(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"usage":{"prompt_tokens":1000000,"completion_tokens":0}}`)
	})))
	h.Write(h.Path("key"), token+"\n")
	h.Configure(fmt.Sprintf("prices.m = {input = 2, output = 4}\n[[profiles.default.models]]\nprotocol = 'openai'\nupstream = %q\nfrom = 'file:%s'\nmodels = ['m']\n", upstream, h.Path("key")))
	h.Env = append(h.Env, "OPENAI_API_KEY=")
	h.OK(words("create --name s --empty --model-route openai --budget 3")...)
	call := func(model string) string {
		return h.Shell("s", `curl -sS -H "Authorization: Bearer $OPENAI_API_KEY" -d '{"model":"`+model+`"}' $OPENAI_BASE_URL/chat/completions`)
	}
	want(t, "another model", call("big"), "is not allowed")
	want(t, "the first call", call("m"), "usage")
	h.SignalServer(syscall.SIGTERM)
	want(t, "the second, under a new server", call("m"), "usage")
	want(t, "the third", call("m"), "the budget of $3.00 is spent")
	if spend := h.JSON[api.Session]("status", "s").Spend; len(spend) != 1 || spend[0].Calls != 2 || spend[0].Dollars != 4 {
		t.Errorf("spent %+v", spend)
	}
	want(t, "the log", h.OK("egress", "s"), "budget")

	search := []string{"--", "sh", "-c", `curl -sS -d '{"model":"m","tools":[{"type":"web_search"}]}' $OPENAI_BASE_URL/responses`}
	h.Fails(0, words("run --empty --model-route openai", search...), `--model-tool "web_search"`)
	want(t, "a granted tool", h.OK(words("run --empty --model-route openai --model-tool web_search", search...)...), "usage")
	h.Fails(api.ExitAirlock, words("run --empty --model-tool web_search", search...), "add --model-route")
	wantNoToken(t, h)
}
