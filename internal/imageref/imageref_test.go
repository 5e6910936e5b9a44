package imageref_test

import (
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
)

var (
	digest      = "@sha256:" + strings.Repeat("a", 64)
	otherDigest = "@sha256:" + strings.Repeat("b", 64)
)

func TestParseNormalises(t *testing.T) {
	for want, spellings := range map[string][]string{
		"host":                              {" host\r\n"},
		"docker.io/library/host:latest":     {"host:latest"},
		"docker.io/library/python:latest":   {"python", "library/python", "Docker.IO/python", "index.docker.io/python:latest", "registry-1.docker.io/python"},
		"docker.io/library/python" + digest: {"python" + digest, "python:3.12" + digest},
		"localhost:5000/app:V1":             {"LOCALHOST:5000/app:V1"},
		"localhost/app:latest":              {"localhost/app"},
		"oci:/srv/base":                     {"oci:/srv/x/../base/"},
		"docker-archive:/a.tar:app:v1":      {"docker-archive://a.tar:app:v1"},
	} {
		for _, text := range append(spellings, want) {
			if ref, err := imageref.Parse(text); err != nil || ref.String() != want || ref.Local() != strings.Contains(want, ":/") {
				t.Errorf("Parse(%q) = %+v, %v; want %s", text, ref, err, want)
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, text := range []string{
		"", "Python", "a b", "python:..", "python@sha256:abc", "https://registry.example/team/app", "./image.tar", "/srv/base", "oci:base", "oci:",
		"registry.example/team/../evil/app", "registry.example/team//app", "registry.example/team/%2e%2e/app", "registry.example@evil.example/app", "registry.example./team/app",
	} {
		if ref, err := imageref.Parse(text); !fault.Is(err, fault.Invalid) || fault.HintOf(err) == "" {
			t.Errorf("Parse(%q) = %v, %v; want a refusal with a fix", text, ref, err)
		}
	}
}

func TestAllowlist(t *testing.T) {
	for _, c := range []struct {
		pattern         string
		allowed, denied []string
	}{
		{"host", []string{"host"}, []string{"host:latest", "oci:/host"}},
		{"python", []string{"docker.io/library/python:latest"}, []string{"python:3", "evil.example/library/python"}},
		{"python:3.12", []string{"index.docker.io/python:3.12"}, []string{"python", "python:3.12" + digest, "python:3.12-slim"}},
		{"python" + digest, []string{"python:any" + digest}, []string{"python", "python" + otherDigest, "evil.example/python" + digest}},
		{"python:3.*", []string{"python:3.12-slim"}, []string{"python:31", "python:3.12" + digest, "pythonx:3.1"}},
		{"python:*", []string{"python", "python" + digest}, []string{"library/python/sub", "host"}},
		{"registry.example/team/*", []string{"REGISTRY.example/team/app:1", "registry.example/team/a/b" + digest}, []string{"registry.example/team", "registry.example/team-evil/app", "registry.example.evil.example/team/app", "oci:/registry.example/team/app"}},
		{"team/*", []string{"docker.io/team/app"}, []string{"team", "team.example/app"}},
		{"docker.io/*", []string{"python", "team/app"}, []string{"host", "docker.io:5000/app"}},
		{"localhost:5000/*", []string{"localhost:5000/app"}, []string{"localhost:5001/app"}},
		{"oci:/srv/base", []string{"oci:/srv/base/"}, []string{"oci:/srv/base/../other", "docker-archive:/srv/base"}},
	} {
		list, err := imageref.ParseAllowlist([]string{c.pattern})
		if err != nil {
			t.Fatal(err)
		}
		for want, texts := range map[bool][]string{true: c.allowed, false: c.denied} {
			for _, text := range texts {
				if ref, err := imageref.Parse(text); err != nil || list.Allows(ref) != want {
					t.Errorf("%v allows %q: want %t (%v)", list.Patterns(), text, want, err)
				}
			}
		}
	}
	for _, pattern := range []string{"", "*", "*/*", "*.example/app", "registry.example/team*", "registry.example/*/app", "python@sha256:*", "python:[a]*", "localhost:*/app"} {
		if _, err := imageref.ParseAllowlist([]string{pattern}); !fault.Is(err, fault.Invalid) {
			t.Errorf("pattern %q: got %v, want a refusal", pattern, err)
		}
	}
}

func TestAColonInTheNameOfASavedImage(t *testing.T) {
	for text, want := range map[string][2]string{"/app:1.tar": {"/app:1.tar", ""}, "/app:1.tar:app:1": {"/app:1.tar", "app:1"}, "/saved:app:1": {"/saved", "app:1"}} {
		if got, err := imageref.Parse("docker-archive:" + text); err != nil || [2]string{got.Path, got.Tag} != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestAbsolute(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{
		"python:3":    "python:3",
		"oci:base:v1": "oci:" + dir + "/base:v1",
		"./app.tar":   "docker-archive:" + dir + "/app.tar",
		".":           "oci:" + dir,
		"tasks/1.tar": "docker-archive:" + dir + "/tasks/1.tar",
	} {
		if got := imageref.Absolute(text, dir); got != want {
			t.Errorf("Absolute(%q) = %q, want %q", text, got, want)
		}
	}
}
