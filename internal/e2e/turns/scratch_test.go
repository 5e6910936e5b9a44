//go:build linux

package turns

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/llmtest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestATurnsOwnSandboxIsLazyBareAndLimited(t *testing.T) {
	r := newRig(t, `[profiles.default]
env = {PRIVATE = "of the profile"}
hosts = {"mock.test" = "127.0.0.1"}
agent = {allow = ["mock.test"]}
setup = {commands = ["touch from-setup"]}`)
	r.ask("", "just talk", done)
	if items := r.usage().Days[0].Items; slices.ContainsFunc(items, func(i api.UsageItem) bool { return i.Kind == api.UsageSandbox }) {
		t.Errorf("a turn that ran nothing used %+v", items)
	}

	reach := "curl -sS -m 20 " + strings.Replace(r.model.URL, "127.0.0.1", "mock.test", 1) + " >/dev/null 2>&1 || echo unreachable"
	release := make(chan struct{})
	id := r.start(api.TurnRequest{Prompt: r.model.On("run",
		code(" "), llmtest.Call("run_code", "{"), llmtest.Call("read_file", `{"path":"a"}`),
		command("echo [$PRIVATE] [$(ls)]"), command(reach), code("x = 1"), code("x + 1"), code("x + 2").And("run_code", `{"code":"x + 3"}`),
		llmtest.Reply{Hold: release})})
	testenv.Eventually(t, "the last round", func() bool { return len(r.model.Requests("run")) == 9 })
	if listed := r.OK("ls", "--all", "--quiet"); listed != "" || r.usage().Sandboxes != 1 {
		t.Errorf("callers can find %q, and usage is %+v", listed, r.usage())
	}
	close(release)
	r.results(r.finish(id, "completed"), "empty", "JSON", "not offered", "[] []", "unreachable", "no output", "2", "3", "limit of 5 runs")
	if left := r.usage().Sandboxes; left != 0 || len(r.model.Requests("run")[8].Tools) != 0 {
		t.Errorf("%d sandboxes are left, or runs were still offered", left)
	}

	next := r.finish(r.start(api.TurnRequest{Previous: id, Prompt: r.model.On("again", code("x"), done)}), "completed")
	if r.results(next, "NameError"); r.model.Requests("again")[0].Messages[1].Content != "run" {
		t.Error("the conversation was not continued")
	}
}

func TestRunsTimeOut(t *testing.T) {
	r := newRig(t, "run_timeout = '1s'")
	r.results(r.ask("", "spin", llmtest.Call("run_command", `{"command":"sleep 600","timeout_seconds":600}`), code("while True: pass"), done),
		"exit code 124", "TimeoutError")
}

func TestTheLifetimeEndsARun(t *testing.T) {
	r := newRig(t, "lifetime = '2s'")
	r.results(r.ask("", "linger", command("sleep 25"), code("1"), done), "lifetime of 2s", "lifetime of 2s")
	r.awaitSandboxes(0)
}

func TestAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	e2e.AsUser(t, "TestToolsInASession", "TestATurnsOwnSandboxIsLazyBareAndLimited")
}

func TestTheLifetimeEndsASandboxWithNoServerToCleanUp(t *testing.T) {
	lifetimes, settings := []time.Duration{2 * time.Second, 10 * time.Second, 45 * time.Second}, ""
	for _, lifetime := range lifetimes {
		settings += fmt.Sprintf("[profiles.%s.turns]\nMODEL\nlifetime = '%[1]s'\nrun_timeout = '10m'\n", lifetime)
	}
	r := newRig(t, settings)
	// A lifetime includes the sandbox's start, which a busy disk can hold up for seconds.
	var id string
	killedInTime := slices.IndexFunc(lifetimes, func(lifetime time.Duration) bool {
		r.OK("ls")
		name, ends := lifetime.String(), time.Now().Add(lifetime)
		id = r.start(api.TurnRequest{Profile: name, Prompt: r.model.On(name, command("touch alive-"+name+"; sleep 529.0625"), code("1"), done)})
		testenv.Eventually(t, "the command to start", func() bool { return r.findFile("alive-"+name) != "" || time.Now().After(ends) })
		r.KillServer()
		return time.Now().Before(ends)
	})
	if killedInTime < 0 {
		t.Fatal("the command never started within its lifetime")
	}
	lifetime, started := lifetimes[killedInTime], time.Now()
	testenv.Eventually(t, "the sandbox to end itself", func() bool {
		return !slices.ContainsFunc(testenv.Must(os.ReadDir("/proc")), func(entry os.DirEntry) bool {
			argv, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
			return strings.Contains(string(argv), "529.0625")
		})
	})
	if took := time.Since(started); took > lifetime+15*time.Second {
		t.Errorf("the command lived for %s", took)
	}
	r.OK("ls")
	r.results(r.finish(id, "completed"), "may or may not", "lifetime of "+lifetime.String())
}

func TestLimitsEndATurnAndItsSandbox(t *testing.T) {
	r := newRig(t, `rounds = 3
[profiles.tokens.turns]
MODEL
tokens = 2000
[profiles.time.turns]
MODEL
timeout = "2s"
[profiles.budget]
budget = 0.05
[profiles.budget.turns]
MODEL
[profiles.mute]`)
	for profile, want := range map[string]struct {
		code     string
		requests int
	}{"default": {api.TurnRoundLimit, 3}, "tokens": {api.TurnTokenLimit, 2}, "budget": {"exhausted", 2}} {
		r.finish(r.start(api.TurnRequest{Profile: profile, Prompt: r.model.On(profile, command("true"))}), want.code)
		if got := len(r.model.Requests(profile)); got != want.requests {
			t.Errorf("%s: the model was asked %d times", profile, got)
		}
	}
	if left := r.model.Requests("tokens")[1].MaxTokens; left != 900 {
		t.Errorf("the last reply was allowed %d tokens", left)
	}
	r.finish(r.start(api.TurnRequest{Profile: "time", Prompt: r.model.On("slow", command("sleep 600"))}), api.TurnTimeLimit)
	r.Fails(125, []string{"ask", "--profile", "mute", "hello"}, "has no model", "[profiles.mute.turns]")
	r.awaitSandboxes(0)
}

func TestModelErrors(t *testing.T) {
	r := newRig(t, "")
	soon := http.Header{"Retry-After-Ms": {"1"}}
	limited, broken := llmtest.Reply{Status: 429, Header: soon}, llmtest.Reply{Status: 503, Header: soon, Text: "no healthy deployment for " + modelKey}
	cut := command("echo from the cut reply")
	cut.Text, cut.Cut = "half a thou", true

	r.model.First(limited, broken, cut)
	got := r.Run("ask", r.model.On("retry", llmtest.Say("a whole thought")))
	if got.Code != 0 || !strings.HasSuffix(got.Stdout, "a whole thought\n") || strings.Contains(got.Stderr, "run_command") || len(r.model.Requests("retry")) != 4 {
		t.Error(got)
	}

	for prompt, c := range map[string]struct {
		reply llmtest.Reply
		code  string
		tries int
	}{
		"rate":      {limited, api.TurnModelRateLimited, 4},
		"down":      {broken, api.TurnModelUnavailable, 4},
		"long wait": {llmtest.Reply{Status: 429, Header: http.Header{"Retry-After": {"3600"}}}, api.TurnModelRateLimited, 1},
		"no credit": {llmtest.Reply{Status: 429, Text: "insufficient_quota"}, api.TurnModelRefused, 1},
		"bad key":   {llmtest.Reply{Status: 401, Text: "wrong key " + modelKey[:12]}, api.TurnModelRefused, 1},
		"too long":  {llmtest.Reply{Status: 400, Text: "too long for " + modelKey}, api.TurnModelRefused, 1},
		"filtered":  {llmtest.Reply{Finish: "content_filter"}, api.TurnModelRefused, 1},
		"truncated": {llmtest.Reply{Text: "and so", Finish: "length"}, api.TurnTokenLimit, 1},
	} {
		turn := r.finish(r.start(api.TurnRequest{Prompt: r.model.On(prompt, command("true"), c.reply)}), c.code)
		if tries := len(r.model.Requests(prompt)) - 1; tries != c.tries || strings.Contains(turn.Error.Message, modelKey[:12]) || r.usage().Sandboxes != 0 {
			t.Errorf("%s: %d tries, %q, %d sandboxes left", prompt, tries, turn.Error.Message, r.usage().Sandboxes)
		}
	}
	if log := string(testenv.Must(os.ReadFile(r.Dir + "/server.log"))); !strings.Contains(log, "no healthy deployment") || strings.Contains(log, modelKey) {
		t.Errorf("the operator is told:\n%s", log)
	}
}
