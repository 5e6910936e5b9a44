//go:build linux

package servers

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestExamplesOfTheAPIPageWork(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "curl")
	page := string(testenv.Must(os.ReadFile("../../../docs/api.md")))
	example := func(language string) string {
		_, rest, _ := strings.Cut(page, "```"+language+"\n")
		code, _, _ := strings.Cut(rest, "```")
		return code
	}
	h := e2e.New(t)
	server := h.Serve()
	h.Write(h.Path("main.go"), example("go"))
	for want, cmd := range map[string]*exec.Cmd{
		"}\nhello\n":                             exec.Command("sh", "-ec", example("sh")),
		"exit 0: hello world\n1\n2\n3\nexit 0\n": exec.Command("go", "run", h.Path("main.go")),
	} {
		cmd.Env = append(os.Environ(), "AIRLOCK_URL="+server.URL, "AIRLOCK_TOKEN="+server.Token("member"))
		if output, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(output), want) {
			t.Errorf("%s: %v\n%s", cmd.Args[0], err, output)
		}
	}
}
