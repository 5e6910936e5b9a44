//go:build linux

package servers

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

// writeCertificate writes a key pair that is valid for the loopback address.
func writeCertificate(h *e2e.Home) (certFile, keyFile string) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	pair := donor.TLS.Certificates[0]
	h.Write(h.Path("cert.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))
	h.Write(h.Path("key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testenv.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})))
	return h.Path("cert.pem"), h.Path("key.pem")
}

func TestRemoteOverTLS(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	token := h.OK("token", "create", "--user", "member") // by the per-user server, which must then give way
	cert, key := writeCertificate(h)
	server := h.Serve("--tls-cert", cert, "--tls-key", key)
	h.Fails(api.ExitAirlock, []string{"serve", "--listen", "127.0.0.1:0"}, "another server")
	server.Remote(token).Fails(api.ExitAirlock, []string{"ls"}, "certificate", "--ca")

	away := server.Remote(token, "--ca", cert)
	p := away.Start("run", "--empty", "--setup", "export A=b", "--", "sh", "-c", `echo "$A $(cat)"; exit 3`)
	p.Type("input")
	_ = p.Stdin.Close()
	if got := p.Wait(); got.Code != 3 || got.Stdout != "b input\n" {
		t.Error(got)
	}
	away.Fails(api.ExitAirlock, []string{"run", "--empty", "--mount", "/usr/share", "--", "true"}, "fix: ")
	away.Fails(api.ExitAirlock, []string{"stop"}, "this machine")

	if files := testenv.Must(os.ReadDir(away.Dir)); len(files) != 1 || testenv.Must(files[0].Info()).Mode().Perm() != 0o600 {
		t.Errorf("the remote user's home should hold one private file, and no server's: %v", files)
	}
	if listed := away.OK("remote", "list"); !strings.Contains(listed, server.URL) || strings.Contains(listed+away.OK("remote", "list", "--json"), token) {
		t.Errorf("remote list: %s", listed)
	}
	away.OK("remote", "remove", "team")
	if strings.Contains(string(testenv.Must(os.ReadFile(filepath.Join(away.Dir, "remotes.toml")))), token) {
		t.Error("the token outlived its remote")
	}
}

func TestUsersAreApartAndAudited(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	member, outsider, admin := server.Remote(server.Token("member")), server.Remote(server.Token("outsider")), server.Remote(server.Token("ops", "--admin"))
	ofMember := member.OK("create", "--empty", "--name", "s")
	outsider.OK("create", "--empty", "--name", "s")
	member.OK("exec", "s", "--", "echo", "an-argument-that-is-secret")
	outsider.Fails(api.ExitAirlock, []string{"rm", "--force", ofMember}, "no session")
	outsider.OK("rm", "s")
	outsider.Fails(api.ExitAirlock, []string{"audit"}, "admin")
	for who, want := range map[*e2e.Home]int{member: 1, outsider: 0, admin: 1} {
		if got := who.JSON[[]api.Session]("ls", "--all"); len(got) != want {
			t.Errorf("want %d sessions, got %+v", want, got)
		}
	}

	var lines []string
	for _, entry := range admin.JSON[[]api.AuditEntry]("audit") {
		lines = append(lines, strings.Join([]string{entry.User, entry.Action, strings.ReplaceAll(entry.Session, ofMember, "member's"), entry.Outcome, entry.Detail}, " "))
	}
	for _, want := range []string{"member create-session member's ok ", "member start-process member's ok echo", "outsider remove-session member's not_found ", "outsider read-audit  denied "} {
		if !slices.Contains(lines, want) {
			t.Errorf("the audit log lacks %q:\n%s", want, strings.Join(lines, "\n"))
		}
	}
	if strings.Contains(h.OK("audit"), "secret") {
		t.Error("the audit log holds a command's arguments")
	}
}

func TestRevokingEndsOpenStreams(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	member := server.Remote(server.Token("member"))
	output := startCounter(member)
	events := server.Remote(server.Token("member")).Start("events", "s", "--follow")
	events.Await(string(api.EventAgentStarted))
	outsider := server.Remote(server.Token("outsider"))
	untouched := startCounter(outsider)

	h.OK("token", "revoke", "--user", "member")
	for _, p := range []*e2e.Process{output, events} {
		if got := p.Wait(); got.Code != api.ExitAirlock || !strings.Contains(got.Stderr, "revoked") {
			t.Error(got)
		}
	}
	wantEachLineOnce(t, outsider, untouched)
	if listed := h.OK("token", "list"); strings.Count(listed, "revoked") != 2 || strings.Contains(listed, "airlock_") {
		t.Errorf("token list:\n%s", listed)
	}
}

func TestDrainLeavesCommandsRunningForTheNextServer(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	token := server.Token("member")
	away := server.Remote(token)
	p := startCounter(away)
	setup := away.Start("create", "--empty", "--setup", "echo ready; sleep 600")
	setup.Await("ready")

	server.Signal(syscall.SIGTERM)
	started := time.Now()
	if got := server.Wait(); got.Code != 0 || time.Since(started) > 30*time.Second {
		t.Errorf("after %s: %s", time.Since(started), got)
	}
	if got := setup.Wait(); got.Code == 0 {
		t.Errorf("an interrupted setup passed: %s", got)
	}
	h.Serve("--listen", strings.TrimPrefix(server.URL, "http://"))
	wantEachLineOnce(t, away, p)
}

func TestProbesAndMetrics(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	server.Remote(server.Token("member")).OK("create", "--empty", "--name", "private-name")
	for path, texts := range map[string][]string{
		"/healthz": {"ok"},
		"/readyz":  {"ok"},
		"/metrics": {
			`airlock_stage_duration_seconds_count{mode="create",stage="sandbox_start"}`,
			`airlock_calls_total{outcome="ok",route="create-session"} 1`,
			`airlock_sessions{state="ready"} 1`,
		},
	} {
		response := testenv.Must(http.Get(server.URL + path))
		body := string(testenv.Must(io.ReadAll(response.Body)))
		_ = response.Body.Close()
		for _, text := range texts {
			if response.StatusCode != http.StatusOK || !strings.Contains(body, text) || strings.Contains(body, `"member"`) || strings.Contains(body, "private-name") {
				t.Errorf("%s: want %q and no names, got %s\n%s", path, text, response.Status, body)
			}
		}
	}
}
