package testenv

import (
	"bytes"
	"os"
	"testing"
)

// Generated fails the test if the file at path does not hold want. With update, it rewrites the file instead.
func Generated(t testing.TB, path string, want []byte, update bool) {
	t.Helper()
	if update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is out of date; rewrite it with `go test -run %s -update` in this package", path, t.Name())
	}
}
