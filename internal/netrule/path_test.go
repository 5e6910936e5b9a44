package netrule

import (
	"path"
	"testing"
)

func FuzzNormalizePath(f *testing.F) {
	for _, seed := range []string{"/repos//acme/./x", "/a/../b", "/a/..;x/b", "/%2e%2e/", `/a\b`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		normal, ok := NormalizePath(text)
		if again, _ := NormalizePath(normal); ok && (again != normal || path.Clean("/"+text) != normal) {
			t.Errorf("got %q, and then %q", normal, again)
		}
	})
}
