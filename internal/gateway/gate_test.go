package gateway

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(unhurried{m}) }

// unhurried gives goroutines that are ending more than goleak's half a second.
type unhurried struct{ *testing.M }

func (m unhurried) Run() int {
	code := m.M.Run()
	for deadline := time.Now().Add(testenv.Patience / 10); code == 0 && time.Now().Before(deadline); {
		if goleak.Find() == nil {
			break
		}
	}
	return code
}

func TestADeniedNameIsNeverResolved(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "a.test:80", "*.w.test"), Deny: rulesOf(t, "bad.w.test"), Secrets: []string{"TopSecret"}}, sayHost)
	for _, name := range []string{"b.test", "a.test.evil.test", "evila.test", "w.test", "BAD.w.test.", "a.test\x00.evil", "a.test..", "2130706433", "topsecret.evil.test"} {
		_, err := f.open(wire.EgressTarget{Host: name, Port: 80})
		if !fault.Is(err, fault.Denied) || !fault.Is(f.lookup(name), fault.Denied) {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if _, err := f.open(wire.EgressTarget{Host: "a.test", Port: 443}); !fault.Is(err, fault.Denied) || f.traffic() != "" {
		t.Errorf("another port: got %v, after the traffic %q", err, f.traffic())
	}
	for _, want := range []string{"--allow b.test:80\n", "--allow b.test\n", "--allow a.test:443", `a.test\x00.evil`, "denied ***.evil.test: no rule allows it\n"} {
		wantText(t, "the log", f.logged(), want)
	}
	for _, name := range []string{"A.Test.", "x.y.w.test"} {
		wantText(t, name, fetch(f.transport(false), "GET http://"+name), "200 hello")
	}
}

func TestPrivateAddressesNeedTheOperatorsWord(t *testing.T) {
	pinned := map[string]netip.Addr{"inside.test": netip.MustParseAddr("10.0.0.9")}
	for _, c := range []struct {
		policy     Policy
		host, want string // want is the address dialled, or else the fix
	}{
		{Policy{Public: true}, "any.test", publicAddr + ":80"},
		{Policy{Public: true}, "mixed.test", publicAddr + ":80"},
		{Policy{Public: true, Phase: api.PhaseSetup}, "inside.test", "--setup-allow 10.0.0.5:80"},
		{Policy{Public: true}, "mapped.test", "--allow 127.0.0.1:80"},
		{Policy{Public: true}, "localhost", "--allow localhost:80"},
		{Policy{Public: true, Hosts: pinned}, "inside.test", "--allow inside.test:80"},
		{Policy{Public: true, Deny: rulesOf(t, "93.184.0.0/16")}, "any.test", "denies it"},
		{Policy{Allow: rulesOf(t, "*", "0.0.0.0/0")}, "10.0.0.5", "--allow 10.0.0.5:80"},
		{Policy{Allow: rulesOf(t, "*", "0.0.0.0/0")}, "inside.test", "--allow 10.0.0.5:80"},
		{Policy{Allow: rulesOf(t, "*")}, "a.localhost", "--allow a.localhost:80"},
		{Policy{Allow: rulesOf(t, "inside.test", "10.0.0.0/8:22")}, "inside.test", "--allow 10.0.0.5:80"},
		{Policy{Allow: rulesOf(t, "inside.test", "10.0.0.0/8")}, "inside.test", "10.0.0.5:80"},
		{Policy{Allow: rulesOf(t, "inside.test"), Hosts: pinned}, "inside.test", "10.0.0.9:80"},
		{Policy{Allow: rulesOf(t, "mirror.test")}, "mirror.test", "10.9.0.1:80"},
		{Policy{Allow: rulesOf(t, "localhost:80")}, "127.0.0.1", "127.0.0.1:80"},
	} {
		f := start(t, c.policy, sayHost, func(o *Options) { o.Private = []netip.Prefix{netip.MustParsePrefix("10.9.0.0/24")} })
		f.names = map[string][]string{"inside.test": {"10.0.0.5"}, "mirror.test": {"10.9.0.1"}, "mixed.test": {"10.0.0.5", publicAddr}, "mapped.test": {"::ffff:127.0.0.1"}}
		_, err := f.open(wire.EgressTarget{Host: c.host, Port: 80})
		if strings.Contains(c.want, " ") {
			if err == nil || len(f.dialled) > 0 || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s under %+v: dialled %v, got %v, want %q", c.host, c.policy, f.dialled, err, c.want)
			}
		} else if err != nil || strings.Join(f.dialled, " ") != c.want {
			t.Errorf("%s under %+v: dialled %v, %v; want %s", c.host, c.policy, f.dialled, err, c.want)
		}
	}
}

func TestEachRequestMustNameTheAllowedHost(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "a.example.com")}, func(_ http.ResponseWriter, r *http.Request) {
		if r.Host != "a.example.com" {
			t.Errorf("the server was asked for %s", r.Host)
		}
	})
	transport := f.transport(false)
	wantText(t, "the first request", fetch(transport, "GET http://a.example.com"), "200")
	wantText(t, "the second", fetch(transport, "GET http://a.example.com", "Host", "b.example.com"), "403 airlock: denied")
	if len(f.dialled) != 1 {
		t.Errorf("they took %d connections", len(f.dialled))
	}

	const rest = " HTTP/1.1\r\nHost: b.example.com\r\n\r\n"
	for _, pieces := range [][]string{
		{"G", "ET /", rest}, {"PU", "RGE /" + rest}, {"\r\nGET /" + rest}, {"GET http://b.example.com/ HTTP/1.1\r\nHost: a.example.com\r\n\r\n"},
		{"get /" + strings.Repeat("x", 2*maxFirstLine) + rest}, {"CONNECT b.example.com:443" + rest},
	} {
		conn := f.mustDial("a.example.com", 80)
		for _, piece := range pieces {
			_, _ = io.WriteString(conn, piece)
		}
		if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(line, "200") {
			t.Errorf("%.40q was served", pieces)
		}
	}

	for name, want := range map[string]bool{"A.example.com": true, "b.example.com": false, "": false} {
		conn := tls.Client(f.mustDial("a.example.com", 443), &tls.Config{ServerName: name, InsecureSkipVerify: true})
		if err := conn.Handshake(); (err == nil) != want {
			t.Errorf("a hello for %q: %v", name, err)
		} else if want && strings.Contains(conn.ConnectionState().PeerCertificates[0].Issuer.String(), "Airlock") {
			t.Error("TLS was intercepted without need")
		}
	}
}

func TestOtherProtocolsPassUntouched(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "a.test")}, sayHost)
	f.listen("7", echo)
	f.listen("22", func(conn net.Conn) {
		_, _ = io.WriteString(conn, "SSH-2.0\r\n")
		echo(conn)
	})
	exchange := func(conn *wire.Stream, say, want string) {
		_, _ = io.WriteString(conn, say)
		got := make([]byte, len(want))
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
			t.Errorf("after %q: got %q, %v", say, got, err)
		}
	}
	exchange(f.mustDial("a.test", 22), "", "SSH-2.0\r\n")
	for _, text := range []string{"ping", "G", "GET key\r\n", "\x00\x00\x00\x08 HTTP/1.1", "\x16\x01\x00\x00"} {
		exchange(f.mustDial("a.test", 7), text, text)
	}

	for port, c := range map[uint16][2]string{7: {strings.Repeat("bulk\n", 1<<19), "bulk\n"}, 80: {"GET / HTTP/1.0\r\n\r\n", "hello from a.test:80"}} {
		conn := f.mustDial("a.test", port)
		go func() {
			_, _ = io.WriteString(conn, c[0])
			_ = conn.CloseWrite()
		}()
		if got, err := io.ReadAll(conn); err != nil || !bytes.HasSuffix(got, []byte(c[1])) || port == 7 && len(got) != len(c[0]) {
			t.Errorf("port %d, half closed: got %d bytes, %v", port, len(got), err)
		}
	}
}

func TestWebSocketsAndCleartextHTTP2Pass(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "a.test")}, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframe")
	})
	wantText(t, "a WebSocket", fetch(f.transport(false), "GET http://a.test", "Connection", "Upgrade", "Upgrade", "websocket"), "101 frame")

	h2c := new(http.Protocols)
	h2c.SetUnencryptedHTTP2(true)
	f.listen("50051", func(conn net.Conn) {
		_ = (&http.Server{Protocols: h2c, Handler: http.HandlerFunc(sayHost)}).Serve(listenOnce(conn))
	})
	transport := f.transport(false)
	transport.Protocols = h2c
	wantText(t, "HTTP/2", fetch(transport, "GET http://a.test:50051"), "200 hello")
	wantText(t, "HTTP/2 for another host", fetch(transport, "GET http://a.test:50051", "Host", "b.test"), "403")
}

func TestMethodAndPathRules(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "GET a.example.com/pub", "b.example.com"), Deny: rulesOf(t, "POST b.example.com/admin", "b.example.com/p/*/keys")}, sayHost)
	for request, want := range map[string]string{
		"GET a.example.com/pub/x":             "200",
		"GET a.example.com//pub/./@a%2fb":     "200",
		"PUT a.example.com/pub/x":             "allow it with --allow 'PUT a.example.com:",
		"GET a.example.com/public":            "403",
		"GET a.example.com/pub/../key":        "403",
		"GET a.example.com/pub/%2e%2e/key":    "403",
		"GET a.example.com/pub/%252e%252e/k":  "403",
		"GET b.example.com/admin":             "200",
		"POST b.example.com//%41dmin;x/y":     "denies it",
		"GET b.example.com/p/team%2Fapp/keys": "denies it",
		"GET b.example.com/p/./a%2fb/%6beys":  "denies it",
		"GET b.example.com/p/team%2Fapp/tags": "200",
	} {
		for _, scheme := range []string{" http://", " https://"} {
			wantText(t, request, fetch(f.transport(false), strings.Replace(request, " ", scheme, 1)), want)
		}
	}
	wantText(t, "an overridden method", fetch(f.transport(false), "GET https://a.example.com/pub", "X-HTTP-Method-Override", "DELETE"), "403")

	f.listen("7", echo)
	conn := f.mustDial("a.example.com", 7)
	_, _ = io.WriteString(conn, "raw\n")
	if got, err := io.ReadAll(conn); len(got) > 0 || err == nil {
		t.Errorf("raw TCP under an HTTP rule: got %q, %v", got, err)
	}
}

func TestTheLogHasTheRulesForWhatWasUsed(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "GET|HEAD *.example.com/pub", "POST a.example.com/unused", "c.test")}, sayHost)
	for _, request := range []string{"GET https://a.example.com/pub/x", "GET https://a.example.com/pub/y", "GET http://c.test/"} {
		wantText(t, request, fetch(f.transport(false), request), "200")
	}
	f.logMu.Lock()
	defer f.logMu.Unlock()
	var log Log
	for _, d := range f.log {
		log.Add(d)
	}
	var flags []string
	for _, d := range log.Decisions {
		if d.Rule != "" {
			flags = append(flags, d.Flag())
		}
	}
	if got, want := strings.Join(flags, " "), "--allow 'GET|HEAD a.example.com:443/pub' --allow c.test:80"; got != want {
		t.Errorf("the flags are %q, not %q", got, want)
	}
}

func TestARedirectsTargetIsNamed(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "a.test")}, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://cdn.test:8080/x", http.StatusFound)
	})
	for _, proxy := range []bool{false, true} {
		wantText(t, "following it", fetch(f.transport(proxy), "GET http://a.test"), "--allow cdn.test:8080")
	}
	wantText(t, "looking it up", f.lookup("cdn.test").Error(), "--allow cdn.test:8080")
}

func TestTheGuestsProxy(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "*.example.com")}, sayHost)
	transport := f.transport(true)
	for _, c := range [][2]string{
		{"http://a.example.com", "200 hello from a.example.com"}, {"http://b.example.com", "200 hello from b.example.com"},
		{"https://a.example.com", "200 hello"}, {"https://other.test", "Forbidden"}, {"http://a.example.com:81", "502 airlock: unreachable"},
	} {
		wantText(t, c[0], fetch(transport, "GET "+c[0]), c[1])
	}
}

func TestUpdateAndCloseEndConnections(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "*.test")}, sayHost)
	f.listen("7", echo)
	alive := func(conn net.Conn) bool {
		_, _ = io.WriteString(conn, "x\n")
		_, err := io.ReadFull(conn, make([]byte, 2))
		return err == nil
	}
	kept, dropped, narrowed := f.mustDial("a.test", 7), f.mustDial("b.test", 7), f.mustDial("c.test", 7)
	if !alive(kept) || !alive(dropped) || !alive(narrowed) {
		t.Fatal("a connection did not open")
	}
	f.gate.Update(Policy{Allow: rulesOf(t, "a.test", "GET c.test")})
	if got := [3]bool{alive(kept), alive(dropped), alive(narrowed)}; got != [3]bool{true, false, false} {
		t.Errorf("alive after the update: %v", got)
	}
	f.gate.Close()
	if _, err := f.open(wire.EgressTarget{Host: "a.test", Port: 7}); err == nil || alive(kept) {
		t.Error("a closed gate carries traffic")
	}
}

func TestConnectionsAreBoundedAndFreed(t *testing.T) {
	f := start(t, Policy{Allow: rulesOf(t, "a.test")}, sayHost)
	f.listen("7", func(conn net.Conn) {
		for _, err := conn.Read(make([]byte, 1)); err == nil; {
			_, err = conn.Write(make([]byte, 1<<16))
		}
	})
	var conns []*wire.Stream
	for range maxConnections {
		conns = append(conns, f.mustDial("a.test", 7))
	}
	if _, err := f.open(wire.EgressTarget{Host: "a.test", Port: 7}); err == nil {
		t.Fatal("there is no limit")
	}
	_, _ = io.WriteString(conns[0], "send for ever\n")
	_, _ = conns[0].Read(make([]byte, 1))
	for _, conn := range conns {
		_ = conn.Close()
	}
	testenv.Eventually(t, "the connections to end", func() bool {
		f.gate.mu.Lock()
		defer f.gate.mu.Unlock()
		return len(f.gate.flows) == 0
	})
}

func TestACompanyProxyCarriesPublicTraffic(t *testing.T) {
	policy := Policy{Public: true, Allow: rulesOf(t, "10.0.0.5")}
	f := start(t, policy, sayHost, func(o *Options) {
		o.Proxy, o.Direct = &url.URL{Scheme: "http", User: url.UserPassword("u", "p"), Host: "proxy.corp:3128"}, rulesOf(t, "direct.test")
	})
	f.names = map[string][]string{"b.example.com": {}, "inside.test": {"10.0.0.6"}}
	secure := f.servers["443"]
	f.listen("3128", func(conn net.Conn) {
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil || r.Header.Get("Proxy-Authorization") != "Basic dTpw" {
			return
		}
		if r.Method != http.MethodConnect {
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nproxied "+r.RequestURI)
		} else if server, err := net.Dial("tcp", secure); err == nil {
			defer server.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(conn, server) }()
			_, _ = io.Copy(server, conn)
		}
	})
	for _, c := range [][2]string{
		{"http://a.example.com/x", "200 proxied http://a.example.com/x"}, {"https://a.example.com", "200 hello"}, {"https://b.example.com", "200 hello"},
		{"http://direct.test", "200 hello"}, {"http://10.0.0.5", "200 hello"}, {"http://inside.test", "not public"},
	} {
		wantText(t, c[0], fetch(f.transport(false), "GET "+c[0]), c[1])
	}
	if got, want := strings.Join(f.dialled, " "), strings.Repeat("proxy.corp:3128 ", 3)+publicAddr+":80 10.0.0.5:80"; got != want {
		t.Errorf("dialled %s, want %s", got, want)
	}
}

func TestTheServersOwnDialerIsGuarded(t *testing.T) {
	f := start(t, Policy{Public: true}, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://10.0.0.5/", http.StatusFound)
	})
	transport := &http.Transport{DialContext: f.gate.DialContext}
	defer transport.CloseIdleConnections()
	wantText(t, "a redirect inwards", fetch(transport, "GET http://a.test"), "denied 10.0.0.5:80")
}

func FuzzReadHello(f *testing.F) {
	client, server := net.Pipe()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: "a.test"}).Handshake() }()
	hello := make([]byte, 1<<14)
	n, _ := server.Read(hello)
	_ = server.Close()
	// The same hello, in two records.
	split := append([]byte{22, 3, 1, 0, 9}, hello[5:14]...)
	split = append(append(split, 22, 3, 1, byte((n-14)>>8), byte(n-14)), hello[14:n]...)
	for _, seed := range [][]byte{hello[:n], split} {
		if name, _, err := readHello(bytes.NewReader(seed)); name != "a.test" {
			f.Fatalf("got %q, %v", name, err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		name, replay, err := readHello(bytes.NewReader(data))
		if again, _ := io.ReadAll(replay); !bytes.Equal(again, data) || err != nil && name != "" {
			t.Fatalf("got %q, %v, and %d of %d bytes back", name, err, len(again), len(data))
		}
	})
}
