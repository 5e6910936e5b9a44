package e2bapi

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"uuid"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

type headers = map[string]string

// client speaks the protocol by hand, for what the JavaScript SDKs never send.
type client struct {
	*testing.T
	url string
}

func (c client) open(pattern string, with headers, body string) *http.Response {
	method, path, _ := strings.Cut(pattern, " ")
	request := testenv.Must(http.NewRequestWithContext(c.Context(), method, c.url+path, strings.NewReader(body)))
	for name, value := range with {
		request.Header.Set(name, value)
	}
	return testenv.Must(http.DefaultClient.Do(request))
}

func (c client) ask(pattern string, with headers, body string) (int, string) {
	response := c.open(pattern, with, body)
	defer response.Body.Close()
	return response.StatusCode, string(testenv.Must(io.ReadAll(response.Body)))
}

func (c client) expect(pattern string, with headers, body string, status int, texts ...string) string {
	c.Helper()
	got, answer := c.ask(pattern, with, body)
	if got != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(answer, text) }) {
		c.Errorf("%s %.80q: want %d with %q, got %d %q", pattern, body, status, texts, got, answer)
	}
	return answer
}

func (c client) create(key, body string) (made handle) {
	c.Helper()
	if err := json.Unmarshal([]byte(c.expect("POST /v2/sandboxes", headers{"X-API-Key": key}, body, http.StatusCreated)), &made); err != nil {
		c.Fatal(err)
	}
	return made
}

func (h handle) headers(port, contentType string) headers {
	return headers{
		"E2b-Sandbox-Id": h.SandboxID, "E2b-Sandbox-Port": port, "Content-Type": contentType,
		"X-Access-Token": h.EnvdAccessToken, "E2B-Traffic-Access-Token": h.TrafficAccessToken,
	}
}

func (h handle) unary() headers  { return h.headers("49983", "application/json") }
func (h handle) stream() headers { return h.headers("49983", streamType) }

func (h handle) signed(path string) string {
	sum := sha256.Sum256([]byte(path + ":read::" + h.EnvdAccessToken))
	return "GET /files?" + url.Values{"path": {path}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}}.Encode()
}

func framed(message string) string { return string(encodeFrame(0, json.RawMessage(message))) }

func TestEveryRouteChecksItsCaller(t *testing.T) {
	t.Parallel()
	server := e2e.New(t).Serve()
	c := client{t, server.URL}
	owner, other, admin, revoked := server.Token("member"), server.Token("outsider"), server.Token("ops", "--admin"), server.Token("member")
	box, sibling := c.create(owner, `{}`), c.create(owner, `{}`)
	var lapsed handle
	_ = json.Unmarshal([]byte(c.expect("POST /sandboxes/"+box.SandboxID+"/connect", headers{"X-API-Key": revoked}, "", http.StatusOK)), &lapsed)
	c.expect("POST /sandboxes/"+box.SandboxID+"/snapshots", headers{"X-API-Key": owner}, `{"name":"private"}`, http.StatusCreated)

	c.expect(lapsed.signed("/etc/hostname"), nil, "", http.StatusOK)
	running := c.open("POST /process.Process/Start", lapsed.stream(), framed(`{"process":{"cmd":"sleep","args":["600"]}}`))
	defer running.Body.Close()
	tokens := testenv.Must(server.Client(admin).Tokens(t.Context()))
	testenv.Must(server.Client(admin).RevokeToken(t.Context(), tokens[len(tokens)-1].ID))
	if rest, _ := io.ReadAll(running.Body); !strings.Contains(string(rest), "revoked") {
		t.Errorf("a stream outlived its token: %q", rest)
	}
	c.expect(lapsed.signed("/etc/hostname"), nil, "", http.StatusUnauthorized)

	fill := func(r route) string {
		pattern := strings.NewReplacer("{sandbox}", box.SandboxID, "{name}", "private", "{part}", "builds", "{id}", "python").Replace(r.pattern)
		if !strings.Contains(pattern, " ") {
			return "POST " + pattern
		}
		return pattern
	}
	for _, r := range controlRoutes() {
		for _, key := range []string{"", "airlock_00", revoked, box.EnvdAccessToken, box.TrafficAccessToken} {
			c.expect(fill(r), headers{"X-API-Key": key}, "?", http.StatusUnauthorized, `"code":401`)
		}
		for _, key := range []string{other, admin} {
			if strings.Contains(r.pattern, "{") {
				c.expect(fill(r), headers{"X-API-Key": key}, "?", http.StatusNotFound, `"code":404`)
			} else if _, answer := c.ask(fill(r), headers{"X-API-Key": key}, "?"); strings.Contains(answer, box.SandboxID) || strings.Contains(answer, "private") {
				t.Errorf("%s shows another user's things: %s", r.pattern, answer)
			}
		}
	}
	c.expect("POST /v2/sandboxes", headers{"X-API-Key": other}, `{"templateID":"private"}`, http.StatusNotFound)
	c.expect("GET /v1/sessions", headers{"Authorization": "Bearer " + box.EnvdAccessToken}, "", http.StatusUnauthorized)

	for port, routes := range map[string][]route{"49983": daemonRoutes(), "49999": interpreterRoutes(), "8000": {{pattern: "GET /"}}} {
		for who, wrong := range map[string]handle{
			"no token": {}, "another sandbox's": sibling, "a revoked key's": lapsed,
			"an API key":                        {EnvdAccessToken: owner, TrafficAccessToken: owner},
			"the traffic token, for the daemon": {EnvdAccessToken: box.TrafficAccessToken},
		} {
			wrong.SandboxID = box.SandboxID
			for _, r := range routes {
				status, answer := c.ask(fill(r), wrong.headers(port, ""), "?")
				if status != http.StatusUnauthorized && status != http.StatusForbidden && (r.style != streaming || !strings.Contains(answer, "unauthenticated")) {
					t.Errorf("%s on port %s with %s: %d %q", r.pattern, port, who, status, answer)
				}
			}
		}
	}
	visitor := handle{identity: box.identity, TrafficAccessToken: box.TrafficAccessToken}
	c.expect("POST /execute", visitor.headers("49999", ""), `{"code":"1"}`, http.StatusUnauthorized)
	c.expect("POST /process.Process/List", box.unary(), "{}", http.StatusOK, "sleep")
}

func TestMalformedRequestsGetTheProtocolsErrors(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[requests]\nmax_body = '64k'")
	server := h.Serve()
	c, key := client{t, server.URL}, headers{"X-API-Key": server.Token("member")}
	box := c.create(key["X-API-Key"], `{}`)
	large := `{"path":"` + strings.Repeat("x", 1<<17) + `"}`
	for body, code := range map[string]string{
		"": "invalid_argument", "\x00\x00": "invalid_argument", "\x00\x00\x00\x00\x09{}": "invalid_argument", "\x01\x00\x00\x00\x02{}": "invalid_argument",
		"\x00\x00\x00\x00\x01{": "invalid_argument", framed(`{"process":7}`): "invalid_argument", framed(`{}`): "invalid_argument",
		"\x00\xff\xff\xff\xff": "resource_exhausted", framed(large): "resource_exhausted",
	} {
		if answer := c.expect("POST /process.Process/Start", box.stream(), body, http.StatusOK, code); answer[0] != endOfStream {
			t.Errorf("%.40q: the error is not in the last frame: %q", body, answer)
		}
	}
	c.expect("POST /filesystem.Filesystem/Stat", box.unary(), "{", http.StatusBadRequest, "invalid_argument")
	c.expect("POST /filesystem.Filesystem/Stat", box.unary(), large, http.StatusTooManyRequests, "resource_exhausted")
	c.expect("POST /filesystem.Filesystem/Stat", box.headers("49983", "application/proto"), "", http.StatusUnsupportedMediaType)
	c.expect("POST /filesystem.Filesystem/Nothing", box.unary(), "{}", http.StatusNotImplemented, "unimplemented")
	c.expect("POST /v2/sandboxes", key, large, http.StatusRequestEntityTooLarge, `"code":413`)
	c.expect("POST /v2/sandboxes", key, `{"timeout":9223372036854775807}`, http.StatusBadRequest, `"code":400`)
	c.expect("GET /v2/sandboxes?nextToken=x", key, "", http.StatusBadRequest)
	c.expect("POST /execute", box.headers("49999", ""), `{"context_id":"python","language":"bash"}`, http.StatusBadRequest)

	c.expect("POST /files?path=kept", box.headers("49983", "application/octet-stream"), "old", http.StatusOK)
	c.expect("POST /files", box.headers("49983", "multipart/form-data; boundary=b"),
		"--b\r\nContent-Disposition: form-data; name=file; filename=kept\r\n\r\ncut sh", http.StatusBadRequest)
	if content := c.expect("GET /files?path=kept", box.unary(), "", http.StatusOK); content != "old" {
		t.Errorf("an upload that was cut short left %q", content)
	}
}

func TestWhatOnlyPythonNeeds(t *testing.T) {
	t.Parallel()
	server := e2e.New(t).Serve()
	c, key := client{t, server.URL}, headers{"X-API-Key": server.Token("member")}
	fields := func(names string) (quoted []string) {
		for name := range strings.FieldsSeq(names) {
			quoted = append(quoted, `"`+name+`":`)
		}
		return quoted
	}
	const identity = "sandboxID templateID clientID envdVersion "
	c.expect("POST /sandboxes", key, `{"templateID":"base","timeout":300,"secure":true,"allow_internet_access":true}`, http.StatusCreated, fields(identity)...)
	box := c.create(key["X-API-Key"], `{}`)
	one := " /sandboxes/" + box.SandboxID
	for _, pattern := range []string{"GET" + one, "GET /sandboxes", "GET /v2/sandboxes"} {
		c.expect(pattern, key, "", http.StatusOK, fields(identity+"startedAt endAt cpuCount memoryMB diskSizeMB state")...)
	}
	c.expect("GET"+one+"/metrics", key, "", http.StatusOK, fields("timestamp timestampUnix cpuCount cpuUsedPct memUsed memTotal memCache diskUsed diskTotal")...)
	for _, pattern := range []string{"GET /v2/templates", "GET /v2/templates/base"} {
		c.expect(pattern, key, "", http.StatusOK, fields("aliases createdBy lastSpawnedAt")...)
	}
	var builds []struct{ BuildID uuid.UUID }
	testenv.Check(t, json.Unmarshal([]byte(c.expect("GET /templates/base/builds", key, "", http.StatusOK, "buildID")), &builds))
	c.expect("POST /execute", box.headers("49999", ""), `{"language":"bash","code":"echo é"}`, http.StatusOK, `"timestamp":`, `\u00e9`)

	watch := c.expect("POST /filesystem.Filesystem/CreateWatcher", box.unary(), `{"path":"~"}`, http.StatusOK, "watcherId")
	c.expect("POST"+one+"/pause", key, "", http.StatusNoContent)
	c.expect("POST"+one+"/connect", key, `{"timeout":60}`, http.StatusCreated)
	c.expect("POST"+one+"/connect", key, `{"timeout":60}`, http.StatusOK)
	c.expect("POST /filesystem.Filesystem/MakeDir", box.unary(), `{"path":"new"}`, http.StatusOK)
	testenv.Eventually(t, "the watcher's event", func() bool {
		_, events := c.ask("POST /filesystem.Filesystem/GetWatcherEvents", box.unary(), watch)
		return strings.Contains(events, `{"name":"new","type":"EVENT_TYPE_CREATE"}`)
	})
	if again := c.expect("POST /filesystem.Filesystem/GetWatcherEvents", box.unary(), watch, http.StatusOK); again != "{}\n" {
		t.Errorf("events came twice: %s", again)
	}
	c.expect("POST /filesystem.Filesystem/RemoveWatcher", box.unary(), watch, http.StatusOK)
	c.expect("POST /filesystem.Filesystem/GetWatcherEvents", box.unary(), watch, http.StatusNotFound, "not_found")
	c.expect("DELETE"+one, key, "", http.StatusNoContent)
}

func TestSandboxesOutliveTheServerAndIdleness(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[pool]\nidle = '100ms'")
	server := h.Serve()
	c, key := client{t, server.URL}, headers{"X-API-Key": server.Token("member")}
	kept, killed, paused, source := c.create(key["X-API-Key"], `{}`), c.create(key["X-API-Key"], `{}`), c.create(key["X-API-Key"], `{"autoPause":true}`), c.create(key["X-API-Key"], `{}`)
	c.expect("POST /execute", kept.headers("49999", ""), `{"language":"bash","code":"x=remembered"}`, http.StatusOK)
	c.expect("POST /files?path=/tmp/note", source.headers("49983", "application/octet-stream"), "around", http.StatusOK)
	c.expect("POST /files?path=note", source.headers("49983", "application/octet-stream"), "saved", http.StatusOK)
	c.expect("POST /sandboxes/"+source.SandboxID+"/snapshots", key, `{"name":"saved"}`, http.StatusCreated)
	c.expect("DELETE /sandboxes/"+source.SandboxID, key, "", http.StatusNoContent)
	for _, box := range []handle{paused, killed} {
		c.expect("POST /sandboxes/"+box.SandboxID+"/timeout", key, `{"timeout":2}`, http.StatusNoContent)
	}
	h.KillServer()

	c.url = h.Serve().URL
	testenv.Eventually(t, "the timeouts", func() bool {
		_, all := c.ask("GET /v2/sandboxes", key, "")
		return !strings.Contains(all, killed.SandboxID) && strings.Contains(all, `"paused"`)
	})
	if state := h.JSON[api.Session]("status", kept.SandboxID).State; state != api.StateReady {
		t.Errorf("an unused sandbox is %s before its timeout", state)
	}
	c.expect("POST /execute", kept.headers("49999", ""), `{"language":"bash","code":"echo $x"}`, http.StatusOK, "remembered")
	h.OK("gc")
	restored := c.create(key["X-API-Key"], `{"templateID":"saved"}`)
	c.expect(restored.signed("note"), nil, "", http.StatusOK, "saved")
	c.expect(restored.signed("/tmp/note"), nil, "", http.StatusOK, "around")
}

func TestRootless(t *testing.T) {
	e2e.AsUser(t, "TestEveryRouteChecksItsCaller", "TestMalformedRequestsGetTheProtocolsErrors", "TestSandboxesOutliveTheServerAndIdleness")
}
