//go:build linux

// Package manual_test holds the README and the pages of docs/ to what they say.
package manual_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

var checkout = testenv.Must(filepath.Abs("../../.."))

func read(page string) string {
	return string(testenv.Must(os.ReadFile(filepath.Join(checkout, page))))
}

// examples returns a page's blocks of code in one language, from a heading on.
func examples(page, heading, language string) (blocks []string) {
	_, section, _ := strings.Cut(read(page), "# "+heading+"\n")
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// follow runs an example as a reader would, and returns its stdout.
func follow(t *testing.T, h *e2e.Home, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = h.Project, h.Command().Env
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(h.Program)+":"+os.Getenv("PATH"))
	result := h.Launch(cmd).Wait()
	if result.Code != 0 {
		t.Fatalf("%s\n%s", script, result)
	}
	return result.Stdout
}

func TestReadmeInstallsAndRuns(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	goEnv := strings.Fields(follow(t, h, "go env GOCACHE GOMODCACHE GOENV"))
	h.Env = []string{"HOME=" + h.Path("newcomer"), "GOCACHE=" + goEnv[0], "GOMODCACHE=" + goEnv[1], "GOENV=" + goEnv[2], "GOPROXY=off"}
	h.Project = checkout
	testenv.Same(t, "hello from the agent\n", follow(t, h, examples("README.md", "Airlock", "sh")[0]))
	h.Program = h.Path("newcomer/.local/bin/airlock")
	if patch := h.OK("diff"); !strings.Contains(patch, "+++ b/note.txt") {
		t.Errorf("the note is not in the diff:\n%s", patch)
	}
}

func TestCIRunsTheReadmesTestCommand(t *testing.T) {
	if command := examples("README.md", "Airlock", "sh")[1]; !strings.Contains(read(".ci/run"), command) {
		t.Errorf(".ci/run lacks %q", command)
	}
}

func TestDatabaseRecipe(t *testing.T) {
	t.Parallel()
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); found == nil {
		testenv.Missing(t, "Debian's postgresql")
	}
	const heading = "Tests that need a database"
	h := e2e.New(t)
	h.Write("airlock.toml", examples("docs/recipes.md", heading, "toml")[0])
	for range 2 { // the second time from the cache
		testenv.Same(t, "42\n", follow(t, h, examples("docs/recipes.md", heading, "sh")[0]))
	}
}

func writeScript(t *testing.T, h *e2e.Home, path, script string) {
	t.Helper()
	h.Write(path, "#!/bin/sh\n"+script)
	testenv.Check(t, os.Chmod(filepath.Join(h.Project, path), 0o755))
}

func TestPullRequestRecipe(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Env = []string{"JOB_TOKEN=of the job"}
	h.Write("pull-request/airlock.toml", `pass_env = ["JOB_TOKEN"]`)
	writeScript(t, h, "pull-request/install.sh", `echo "installed$JOB_TOKEN" >state`)
	writeScript(t, h, "pull-request/test.sh", `mkdir reports; cp state reports/unit.txt`)
	script := examples("docs/recipes.md", "Untrusted pull requests in CI", "sh")[0]
	if os.Geteuid() != 0 { // an ordinary user may have no cgroup to make the limit in
		script = strings.Replace(script, "--memory 2g", "", 1)
	}
	testenv.Same(t, "installed\n", follow(t, h, script+"test -s result.json; cat artifacts/reports/unit.txt"))
	testenv.Same(t, nil, h.JSON[[]api.Session]("ls"))
}

func TestEvaluationRecipe(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	writeScript(t, h, "install.sh", `echo answer >~/prefix`)
	writeScript(t, h, "solve.sh", `echo "$(cat ~/prefix) $1" >>solution`)
	script := examples("docs/recipes.md", "Evaluations in parallel", "sh")[0]
	testenv.Same(t, "+answer 1\n+answer 2\n+answer 3\n+answer 4\n", follow(t, h, script+"grep -h '^+a' try-*.patch"))
}
