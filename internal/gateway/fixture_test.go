package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/netrule"
)

// publicAddr is where every name resolves unless a test says otherwise. Nothing ever dials it.
const publicAddr = "93.184.216.34"

// network is a made-up internet: whatever address is dialled, the connection goes to a server of the test's own.
type network struct {
	mu      sync.Mutex
	names   map[string][]string
	servers map[string]string // by port
	asked   []string
	dialled []string
}

func (n *network) LookupNetIP(_ context.Context, _, host string) (addrs []netip.Addr, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.asked = append(n.asked, host)
	texts, known := n.names[strings.TrimSuffix(host, ".")]
	if !known {
		texts = []string{publicAddr}
	}
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

func (n *network) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dialled = append(n.dialled, address)
	_, port, _ := net.SplitHostPort(address)
	if server, ok := n.servers[port]; ok {
		return net.Dial("tcp", server)
	}
	return nil, errors.New("connection refused")
}

func (n *network) traffic() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Join(slices.Concat(n.asked, n.dialled), " ")
}

// fixture plays the guest to a real gate.
type fixture struct {
	*network
	t     *testing.T
	gate  *Gate
	guest *wire.Conn
	env   map[string]string
	roots *x509.CertPool // what a program in the sandbox trusts

	logMu sync.Mutex
	log   []api.EgressDecision
}

func rulesOf(t testing.TB, texts ...string) []netrule.Rule {
	t.Helper()
	rules, err := netrule.ParseAll(texts)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// start serves handler on ports 80 and 443 of every address. Its certificate is for *.example.com.
func start(t *testing.T, policy Policy, handler http.HandlerFunc, adjust ...func(*Options)) *fixture {
	t.Helper()
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	secure.Config.ErrorLog = quiet
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	f := &fixture{t: t, roots: x509.NewCertPool(), network: &network{
		names:   map[string][]string{},
		servers: map[string]string{"80": plain.Listener.Addr().String(), "443": secure.Listener.Addr().String()},
	}}
	options := Options{Resolver: f.network, Dialer: f.network, ExtraCA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})}
	for _, change := range adjust {
		change(&options)
	}
	f.gate = New(options).Open(policy, func(d api.EgressDecision) {
		f.logMu.Lock()
		defer f.logMu.Unlock()
		f.log = append(f.log, d)
	})

	serverEnd, guestEnd := net.Pipe()
	go func() {
		conn, err := wire.Admit(guestEnd, wire.Verifier("token"))
		if err != nil {
			return
		}
		routes := wire.Routes{}
		wire.EgressEnable.Handle(routes, func(_ context.Context, config wire.EgressConfig) (wire.EgressSetup, error) {
			f.guest = conn
			f.roots.AppendCertsFromPEM(config.Trust)
			return wire.EgressSetup{}, nil
		})
		conn.Serve(context.Background(), routes)
	}()
	guest, err := link.Connect(t.Context(), serverEnd, "token", f.gate.Routes())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = guest.Close() })
	if f.env, err = f.gate.Enable(t.Context(), guest, true); err != nil {
		t.Fatal(err)
	}
	return f
}

// listen serves raw TCP on a port of every address.
func (f *fixture) listen(port string, serve func(net.Conn)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = listener.Close() })
	f.servers[port] = listener.Addr().String()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func (f *fixture) open(target wire.EgressTarget) (*wire.Stream, error) {
	_, stream, err := wire.EgressConnect.Open(f.t.Context(), f.guest, target)
	return stream, err
}

func (f *fixture) mustDial(host string, port uint16) *wire.Stream {
	f.t.Helper()
	stream, err := f.open(wire.EgressTarget{Host: host, Port: port})
	if err != nil {
		f.t.Fatal(err)
	}
	return stream
}

func (f *fixture) lookup(name string) error {
	_, err := wire.EgressLookup.Call(f.t.Context(), f.guest, wire.EgressName{Name: name})
	return err
}

// transport is that of a program in the sandbox, which may use the guest's proxy.
func (f *fixture) transport(proxy bool) *http.Transport {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: f.roots}, DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
		host, port, _ := splitTarget(&url.URL{Host: address})
		stream, err := f.open(wire.EgressTarget{Host: host, Port: port, Proxy: proxy})
		if err != nil {
			return nil, err
		}
		return stream, nil
	}}
	if proxy {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "guest:1"})
	}
	return transport
}

// fetch makes a request such as "GET https://a.test/", and returns the status and the body or else the error.
func fetch(transport http.RoundTripper, line string, header ...string) string {
	method, address, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, address, nil)
	if err != nil {
		return err.Error()
	}
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.Status[:4] + string(body)
}

func (f *fixture) logged() string {
	f.logMu.Lock()
	defer f.logMu.Unlock()
	var lines []string
	for _, d := range f.log {
		lines = append(lines, d.String())
	}
	return strings.Join(lines, "\n")
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func sayHost(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "hello from "+r.Host) }

func (f *fixture) dialTLS(host string) (*tls.Conn, error) {
	conn := tls.Client(f.mustDial(host, 443), &tls.Config{ServerName: host, RootCAs: f.roots})
	return conn, conn.Handshake()
}
