package console

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/console/consoletest"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/llmtest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// hostile is markup that would run, and a character that would reverse what follows it.
const hostile = `"'><img src=x onerror=alert(1)><script>alert(2)<` + "\u202e"

const browserSettings = `
images = ["host"]
[prices.scripted]
input = 1000
output = 1000
[profiles.default.turns]
model = "scripted"
upstream = %q
[profiles.small.limits]
memory = "512m"
`

func TestInChromium(t *testing.T) {
	t.Parallel()
	node, chromium := testenv.Node(t, "playwright-core"), testenv.Program(t, "chromium")
	testenv.Program(t, "python3")
	testenv.Program(t, "curl")
	h, model := e2e.New(t), llmtest.Serve(t)
	h.Configure(fmt.Sprintf(browserSettings, model.URL))
	read := string(testenv.Must(json.Marshal(map[string]string{"path": hostile})))
	model.On(hostile, llmtest.Call("read_file", read).And("run_command", `{"command":"echo $((6*7))"}`), llmtest.Say(hostile))

	h.OK("ls")
	h.OK("stop")
	disperse := testenv.Must(consoletest.Crowd(config.HomeAt(h.Dir).Database(), "crowd", 5000))
	server := h.Serve()
	t.Cleanup(func() {
		server.Signal(syscall.SIGTERM)
		server.Wait()
		testenv.Check(t, disperse())
	})

	testenv.AvoidMidnight()
	script := exec.CommandContext(t.Context(), node, "--test-reporter=spec", "testdata/browser.mjs")
	script.Env = h.Command().Env
	script.Env = append(script.Env, "PROGRAM="+h.Program, "CHROMIUM="+chromium, "SERVER="+server.URL, "HOSTILE="+hostile, "SCRATCH="+h.Project)
	output, err := script.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Fatal(err)
	}
}
