//go:build linux

// Package projects tests the user's side of workspaces: what goes in, and what comes back.
package projects

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

func TestAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	e2e.AsUser(t,
		"TestGitWorksInside", "TestFilesSurviveTheTrip", "TestCopyBothWays", "TestReviewThenApply", "TestRunBringsResultsBack",
		"TestPublish", "TestCheckpointRollbackAndFork", "TestSetupIsCached", "TestARepositoryIsNotTrusted", "TestRandomEditsComeBackExactly",
	)
}

// user is someone with a home, a git identity and an installation of their own.
type user struct {
	*e2e.Home
	t *testing.T
}

func newUser(t *testing.T) user {
	t.Parallel()
	testenv.Program(t, "git")
	u := user{e2e.New(t), t}
	u.Env = []string{"HOME=" + u.Path("user"), "XDG_CONFIG_HOME=", "GIT_CONFIG_NOSYSTEM=1"}
	u.Write(u.Path("user/.gitconfig"), "[user]\nname=A\nemail=a@example.com\n[init]\ndefaultBranch=main\n[protocol \"file\"]\nallow=always\n"+
		"[maintenance]\nauto=false\n") // which since git 2.47 goes on writing after a commit has returned
	return u
}

// in returns the same user in another directory, which it makes.
func (u user) in(dir string) user {
	u.Home = u.For(u.t)
	u.Project = filepath.Join(u.Project, dir)
	u.check(os.MkdirAll(u.Project, 0o755))
	return u
}

const prelude = "umask 022; commit() { git add -A; git commit -qm \"$1\"; }\n"

// sh runs a script outside any sandbox.
func (u user) sh(script string) string {
	u.t.Helper()
	cmd := exec.Command("sh", "-ec", prelude+script)
	cmd.Dir, cmd.Env = u.Project, append(os.Environ(), u.Env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		u.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSuffix(string(output), "\n")
}

// script returns the arguments of airlock run for a script.
func script(text string, flags ...string) []string {
	return append(append([]string{"run"}, flags...), "--", "sh", "-ec", prelude+text)
}

func (u user) run(text string, flags ...string) string {
	u.t.Helper()
	return u.OK(script(text, flags...)...)
}

func (u user) equal(got, want string) {
	u.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		u.t.Errorf("(-want +got):\n%s", diff)
	}
}

func (u user) check(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatal(err)
	}
}

func (u user) files() tree.Manifest {
	u.t.Helper()
	files, _, err := tree.Scan(u.t.Context(), u.Project, tree.ScanOptions{})
	u.check(err)
	return files
}

func (u user) sameFiles(got, want tree.Manifest) {
	u.t.Helper()
	for _, c := range tree.Diff(want, got) {
		u.t.Errorf("%q: got %+v, want %+v", c.Path, c.New, c.Old)
	}
}
