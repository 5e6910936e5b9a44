package netrule

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
)

func mustParse(t *testing.T, text string) Rule {
	t.Helper()
	rule, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return rule
}

var canonical = map[string]string{
	" Example.COM. ":             "example.com",
	"*.Example.com:443":          "*.example.com:443",
	"*:*":                        "*",
	"db:5432-5439":               "db:5432-5439",
	"10.1.2.3/8:22":              "10.0.0.0/8:22",
	"10.1.2.3:*/8":               "10.1.2.3:*/8",
	"::1":                        "[::1]",
	"[::ffff:10.0.0.1]:80":       "10.0.0.1:80",
	"fd00::/8":                   "[fd00::/8]",
	"HTTPS://example.com/":       "example.com:443",
	"post| get a.test//v1/./x/*": "GET|POST a.test/v1/x",
	"a.test/repos/*/a%20b":       "a.test/repos/*/a%20b",
}

func TestParse(t *testing.T) {
	for text, want := range canonical {
		if got := mustParse(t, text).String(); got != want {
			t.Errorf("%q reads as %q, want %q", text, got, want)
		}
	}
	for _, text := range []string{
		"", "a.test,b.test", "a.test b.test", "a*.test", "a..test", "a.test:0", "a.test:70000", "a.test:9-1", "a\x00.test", "bücher.test",
		"\u212a.test", "2130706433", "0x7f.1", "127.1", "10.0.0.0/33", "*.10.0.0.1", "FETCH a.test", "GET", "a.test/../x", "a.test/x*", "u:p@a.test", "ftp://a.test",
	} {
		if _, err := Parse(text); !fault.Is(err, fault.Invalid) || fault.HintOf(err) == "" {
			t.Errorf("%q: got %v, want an error with a fix", text, err)
		}
	}
}

func TestCovers(t *testing.T) {
	for _, c := range []struct {
		ceiling, rule string
		want          bool
	}{
		{"*", "*.a.test:1", true}, {"*", "8.8.8.8", true}, {"*", "10.0.0.1", false}, {"*", "localhost", false},
		{"0.0.0.0/0", "127.0.0.1", false}, {"10.0.0.0/8", "10.1.0.0/16:5", true}, {"10.0.0.0/16", "10.0.0.0/8", false}, {"10.0.0.0/8", "a.test", false},
		{"*.a.test", "x.y.a.test", true}, {"*.a.test", "*.b.a.test", true}, {"*.a.test", "a.test", false}, {"*.a.test", "evila.test", false},
		{"*.a.test", "*", false}, {"a.test", "8.8.8.8", false}, {"a.test:443", "a.test", false}, {"a.test", "GET a.test/x", true},
		{"GET a.test", "a.test", false}, {"GET a.test", "GET|PUT a.test", false}, {"a.test/x", "a.test/xy", false},
		{"a.test/*/y", "a.test/x/y/z", true}, {"a.test/x/y", "a.test/*/y", false},
	} {
		if got := mustParse(t, c.ceiling).Covers(mustParse(t, c.rule)); got != c.want {
			t.Errorf("%q covers %q: got %v", c.ceiling, c.rule, got)
		}
	}
}

func TestIsPublic(t *testing.T) {
	for want, addrs := range map[bool]string{
		true:  "8.8.8.8 ::ffff:8.8.8.8 2606:4700::1",
		false: "0.0.0.0 127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 169.254.169.254 100.100.100.200 168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 fe80::1 fd00:ec2::254 64:ff9b::7f00:1 2002:7f00:1::",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if IsPublic(netip.MustParseAddr(addr)) != want {
				t.Errorf("IsPublic(%s) = %v", addr, !want)
			}
		}
	}
}

func TestPaths(t *testing.T) {
	for _, path := range []string{"/a/../b", "/a/..;x/b", `/a\b`, "/a/%2e%2e/b", "/a\x00", "/;x/admin"} {
		if got, ok := NormalizePath(path); ok {
			t.Errorf("%q was taken as %q", path, got)
		}
	}
	rule := mustParse(t, "POST a.test/admin")
	if rule.AllowsRequest("POST", "/Admin;x/y") || !rule.DeniesRequest("post", "/Admin;x/y") {
		t.Error("a lenient spelling should be denied, and never allowed")
	}
}

func FuzzCanonicalHost(f *testing.F) {
	for _, seed := range []string{"Example.com.", "a\x00b", "[::1]", "0x7f.1", "fe80::1%lo"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		host, err := CanonicalHost(text)
		if err != nil {
			return
		}
		if again, err := CanonicalHost(host); err != nil || again != host || strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.:") != "" {
			t.Fatalf("%q gave %q, then %q, %v", text, host, again, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	for text := range canonical {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := Parse(text); err == nil && (mustParse(t, rule.String()) != rule || !rule.Covers(rule)) {
			t.Fatalf("%q gave %q, which is another rule", text, rule)
		}
	})
}
