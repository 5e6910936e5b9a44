package imageref

import (
	"strings"
	"testing"
)

func FuzzReference(f *testing.F) {
	for _, seed := range []string{"host", "python:3.12", "ghcr.io/acme/app@sha256:" + strings.Repeat("a", 64), "ghcr.io/acme/../x", "oci:/srv/base:v1", "ghcr.io/acme/*"} {
		f.Add(seed)
	}
	acme, _ := ParseAllowlist([]string{"ghcr.io/acme/*"})
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseAllowlist([]string{text})
		ref, err := Parse(text)
		if err != nil || ref.Kind != Registry {
			return
		}
		if again, err := Parse(ref.String()); err != nil || again != ref {
			t.Errorf("%+v is read back as %+v, %v", ref, again, err)
		}
		if acme.Allows(ref) && (!strings.HasPrefix(ref.String(), "ghcr.io/acme/") || strings.Contains(ref.Repository, "/..")) {
			t.Errorf("the allowlist admits %s", ref)
		}
	})
}
