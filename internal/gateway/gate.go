package gateway

import (
	"context"
	"crypto/rand"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/netrule"
)

// maxConnections is how many connections and look-ups one sandbox may have at once.
const maxConnections = 512

// trustVariables name a bundle of certificates to the common tools and libraries.
var trustVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE",
	"PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// Gate applies a policy to one sandbox, over any number of guest connections.
type Gate struct {
	gateway   *Gateway
	log       func(api.EgressDecision)
	rules     atomic.Pointer[rules] // changed under mu
	authority func() (*authority, error)

	mu        sync.Mutex
	closed    bool
	flows     map[*flow]struct{}
	resolved  map[string]resolution
	redirects map[string]uint16 // host to the port that a redirect named
}

// Open returns a gate. It is cheap and starts nothing. log, which may be nil, is
// called with each decision, from many goroutines, and must not block.
func (gw *Gateway) Open(policy Policy, log func(api.EgressDecision)) *Gate {
	if len(policy.Key) == 0 {
		policy.Key = []byte(rand.Text())
	}
	g := &Gate{
		gateway: gw, log: log,
		authority: sync.OnceValues(func() (*authority, error) { return newAuthority(policy.Key) }),
		flows:     map[*flow]struct{}{}, resolved: map[string]resolution{}, redirects: map[string]uint16{},
	}
	g.rules.Store(gw.compile(policy))
	return g
}

// Routes returns the handlers for the guest's calls, to give to link.Connect.
func (g *Gate) Routes() wire.Routes {
	routes := wire.Routes{}
	wire.EgressLookup.Handle(routes, g.lookup)
	wire.EgressConnect.HandleStream(routes, g.connect)
	return routes
}

// Enable makes the guest send its traffic here, and returns the variables that commands need:
// placeholders, certificates and the proxy. Call it after each connect and each Update.
// anyPort is the provider's AnyPortEgress.
func (g *Gate) Enable(ctx context.Context, guest *link.Guest, anyPort bool) (map[string]string, error) {
	r := g.rules.Load()
	config := wire.EgressConfig{AnyPort: anyPort, Loopback: r.loopbackPorts()}
	if extra := g.gateway.options.ExtraCA; len(extra) > 0 {
		config.Trust = slices.Concat(extra, []byte("\n"))
	}
	if r.intercepts() {
		ca, err := g.authority()
		if err != nil {
			return nil, err
		}
		config.Trust = append(config.Trust, ca.pem...)
	}
	setup, err := wire.EgressEnable.Call(ctx, guest.Conn(), config)
	if err != nil {
		return nil, err
	}

	env := map[string]string{}
	if setup.Proxy != "" {
		url, direct := "http://"+printable(setup.Proxy), "localhost,127.0.0.1,0.0.0.0,::1"
		env = map[string]string{"HTTP_PROXY": url, "http_proxy": url, "HTTPS_PROXY": url, "https_proxy": url, "NO_PROXY": direct, "no_proxy": direct}
	}
	if setup.Bundle != "" {
		for _, name := range trustVariables {
			env[name] = printable(setup.Bundle)
		}
		env["JAVA_TOOL_OPTIONS"] = "-Djavax.net.ssl.trustStore=" + printable(setup.JavaStore)
	}
	for _, c := range r.credentials {
		env[c.Name] = c.placeholder
	}
	for _, service := range r.Services {
		maps.Copy(env, service.Env)
	}
	return env, nil
}

// Update replaces the policy, all but its Key, and closes the connections that it no longer allows.
func (g *Gate) Update(policy Policy) {
	policy.Key = g.rules.Load().Key
	r := g.gateway.compile(policy)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rules.Store(r)
	for f := range g.flows {
		if f.admitted && !f.allowedBy(r) {
			f.abort()
		}
	}
}

// Close refuses all further traffic. When it returns, no connection to the outside is left
// and log is not called again. It does not wait for the guest, which may be frozen.
func (g *Gate) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	for f := range g.flows {
		f.abort()
	}
}

// lookup answers whether a name may be reached on some port. Only then is it resolved.
func (g *Gate) lookup(ctx context.Context, request wire.EgressName) (wire.EgressPorts, error) {
	f, err := g.begin(ctx, request.Name, anyPort)
	if err != nil {
		return wire.EgressPorts{}, err
	}
	defer f.end()
	if _, refused := f.plan(); refused != nil {
		return wire.EgressPorts{}, f.refuse(refused, "")
	}
	r := g.rules.Load()
	if _, ok := r.Services[f.host]; ok {
		return wire.EgressPorts{Ports: []uint16{80}}, nil
	}
	return wire.EgressPorts{Ports: r.ports(func(rule netrule.Rule) bool { return rule.MatchesHost(f.host) })}, nil
}

// record logs a decision, and returns it as it was logged.
func (g *Gate) record(d api.EgressDecision) api.EgressDecision {
	r := g.rules.Load()
	mask := r.masker()
	if mask.Contains(d.Host) || mask.Contains(d.Rule) {
		d.Rule = ""
	}
	d.Host, d.Request, d.Reason = printable(mask.String(d.Host)), printable(mask.String(d.Request)), mask.String(d.Reason)
	d.Phase, d.Count, d.Last = r.Phase, 1, time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.log != nil && !g.closed {
		g.log(d)
	}
	return d
}

// errorOf turns a decision against a connection into an error for whoever asked.
func errorOf(d api.EgressDecision) error {
	switch {
	case d.Verdict == api.Denied:
		return fault.New(fault.Denied, "%s", d)
	case d.Reason == noSuchHost:
		return fault.New(fault.NotFound, "%s", d)
	}
	return fault.New(fault.Unavailable, "%s", d)
}

// remember adds to one of the gate's maps, which starts afresh when it is full.
func (g *Gate) remember[V any](cache map[string]V, key string, value V) {
	const limit = 1024
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(cache) >= limit {
		clear(cache)
	}
	cache[key] = value
}

func (g *Gate) recall[V any](cache map[string]V, key string) V {
	g.mu.Lock()
	defer g.mu.Unlock()
	return cache[key]
}

type resolution struct {
	addrs   []netip.Addr
	err     error
	expires time.Time
}
