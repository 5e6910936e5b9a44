package netrule

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"code.dny.dev/ssrf"

	"github.com/airlock-run/airlock/internal/fault"
)

const (
	maxName  = 253
	maxLabel = 63
)

// CanonicalHost returns the one spelling of a host name or an address: lower
// case, with no trailing dot or brackets. It refuses whatever two resolvers
// might read differently.
func CanonicalHost(text string) (string, error) {
	literal := text
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		literal = text[1 : len(text)-1]
	}
	if addr, err := netip.ParseAddr(literal); err == nil && addr.Zone() == "" {
		return addr.Unmap().String(), nil
	}
	name := strings.TrimSuffix(text, ".")
	invalid := func(fix string) (string, error) {
		return "", fault.New(fault.Invalid, "%.80q is not a host name", text).Fix("%s", fix)
	}
	if strings.ContainsFunc(name, func(c rune) bool { return !isNameChar(c) }) {
		return invalid("use letters, digits, hyphens and dots, and the xn-- form of an international name")
	}
	name = strings.ToLower(name)
	labels := strings.Split(name, ".")
	if len(name) > maxName || slices.ContainsFunc(labels, func(l string) bool { return l == "" || len(l) > maxLabel || l[0] == '-' }) {
		return invalid("write a name such as example.com")
	}
	// C libraries read 2130706433 and 0x7f.1 as addresses.
	if last := labels[len(labels)-1]; strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x") {
		return invalid("write an address as four decimal numbers, such as 192.0.2.1")
	}
	return name, nil
}

func isNameChar(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}

// IsLocalhost reports whether a canonical name always means the loopback address.
func IsLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

// azureWireServer is a metadata service that has a public address.
var azureWireServer = netip.AddrFrom4([4]byte{168, 63, 129, 16})

// IsPublic reports whether addr belongs to the internet at large: it is not
// loopback, private, link-local, multicast, reserved, or a way to spell one of those.
func IsPublic(addr netip.Addr) bool {
	addr = addr.Unmap()
	contains := func(p netip.Prefix) bool { return p.Contains(addr) }
	if addr.Is4() {
		return addr != azureWireServer && !slices.ContainsFunc(ssrf.IPv4DeniedPrefixes, contains)
	}
	return ssrf.IPv6GlobalUnicast.Contains(addr) && !slices.ContainsFunc(ssrf.IPv6DeniedPrefixes, contains)
}

// WebURL parses text, and reports whether it is an http or https URL with a host.
func WebURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}
