package imageref

import (
	"strings"
	"testing"
)

func FuzzReference(f *testing.F) {
	for _, seed := range []string{"host", "python:3.12", "registry.example/team/app@sha256:" + strings.Repeat("a", 64), "registry.example/team/../x", "oci:/srv/base:v1", "registry.example/team/*"} {
		f.Add(seed)
	}
	team, _ := ParseAllowlist([]string{"registry.example/team/*"})
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseAllowlist([]string{text})
		ref, err := Parse(text)
		if err != nil || ref.Kind != Registry {
			return
		}
		if again, err := Parse(ref.String()); err != nil || again != ref {
			t.Errorf("%+v is read back as %+v, %v", ref, again, err)
		}
		if team.Allows(ref) && (!strings.HasPrefix(ref.String(), "registry.example/team/") || strings.Contains(ref.Repository, "/..")) {
			t.Errorf("the allowlist admits %s", ref)
		}
	})
}
