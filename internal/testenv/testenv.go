// Package testenv gives tests the real parts that they need from the machine,
// and skips them with the reason when a part is missing.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Missing skips the test for want of a part. With AIRLOCK_TEST_REQUIRE=all it fails instead.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("AIRLOCK_TEST_REQUIRE") == "all" {
		t.Fatalf("needs %s, and AIRLOCK_TEST_REQUIRE=all forbids skipping", reason)
	}
	t.Skipf("needs %s", reason)
}

// Root requires that the test runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// Program requires a program on PATH and returns where it is.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "%s on PATH", name)
	}
	return path
}
