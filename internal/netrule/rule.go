// Package netrule reads and compares the rules that say what a sandbox may reach:
//
//	[METHOD[|METHOD] ]HOST[:PORT[-PORT]][/PATH]
//
// HOST is a name, *.domain, *, an address or a range of addresses. A rule
// without a port, a method or a path takes in every one.
package netrule

import (
	"math"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/internal/fault"
)

// Rule is a set of destinations. Equal rules compare equal. The zero Rule matches nothing.
type Rule struct {
	name      string       // a canonical name, "*.domain" or "*"; empty if prefix is set
	prefix    netip.Prefix // an address or a range
	low, high uint16
	methods   string // sorted and joined by |
	path      string // normalised; empty for every path
}

var ruleSyntax = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:([A-Za-z]+(?:\s*\|\s*[A-Za-z]+)*)\s+)?` + // methods
		`(?:((?i)https?)://)?` +
		`(\[[^\]]+\]|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(?:/\d+)?|[\d.]+/\d+|[^:/\s]+)` + // host
		`(?::(\*|\d+(?:-\d+)?))?` +
		`(/[^\s?#]*)?$`)
})

var knownMethods = []string{"DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"}

// Parse reads a rule. A URL is a rule too, for its scheme's port.
func Parse(text string) (Rule, error) {
	parts := ruleSyntax().FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return Rule{}, fault.New(fault.Invalid, "%.80q is not a network rule", text).
			Fix("write one host in each rule, such as example.com, '*.example.com:443', 10.0.0.0/8 or 'GET example.com/path'")
	}
	methods, scheme, host, ports, path := parts[1], strings.ToLower(parts[2]), parts[3], parts[4], parts[5]
	if slices.Contains(knownMethods, parts[0]) { // what is left of "GET,HEAD example.com" in a list
		return Rule{}, fault.New(fault.Invalid, "the network rule %q is a method with no host", text).Fix("join methods with |, as in 'GET|HEAD example.com'")
	}
	if ports == "" {
		ports = map[string]string{"": "*", "http": "80", "https": "443"}[scheme]
	}
	var r Rule
	for _, err := range []error{r.setMethods(methods), r.setHost(host), r.setPorts(ports), r.setPath(path)} {
		if err != nil {
			return Rule{}, fault.New(fault.Invalid, "network rule %.80q: %w", text, err)
		}
	}
	return r, nil
}

// ParseAll reads a list of rules and drops repeats.
func ParseAll(texts []string) ([]Rule, error) {
	var rules []Rule
	seen := map[Rule]bool{}
	for _, text := range texts {
		rule, err := Parse(text)
		if err != nil {
			return nil, err
		}
		if !seen[rule] {
			seen[rule], rules = true, append(rules, rule)
		}
	}
	return rules, nil
}

func (r *Rule) setMethods(text string) error {
	methods := strings.Fields(strings.ToUpper(strings.ReplaceAll(text, "|", " ")))
	for _, method := range methods {
		if !slices.Contains(knownMethods, method) {
			return fault.New(fault.Invalid, "%s is not an HTTP method", method).Fix("use %s", strings.Join(knownMethods, ", "))
		}
	}
	slices.Sort(methods)
	r.methods = strings.Join(slices.Compact(methods), "|")
	return nil
}

func (r *Rule) setHost(text string) error {
	if text == "*" {
		r.name = text
		return nil
	}
	if strings.Contains(text, "/") {
		prefix, err := netip.ParsePrefix(strings.Trim(text, "[]"))
		if err != nil || prefix.Addr().Is4In6() {
			return fault.New(fault.Invalid, "%q is not a range of addresses", text).Fix("write one such as 10.0.0.0/8")
		}
		r.prefix = prefix.Masked()
		return nil
	}
	domain, wildcard := strings.CutPrefix(text, "*.")
	host, err := CanonicalHost(domain)
	if err != nil {
		return err
	}
	switch addr, notAddr := netip.ParseAddr(host); {
	case notAddr == nil && wildcard:
		return fault.New(fault.Invalid, "an address takes no wildcard").Fix("write a range such as 10.0.0.0/8")
	case notAddr == nil:
		r.prefix = netip.PrefixFrom(addr, addr.BitLen())
	case wildcard:
		r.name = "*." + host
	default:
		r.name = host
	}
	return nil
}

func (r *Rule) setPorts(text string) error {
	if text == "*" {
		r.low, r.high = 1, math.MaxUint16
		return nil
	}
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.ParseUint(first, 10, 16)
	high, highErr := strconv.ParseUint(last, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return fault.New(fault.Invalid, "%s is not a port or a range of ports", text).Fix("use numbers from 1 to 65535, the lower first")
	}
	r.low, r.high = uint16(low), uint16(high)
	return nil
}

func (r *Rule) setPath(text string) error {
	decoded, err := url.PathUnescape(text)
	path, ok := NormalizePath(decoded)
	if err != nil || !ok || slices.ContainsFunc(segments(path), func(s string) bool { return s != "*" && strings.Contains(s, "*") }) {
		return fault.New(fault.Invalid, "%q is not a plain path", text).Fix("write a prefix such as /v1/models, with * only as a whole segment")
	}
	for strings.HasSuffix(path, "/*") {
		path = strings.TrimSuffix(path, "/*")
	}
	r.path = strings.TrimSuffix(path, "/")
	return nil
}

// String returns the canonical text, which parses to the same rule.
func (r Rule) String() string {
	text := r.name
	if r.prefix.IsValid() {
		if text = r.prefix.String(); r.prefix.IsSingleIP() {
			text = r.prefix.Addr().String()
		}
		if r.prefix.Addr().Is6() {
			text = "[" + text + "]"
		}
	}
	switch {
	case r.low == r.high:
		text += ":" + strconv.Itoa(int(r.low))
	case !r.AnyPort():
		text += ":" + strconv.Itoa(int(r.low)) + "-" + strconv.Itoa(int(r.high))
	case r.prefix.IsValid() && r.path != "":
		text += ":*" // or /8 would read as a range
	}
	if r.methods != "" {
		text = r.methods + " " + text
	}
	return text + strings.ReplaceAll((&url.URL{Path: r.path}).EscapedPath(), "%2A", "*")
}

// MarshalText implements encoding.TextMarshaler.
func (r Rule) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rule) UnmarshalText(text []byte) (err error) {
	*r, err = Parse(string(text))
	return err
}

// Host returns the rule's host if it names exactly one.
func (r Rule) Host() (string, bool) {
	if r.prefix.IsSingleIP() {
		return r.prefix.Addr().String(), true
	}
	return r.name, r.name != "" && r.name[0] != '*'
}

// Ports returns the first and the last port of the rule.
func (r Rule) Ports() (low, high uint16) { return r.low, r.high }

// At returns the rule's methods and path for one canonical host and port.
func (r Rule) At(host string, port uint16) Rule {
	narrow := Rule{low: port, high: port, methods: r.methods, path: r.path}
	_ = narrow.setHost(host) // or else it matches nothing
	return narrow
}

// AnyPort reports whether the rule takes in every port.
func (r Rule) AnyPort() bool { return r.low == 1 && r.high == math.MaxUint16 }

// HTTP reports whether the rule has a method or a path, so that requests must be read to apply it.
func (r Rule) HTTP() bool { return r.methods != "" || r.path != "" }

// Private reports whether the rule names localhost or addresses that are not
// public, which only an operator may do. No other rule reaches such an address:
// "*" and 0.0.0.0/0 stand for the public ones.
func (r Rule) Private() bool {
	return IsLocalhost(r.name) || r.prefix.Bits() > 0 && !IsPublic(r.prefix.Addr())
}

// MatchesHost reports whether the rule takes in a canonical name or address.
// "*.example.com" takes in names at any depth below example.com, but not that name itself.
func (r Rule) MatchesHost(host string) bool {
	if r.prefix.IsValid() {
		addr, err := netip.ParseAddr(host)
		return err == nil && r.prefix.Contains(addr)
	}
	if suffix, wildcard := strings.CutPrefix(r.name, "*"); wildcard {
		return strings.HasSuffix(host, suffix)
	}
	return r.name != "" && r.name == host
}

// Matches reports whether the rule takes in a canonical host and a port, for some request at least.
func (r Rule) Matches(host string, port uint16) bool {
	return r.low <= port && port <= r.high && r.MatchesHost(host)
}

// Covers reports whether r allows everything that other does.
func (r Rule) Covers(other Rule) bool {
	if other.low < r.low || other.high > r.high || other.Private() && !r.Private() {
		return false
	}
	for method := range strings.SplitSeq(other.methods, "|") {
		if !r.AllowsRequest(method, other.path) {
			return false
		}
	}
	if r.prefix.IsValid() {
		return other.prefix.Bits() >= r.prefix.Bits() && r.prefix.Contains(other.prefix.Addr())
	}
	return r.MatchesHost(other.name)
}

// ParseCredentialHost reads the HOST[:PORT] of a credential. scope is where the
// credential may be sent, and implied is the least that must be allowed for it to be of use.
func ParseCredentialHost(text string) (scope, implied Rule, err error) {
	if scope, err = Parse(text); err != nil {
		return Rule{}, Rule{}, err
	}
	if _, exact := scope.Host(); !exact || scope.HTTP() {
		return Rule{}, Rule{}, fault.New(fault.Invalid, "%.80q is not exactly one host", text).
			Fix("write HOST or HOST:PORT, and repeat the credential for each host")
	}
	if implied = scope; scope.AnyPort() {
		implied.low, implied.high = 443, 443
	}
	return scope, implied, nil
}
