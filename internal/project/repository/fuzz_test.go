package repository

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzRemoteAddress(f *testing.F) {
	for _, seed := range []string{"https://builder:key@example.com/a.git?token=x", "ssh://git:key@example.com/a", "git@example.com:a.git", "ext::sh -c x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		clean := withoutCredentials(address)
		if parsed, err := url.Parse(clean); err == nil && strings.Contains(clean, "://") {
			if _, password := parsed.User.Password(); password || parsed.RawQuery != "" || parsed.User != nil && parsed.Scheme != "ssh" {
				t.Errorf("%q keeps a credential", clean)
			}
		}
		if config := formatConfig([]setting{{key: "remote." + address + ".url", value: address}}); strings.Count(config, "\n") != 2 {
			t.Errorf("the address adds lines to %q", config)
		}
	})
}
