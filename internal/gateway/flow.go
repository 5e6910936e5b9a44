package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/netrule"
)

const (
	resolutionTTL = 30 * time.Second
	maxAttempts   = 4 // addresses of one name
	noSuchHost    = "no such host"
)

// flow is one connection of a sandbox, or one look-up, from the request to the end.
type flow struct {
	gate   *Gate
	ctx    context.Context
	cancel context.CancelFunc
	host   string // canonical
	port   uint16

	// These are set once, under gate.mu, when the flow is admitted.
	admitted bool
	way      way
	grant    grant

	upstreams map[net.Conn]struct{} // under gate.mu
}

// way is how to reach a host.
type way struct {
	addr    netip.Addr // checked; not valid for a service, or if only the proxy can resolve the name
	proxied bool
	service bool
}

// begin counts a new flow. The caller ends it.
func (g *Gate) begin(ctx context.Context, spelled string, port uint16) (*flow, error) {
	host, err := netrule.CanonicalHost(spelled)
	if err != nil {
		return nil, errorOf(g.record(api.EgressDecision{Verdict: api.Denied, Host: spelled[:min(len(spelled), 1024)], Port: port, Reason: "it is not a host name"}))
	}
	// The guest cannot tell which of the two the workload said.
	if host == localhost.String() && slices.ContainsFunc(g.rules.Load().Allow, func(r netrule.Rule) bool { return r.Private() && r.Matches("localhost", port) }) {
		host = "localhost"
	}
	f := &flow{gate: g, host: host, port: port, upstreams: map[net.Conn]struct{}{}}
	f.ctx, f.cancel = context.WithCancel(ctx)
	g.mu.Lock()
	room := !g.closed && len(g.flows) < maxConnections
	if room {
		g.flows[f] = struct{}{}
	}
	g.mu.Unlock()
	if !room {
		f.cancel()
		return nil, f.refuse(deny("", "the sandbox already has %d connections", maxConnections), "")
	}
	return f, nil
}

func (f *flow) end() {
	f.gate.mu.Lock()
	defer f.gate.mu.Unlock()
	f.abort()
	delete(f.gate.flows, f)
}

// abort cuts the flow off from the outside at once. It needs gate.mu.
func (f *flow) abort() {
	f.cancel()
	for conn := range f.upstreams {
		_ = conn.SetDeadline(time.Unix(1, 0)) // or closing TLS could wait
		_ = conn.Close()
	}
	clear(f.upstreams)
}

// refuse logs a refusal of the connection or of one request, and returns it as an error.
func (f *flow) refuse(r *refusal, request string) error {
	d := api.EgressDecision{Verdict: r.verdict, Host: f.host, Port: f.port, Request: request, Reason: r.reason, Rule: r.rule}
	if f.port == anyPort && d.Rule == f.host {
		d.Port = f.gate.recall(f.gate.redirects, f.host)
		d.Rule = joinTarget(f.host, d.Port)
	}
	return errorOf(f.gate.record(d))
}

func unreachable(err error) *refusal {
	reason := err.Error()
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if reason = "the name could not be resolved"; dns.IsNotFound {
			reason = noSuchHost
		}
	} else if op, ok := errors.AsType[*net.OpError](err); ok && op.Err != nil && !strings.Contains(reason, "proxy") {
		reason = op.Err.Error() // without the addresses
	}
	return &refusal{verdict: api.Unreachable, reason: printable(reason)}
}

// plan returns the allowed ways to the flow's host. It resolves no name that the rules deny.
func (f *flow) plan() ([]way, *refusal) {
	r := f.gate.rules.Load()
	if _, refused := r.permit(f.host, f.port, netip.Addr{}); refused != nil {
		return nil, refused
	}
	if _, ok := r.Services[f.host]; ok {
		return []way{{service: true}}, nil
	}
	proxied := f.gate.gateway.proxies(f.host, f.port)
	addrs, err := f.resolve(r)
	if err != nil {
		if proxied && strings.Contains(f.host, ".") {
			return []way{{proxied: true}}, nil
		}
		return nil, unreachable(err)
	}
	var ways []way
	var first *refusal
	for _, addr := range addrs {
		if _, refused := r.permit(f.host, f.port, addr); refused != nil {
			first = cmp.Or(first, refused)
		} else if len(ways) < maxAttempts {
			ways = append(ways, way{addr: addr, proxied: proxied && f.gate.gateway.proxies(addr.String(), f.port)})
		}
	}
	// The proxy resolves the name again, and might pick the address that was refused.
	if len(ways) == 0 || first != nil && proxied {
		return nil, first
	}
	return ways, nil
}

// resolve returns at least one address, IPv4 first.
func (f *flow) resolve(r *rules) ([]netip.Addr, error) {
	if addr, ok := r.Hosts[f.host]; ok {
		return []netip.Addr{addr.Unmap()}, nil
	}
	if addr, err := netip.ParseAddr(f.host); err == nil {
		return []netip.Addr{addr}, nil
	}
	if netrule.IsLocalhost(f.host) {
		return []netip.Addr{localhost, netip.IPv6Loopback()}, nil
	}
	g := f.gate
	if known := g.recall(g.resolved, f.host); time.Now().Before(known.expires) {
		return known.addrs, known.err
	}
	name := f.host
	if strings.Contains(name, ".") {
		name += "." // or a search domain could make it another name
	}
	ctx, cancel := context.WithTimeout(f.ctx, dialTimeout)
	defer cancel()
	found, err := g.gateway.options.Resolver.LookupNetIP(ctx, "ip", name)
	if err == nil && len(found) == 0 {
		err = &net.DNSError{IsNotFound: true}
	}
	addrs := make([]netip.Addr, len(found))
	for i, addr := range found {
		addrs[i] = addr.Unmap().WithZone("")
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	// Behind a proxy a failure is the usual answer, and may be slow.
	if err == nil || g.gateway.options.Proxy != nil && f.ctx.Err() == nil {
		g.remember(g.resolved, f.host, resolution{addrs: addrs, err: err, expires: time.Now().Add(resolutionTTL)})
	}
	return addrs, err
}

// open decides on the flow, connects it and logs the outcome. The connection is nil where
// only HTTP requests can follow: to a service, or through a proxy to port 80.
func (f *flow) open(rawOnly bool) (upstream net.Conn, _ error) {
	ways, refused := f.plan()
	for _, way := range ways {
		if !way.service && (!way.proxied || f.port != 80 || rawOnly) {
			var err error
			if upstream, err = f.dial(f.ctx, way); err != nil {
				if refused = unreachable(err); way.proxied {
					break
				}
				continue
			}
		}
		if refused = f.admit(way); refused == nil {
			d := api.EgressDecision{Verdict: api.Allowed, Host: f.host, Port: f.port}
			if !way.service && len(f.grant.allow) == 0 { // or it would be wider than the rules were
				d.Rule = joinTarget(f.host, f.port)
			}
			f.gate.record(d)
			return upstream, nil
		}
		break
	}
	return nil, f.refuse(refused, "")
}

// admit decides once more, since the policy may have changed while we dialled. From here on Update sees to that.
func (f *flow) admit(way way) (refused *refusal) {
	f.gate.mu.Lock()
	defer f.gate.mu.Unlock()
	f.grant, refused = f.gate.rules.Load().permit(f.host, f.port, way.addr)
	f.admitted, f.way = refused == nil, way
	return refused
}

func (f *flow) allowedBy(r *rules) bool {
	granted, refused := r.permit(f.host, f.port, f.way.addr)
	return refused == nil && granted.keeps(f.grant)
}

// dial connects to the very address that was checked. The connection ends with the flow at the latest.
func (f *flow) dial(ctx context.Context, way way) (conn net.Conn, err error) {
	address := netip.AddrPortFrom(way.addr, f.port).String()
	if !way.proxied {
		conn, err = f.gate.gateway.dial(ctx, "tcp", address)
	} else {
		// A proxy has rules of its own, about names.
		if _, pinned := f.gate.rules.Load().Hosts[f.host]; !pinned {
			address = joinTarget(f.host, f.port)
		}
		conn, err = f.gate.gateway.dialThroughProxy(ctx, address)
	}
	if err != nil {
		return nil, err
	}
	return conn, f.own(conn)
}

func (f *flow) own(conn net.Conn) error {
	f.gate.mu.Lock()
	defer f.gate.mu.Unlock()
	if f.upstreams[conn] = struct{}{}; f.ctx.Err() != nil {
		f.abort()
	}
	return f.ctx.Err()
}

// DialContext connects as the sandbox could, for a request that the server makes on its
// behalf. It suits an http.Transport, which then has each redirect checked too.
func (g *Gate) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, err := splitTarget(&url.URL{Host: address})
	if err != nil || port == anyPort {
		return nil, fault.New(fault.Invalid, "%.80q is not a host and a port", address)
	}
	f, err := g.begin(context.WithoutCancel(ctx), host, port)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, f.cancel)()
	conn, err := f.open(true)
	if err == nil && (conn == nil || f.grant.restricted()) {
		err = f.refuse(deny("", "only certain requests are allowed"), "")
	}
	if err != nil {
		f.end()
		return nil, err
	}
	return &ownedConn{Conn: conn, closed: f.end}, nil
}
