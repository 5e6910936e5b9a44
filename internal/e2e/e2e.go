//go:build linux

// Package e2e drives the real airlock binary against real sandboxes. The tests
// are in the packages below it, one for each topic.
package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

// Home is a fresh installation. When the test ends, its sessions are removed,
// its server is stopped, and whatever is left over fails the test.
type Home struct {
	Dir     string   // AIRLOCK_HOME
	Project string   // where commands run; empty at first
	Program string   // the airlock binary
	Env     []string // added to the environment of commands

	t    testing.TB
	root string
}

// New returns a fresh installation. Its server starts with its first command.
func New(t testing.TB) *Home {
	t.Helper()
	// Unlike t.TempDir, this is short, and open to the uid that a root server's sandboxes have.
	root, err := os.MkdirTemp("", "airlock-e2e-")
	if err != nil {
		t.Fatal(err)
	}
	h := &Home{Dir: filepath.Join(root, "home"), Project: filepath.Join(root, "project"), Program: testenv.Airlock(t), t: t, root: root}
	t.Cleanup(h.cleanUp)
	h.check(os.Chmod(root, 0o755))
	h.check(os.Mkdir(h.Project, 0o755))
	return h
}

// AsUser runs the named top-level tests again as an ordinary user.
func AsUser(t *testing.T, tests ...string) {
	t.Helper()
	testenv.RerunAsUser(t, []string{testenv.Airlock(t), testenv.Guest(t)}, tests...)
}

// For returns the same installation for use in a subtest, to which failures then go.
func (h *Home) For(t testing.TB) *Home {
	same := *h
	same.t, same.Env = t, slices.Clone(h.Env)
	return &same
}

// Path returns a path in a scratch directory beside the home and the project.
func (h *Home) Path(name string) string { return filepath.Join(h.root, name) }

// Write writes a file, with its parents. A relative path is in the project.
func (h *Home) Write(path, content string) {
	h.t.Helper()
	if !filepath.IsAbs(path) {
		path = filepath.Join(h.Project, path)
	}
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(content), 0o644))
}

// Configure writes the server's settings file.
func (h *Home) Configure(toml string) {
	h.t.Helper()
	h.Write(h.paths().ConfigFile(), toml)
}

// Command returns an airlock command that has not been started.
func (h *Home) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(h.Program, args...)
	cmd.Dir = h.Project
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "AIRLOCK_") })
	cmd.Env = slices.Concat(cmd.Env, []string{"AIRLOCK_HOME=" + h.Dir}, h.Env)
	return cmd
}

// Run runs airlock to its end, with no input.
func (h *Home) Run(args ...string) Result {
	h.t.Helper()
	return h.Launch(h.Command(args...)).Wait()
}

// OK runs airlock, requires success, and returns its stdout without the last newline.
func (h *Home) OK(args ...string) string {
	h.t.Helper()
	result := h.Run(args...)
	if result.Code != 0 {
		h.t.Fatalf("airlock %q: %s", args, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

// Fails runs airlock, and requires the exit code and that stderr holds each of the texts.
func (h *Home) Fails(code int, args []string, texts ...string) Result {
	h.t.Helper()
	result := h.Run(args...)
	if result.Code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(result.Stderr, text) }) {
		h.t.Fatalf("airlock %q: want exit %d and %q, got %s", args, code, texts, result)
	}
	return result
}

// Shell runs a script in a session, requires success, and returns its stdout as OK does.
func (h *Home) Shell(session, script string) string {
	h.t.Helper()
	return h.OK("exec", session, "--", "sh", "-c", script)
}

// JSON runs airlock with --json added, and decodes what it prints.
func (h *Home) JSON[T any](args ...string) (value T) {
	h.t.Helper()
	h.check(json.Unmarshal([]byte(h.OK(append(slices.Clip(args), "--json")...)), &value))
	return value
}

func (h *Home) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}
