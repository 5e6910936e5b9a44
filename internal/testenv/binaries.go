//go:build unix

package testenv

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// binVariable names a directory of ready-built programs, for tests that run where Go does not.
const binVariable = "AIRLOCK_TEST_BIN"

// ordinaryUID has no account, so it owns nothing on the machine.
const ordinaryUID = 61917

var (
	guestBinary   = sync.OnceValues(func() (string, error) { return build("airlock-guest") })
	airlockBinary = sync.OnceValues(func() (string, error) { return build("airlock") })
)

// Guest returns the path of a static airlock-guest built from this checkout.
func Guest(t testing.TB) string {
	t.Helper()
	path, err := guestBinary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Airlock returns the path of an airlock built from this checkout, with its guest beside it.
func Airlock(t testing.TB) string {
	t.Helper()
	Guest(t)
	path, err := airlockBinary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// build links a program into the checkout's bin/test, where every test package shares it.
func build(program string) (string, error) {
	if dir := os.Getenv(binVariable); dir != "" {
		return filepath.Join(dir, program), nil
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	module := filepath.Dir(string(bytes.TrimSpace(goMod)))
	dir := filepath.Join(module, "bin", "test")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", dir, "./cmd/"+program)
	cmd.Dir, cmd.Env = module, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", program, err, output)
	}
	return filepath.Join(dir, program), nil
}

// RerunAsUser runs the named top-level tests again as an ordinary user, with
// the given programs (from Guest and Airlock) at hand. It must not name the calling test.
func RerunAsUser(t *testing.T, programs []string, tests ...string) {
	t.Helper()
	Root(t)
	// The checkout and t.TempDir may be closed to other users.
	dir, err := os.MkdirTemp("", "airlock-user-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if err := os.Chown(dir, ordinaryUID, ordinaryUID); err != nil {
		t.Fatal(err)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	if output, err := exec.Command("cp", append(append([]string{self}, programs...), dir)...).CombinedOutput(); err != nil {
		t.Fatalf("copy the programs: %v\n%s", err, output)
	}

	cmd := exec.CommandContext(t.Context(), filepath.Join(dir, filepath.Base(self)), "-test.v", "-test.run", "^("+strings.Join(tests, "|")+")$")
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), binVariable+"="+dir, "HOME="+dir, "TMPDIR="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryUID, Gid: ordinaryUID}}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("as uid %d: %v\n%s", ordinaryUID, err, output)
	}
	for _, test := range tests {
		if !regexp.MustCompile(`(?m)^--- (PASS|SKIP): ` + test + ` `).Match(output) {
			t.Errorf("%s did not run as uid %d:\n%s", test, ordinaryUID, output)
		}
	}
}
