package gateway

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/redact"
)

// Policy is what one sandbox may reach. Planning has checked it: the gateway takes
// every private address in it to be the operator's word.
type Policy struct {
	Phase  api.Phase
	Public bool // any public address is allowed
	Allow  []netrule.Rule
	Deny   []netrule.Rule // wins over everything else
	// Hosts overrides DNS. A name in it may lead to a private address, if a rule allows the name.
	Hosts map[string]netip.Addr
	// Credentials are added to requests for their HOST[:PORT], if a rule allows it: Public is not enough.
	// An empty Value is one that the server has lost.
	Credentials []api.Credential
	// Services are made-up hosts that the server answers itself, on port 80, by name.
	Services map[string]Service
	// Secrets are kept out of the decisions that are logged.
	Secrets []string
	// Key is the session's secret from which its CA derives, so that it survives
	// a restart. Without one it lasts as long as the Gate.
	Key []byte
}

// Service is a host that exists only in the gateway, such as a model route.
type Service struct {
	Handler http.Handler
	Env     map[string]string // tells commands about it
}

// Ports returns the ports that are worth listening on where the provider cannot redirect.
func (p Policy) Ports() []uint16 { return p.ports(func(netrule.Rule) bool { return true }) }

// rules is a Policy that is ready to be applied. It never changes.
type rules struct {
	Policy
	private     []netip.Prefix
	credentials []credential
	masker      func() *redact.Masker // for the log
	replyMasker func() *redact.Masker
}

func (gw *Gateway) compile(policy Policy) *rules {
	r := &rules{Policy: policy, private: gw.options.Private}
	var values []string
	for _, given := range policy.Credentials {
		scope, _, _ := netrule.ParseCredentialHost(given.Host) // or else it matches no host
		r.credentials = append(r.credentials, credential{Credential: given, scope: scope, placeholder: placeholder(given.Name)})
		values = append(values, given.Value)
	}
	r.masker = sync.OnceValue(func() *redact.Masker { return inEitherCase(slices.Concat(values, policy.Secrets)) })
	r.replyMasker = sync.OnceValue(func() *redact.Masker { return inEitherCase(values) })
	return r
}

// inEitherCase also masks secrets in lower case, as the names of hosts and headers have them.
func inEitherCase(secrets []string) *redact.Masker {
	all := slices.Clone(secrets)
	for _, secret := range secrets {
		all = append(all, strings.ToLower(secret))
	}
	return redact.New(all)
}

// anyPort stands for the port of a name that is only being looked up.
const anyPort = 0

func matches(rule netrule.Rule, host string, port uint16) bool {
	return port == anyPort && rule.MatchesHost(host) || rule.Matches(host, port)
}

// refusal is a decision not to connect.
type refusal struct {
	verdict api.Verdict
	reason  string
	rule    string // would allow it
}

func deny(rule, format string, args ...any) *refusal {
	return &refusal{verdict: api.Denied, reason: fmt.Sprintf(format, args...), rule: rule}
}

// grant is the terms on which a connection is allowed.
type grant struct {
	allow      []netrule.Rule // if any, each request must match one
	deny       []netrule.Rule // no request may match one
	credential bool
}

// restricted reports whether only HTTP requests may pass.
func (g grant) restricted() bool { return len(g.allow)+len(g.deny) > 0 }

// intercepted reports whether the gateway must see inside TLS.
func (g grant) intercepted() bool { return g.restricted() || g.credential }

// keeps reports whether a connection that was opened under old may go on under g.
func (g grant) keeps(old grant) bool {
	return g.credential == old.credential && (!g.restricted() || slices.Equal(g.allow, old.allow) && slices.Equal(g.deny, old.deny))
}

// permit decides on a canonical host by its name alone. addr, if valid, is an address of
// the host, and must pass too.
func (r *rules) permit(host string, port uint16, addr netip.Addr) (granted grant, _ *refusal) {
	for _, rule := range r.Deny {
		switch {
		case !matches(rule, host, port) && (!addr.IsValid() || !matches(rule, addr.String(), port)):
		case rule.HTTP():
			granted.deny = append(granted.deny, rule)
		case port != anyPort || rule.AnyPort():
			return granted, deny("", "the rule %q denies it", rule)
		}
	}

	if _, ok := r.Services[host]; ok && (port == 80 || port == anyPort) {
		return granted, nil
	}

	literal, _ := netip.ParseAddr(host)
	needsPrivate := isPrivateHost(host) && !r.countsAsPublic(literal)
	named, unrestricted := false, false
	for _, rule := range r.Allow {
		if matches(rule, host, port) && (!needsPrivate || rule.Private()) {
			named, unrestricted = true, unrestricted || !rule.HTTP()
			granted.allow = append(granted.allow, rule)
		}
	}
	if unrestricted {
		granted.allow = nil
	}
	_, pinned := r.Hosts[host]
	switch {
	case !named && (!r.Public || needsPrivate):
		return granted, deny(joinTarget(host, port), "no rule allows it")
	case !addr.IsValid() || r.countsAsPublic(addr) || r.namesPrivate(addr, port) || named && (pinned || needsPrivate):
	case pinned:
		return granted, deny(joinTarget(host, port), "its address is not public")
	default:
		return granted, deny(joinTarget(addr.String(), port), "its address %s is not public", addr)
	}
	granted.credential = named && len(r.credentialsFor(host, port)) > 0
	return granted, nil
}

func (r *rules) countsAsPublic(addr netip.Addr) bool {
	return netrule.IsPublic(addr) || slices.ContainsFunc(r.private, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (r *rules) namesPrivate(addr netip.Addr, port uint16) bool {
	return slices.ContainsFunc(r.Allow, func(rule netrule.Rule) bool {
		return rule.Private() && !rule.HTTP() && matches(rule, addr.String(), port)
	})
}

// permitRequest applies the grant's method and path rules. It returns the one that allows the request, if that needs one.
func (g grant) permitRequest(target, method string, u *url.URL) (*netrule.Rule, *refusal) {
	if !g.restricted() {
		return nil, nil
	}
	path, plain := netrule.NormalizePath(u.Path)
	if !plain {
		return nil, deny("", "servers differ on what its path means")
	}
	splitFirst := netrule.NormalizeSegments(u)
	for _, rule := range g.deny {
		if rule.DeniesRequest(method, path) || rule.DeniesRequest(method, splitFirst) {
			return nil, deny("", "the rule %q denies it", rule)
		}
	}
	if len(g.allow) == 0 {
		return nil, nil
	}
	if i := slices.IndexFunc(g.allow, func(rule netrule.Rule) bool { return rule.AllowsRequest(method, path) }); i >= 0 {
		return &g.allow[i], nil
	}
	if rule, err := netrule.Parse(method + " " + target + (&url.URL{Path: path}).EscapedPath()); err == nil {
		target = rule.String()
	}
	return nil, deny(target, "no rule allows this method and path")
}

// agrees checks the name that a Host header or a TLS hello gives against the host that was allowed.
// Otherwise a server that many sites share would serve any of them.
func (r *rules) agrees(host string, port uint16, granted grant, claimed string) *refusal {
	name, err := netrule.CanonicalHost(claimed)
	if err == nil && (name == host || isLoopback(name) && isLoopback(host)) {
		return nil
	}
	// Whoever allowed an address allowed all that it serves.
	if isAddress(host) && err == nil && !granted.intercepted() &&
		!slices.ContainsFunc(r.Deny, func(rule netrule.Rule) bool { return rule.Matches(name, port) }) {
		return nil
	}
	return deny("", "the connection asked for another host, %s", printable(r.masker().String(claimed)))
}

// intercepts reports whether any connection may be intercepted.
func (r *rules) intercepts() bool {
	return len(r.credentials) > 0 || slices.ContainsFunc(r.Allow, netrule.Rule.HTTP) || slices.ContainsFunc(r.Deny, netrule.Rule.HTTP)
}

// ports lists the ports of the chosen allow rules. The web's stand in for a wide range.
func (p Policy) ports(chosen func(netrule.Rule) bool) []uint16 {
	const narrow = 16
	var ports []uint16
	if p.Public {
		ports = append(ports, 80, 443)
	}
	for _, rule := range p.Allow {
		if !chosen(rule) {
			continue
		}
		low, high := rule.Ports()
		candidates := []uint16{22, 80, 443}
		if high-low < narrow {
			candidates = nil
			for offset := range high - low + 1 {
				candidates = append(candidates, low+offset)
			}
		}
		ports = append(ports, slices.DeleteFunc(candidates, func(port uint16) bool { return port < low || port > high })...)
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// loopbackPorts lists the ports of the server's loopback that rules name one by one.
func (r *rules) loopbackPorts() (ports []uint16) {
	for _, rule := range r.Allow {
		host, _ := rule.Host()
		if low, high := rule.Ports(); low == high && (host == "localhost" || host == localhost.String()) {
			ports = append(ports, low)
		}
	}
	return ports
}

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

func isLoopback(host string) bool { return host == localhost.String() || netrule.IsLocalhost(host) }

func isPrivateHost(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && !netrule.IsPublic(addr) || netrule.IsLocalhost(host)
}

func joinTarget(host string, port uint16) string {
	if port == anyPort {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func splitTarget(u *url.URL) (host string, port uint16, err error) {
	text := u.Port()
	if text == "" {
		text = map[string]string{"http": "80", "https": "443"}[u.Scheme]
	}
	number, err := strconv.ParseUint(text, 10, 16)
	return strings.ToLower(u.Hostname()), uint16(number), err
}

// printable makes a sandbox's text fit for a log and a terminal.
func printable(text string) string {
	const limit = 256
	quoted := strconv.QuoteToASCII(text[:min(len(text), limit)])
	return quoted[1 : len(quoted)-1]
}
