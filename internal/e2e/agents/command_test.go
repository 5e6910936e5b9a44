//go:build linux

package agents_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/image/imagetest"
)

// standIn runs its prompt as a script. It serves the tests that are about Airlock's side alone.
const standIn = "#!/bin/sh\nfor prompt; do :; done\neval \"$prompt\"\n"

// installStandIn is a setup command that puts it where npm's --prefix ~/.local would.
var installStandIn = fmt.Sprintf("mkdir -p ~/.local/bin && printf %%s '%s' > ~/.local/bin/claude && chmod +x ~/.local/bin/claude", standIn)

func withStandIn(t *testing.T) (*e2e.Home, *model) {
	t.Parallel()
	h, m := e2e.New(t), serveModel(t)
	h.Write(h.Path("programs/claude"), standIn)
	if err := os.Chmod(h.Path("programs/claude"), 0o755); err != nil {
		t.Fatal(err)
	}
	isolate(h, h.Path("programs"))
	h.Env = append(h.Env, m.env(api.Anthropic)...)
	return h, m
}

func wantNoSessions(t *testing.T, h *e2e.Home) {
	t.Helper()
	if left := h.JSON[[]api.Session]("ls"); len(left) > 0 {
		t.Errorf("sessions are left: %v", left)
	}
}

func TestAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	e2e.AsUser(t, "TestARemovedSkillStaysGone", "TestLinksWhereManagedFilesGo")
}

func TestTheKeyIsCheckedBeforeSetup(t *testing.T) {
	h, m := withStandIn(t)
	args := []string{"agent", "claude", "--setup", "echo setup-ran", "true"}
	for variable, want := range map[string]string{
		"ANTHROPIC_API_KEY=":                     "ANTHROPIC_API_KEY is not set",
		"ANTHROPIC_API_KEY=sk-made-up-and-wrong": "does not accept the key",
	} {
		h := h.For(t)
		h.Env = append(h.Env, variable)
		wantNone(t, "the error", h.Fails(api.ExitAirlock, args, want).Stderr, "setup-ran", "and-wrong")
	}
	wantNoSessions(t, h)

	h.Env = append(h.Env, "ANTHROPIC_API_KEY=", "ANTHROPIC_AUTH_TOKEN="+key, "ANTHROPIC_BASE_URL="+m.URL+"/")
	h.Fails(0, args, "setup-ran")
}

func TestBadUseOfTheCommand(t *testing.T) {
	h, _ := withStandIn(t)
	h.Write("empty/README", "")
	h.Write("broken.json", "{")
	for want, args := range map[string][]string{
		"the agent is missing":       {},
		"choose one of: claude":      {"fix the test"},
		"put the prompt in quotes":   {"claude", "fix", "it"},
		"prompt is missing or empty": {"claude", " "},
		"give one, or run this":      {"claude"},
		"--detach does not wait":     {"claude", "true", "--detach", "--apply"},
		"--allow shapes a new":       {"claude", "true", "--session", "x", "--allow", "example.test"},
		"no session":                 {"claude", "true", "--session", "x"},
		"a positive number":          {"claude", "true", "--budget", "0"},
		"absent.md":                  {"claude", "true", "--instructions", "absent.md"},
		"has a SKILL.md":             {"claude", "true", "--skill", "empty"},
		"write them as JSON":         {"claude", "true", "--settings", "broken.json"},
	} {
		h.Fails(api.ExitAirlock, append([]string{"agent"}, args...), want)
	}
	wantNoSessions(t, h)
	h.Fails(api.ExitAirlock, []string{"agent", "claude", "true", "--session", h.OK("create")}, "--model-route anthropic")
}

func TestResultsAndExitCodesPassThrough(t *testing.T) {
	h, _ := withStandIn(t)
	h.Fails(7, []string{"agent", "claude", "--name", "work", "--add-host", "denied.test:127.0.0.1", "--result", h.Path("result.json"), "exit 7"}, "--session work")
	result, _ := os.ReadFile(h.Path("result.json"))
	wantAll(t, "the result", string(result), `"exit_code": 7`)
	h.Fails(api.ExitTimedOut, []string{"agent", "claude", "-s", "work", "--timeout", "100ms", "sleep 100"})
	wantAll(t, "the agent's flags", h.OK("agent", "claude", "-s", "work", "--model", "m", `echo "$*"`, "--", "--verbose"), "--model m --verbose --")
	wantAll(t, "the next prompt's flags", h.OK("agent", "claude", "-s", h.OK("fork", "work", "--name", "copy"), "--rm", `echo "$*"`), "--model m --")

	const call = `curl -s -d '{"model":"m"}' $ANTHROPIC_BASE_URL/v1/messages; getent hosts denied.test; `
	h.Fails(0, []string{"agent", "claude", "-s", "work", "--apply", "--rm", call + "echo made > new.txt"}, "--allow denied.test", "in 1 model calls")
	h.Fails(2, []string{"agent", "claude", "--add-host", "denied.test:127.0.0.1", "--rm", call}, "--allow denied.test", "in 1 model calls")
	if text, _ := os.ReadFile(h.Project + "/new.txt"); string(text) != "made\n" {
		t.Errorf("the file holds %q", text)
	}
	wantNoSessions(t, h)
}

func TestADetachedAgentWorksOn(t *testing.T) {
	h, _ := withStandIn(t)
	started := h.Run("agent", "claude", "--skill", writeSkill(h, "knitting"), "--detach", "until [ -e /tmp/go ]; do sleep 0.05; done; echo late > new.txt; echo finished")
	session := strings.TrimSpace(started.Stdout)
	h.Fails(api.ExitAirlock, []string{"agent", "claude", "--session", session, "--skill", "", "true"}, "still at work")
	wantAll(t, "the skill, after a prompt that was refused", h.Shell(session, "cat ~/.claude/skills/*/*"), "the-text-of-knitting")

	_, hint, _ := strings.Cut(started.Stderr, "`airlock ")
	follower := h.Start(strings.Fields(strings.Trim(hint, "`\n"))...)
	h.Shell(session, "touch /tmp/go")
	wantAll(t, "what attach showed", follower.Wait().Stdout, "finished")
	wantAll(t, "the diff", h.OK("diff"), "+late")
	h.OK("agent", "claude", "--session", session, "true")
}

func TestOfRacingPromptsOneStarts(t *testing.T) {
	h, _ := withStandIn(t)
	h.OK("agent", "claude", "--name", "work", "true")
	var racers []*e2e.Process
	for range 4 {
		racers = append(racers, h.Start("agent", "claude", "--session", "work", "--detach", "sleep 1000"))
	}
	started := 0
	for _, racer := range racers {
		if result := racer.Wait(); result.Code == 0 {
			started++
		} else {
			wantAll(t, "the refusal", result.Stderr, "still at work")
		}
	}
	if started != 1 {
		t.Errorf("%d agents started", started)
	}
}

func TestAKeyIsSentAgainOnlyToItsOwnAddress(t *testing.T) {
	h, m := withStandIn(t)
	h.OK("agent", "claude", "--name", "work", "true")
	h.OK("stop")
	followUp := []string{"agent", "claude", "--session", "work", "true"}
	for _, elsewhere := range []string{"", m.URL + "/another"} {
		h := h.For(t)
		h.Env = append(h.Env, "ANTHROPIC_API_KEY=sk-made-up-for-elsewhere", "ANTHROPIC_BASE_URL="+elsewhere)
		h.Fails(api.ExitAirlock, followUp, "ANTHROPIC_BASE_URL="+m.URL, "--credential ANTHROPIC_API_KEY")
	}
	h.Env = append(h.Env, "ANTHROPIC_BASE_URL="+m.URL+"/")
	h.OK(followUp...)
}

func TestARunSendsItsKeyAgainToTheAddressThatItNamed(t *testing.T) {
	h, m := withStandIn(t)
	h.Env = append(h.Env, "ANTHROPIC_BASE_URL=")
	running := h.Start("run", "--name", "work", "--model-route", "anthropic@"+m.URL, "--", "sh", "-c",
		`echo started; until test -e /tmp/go && curl -fs -d '{"model":"m"}' $ANTHROPIC_BASE_URL/v1/messages; do sleep 0.05; done`)
	running.Await("started")
	h.KillServer()
	h.Run("exec", "work", "--", "touch", "/tmp/go") // which may find its session gone before it has ended
	wantAll(t, "the reply", running.Wait().Stdout, "message_stop")
}

func TestAnInterruptedAgentKeepsItsWork(t *testing.T) {
	h, _ := withStandIn(t)
	agent := h.Start("agent", "claude", "--name", "work", "echo half > new.txt; echo begun; sleep 100")
	agent.Await("begun")
	agent.Signal(syscall.SIGINT)
	if result := agent.Wait(); result.Code != 130 {
		t.Errorf("after Ctrl-C: %s", result)
	}
	wantAll(t, "the follow-up", h.OK("agent", "claude", "--session", "work", "cat new.txt"), "half")
}

func TestAnImageMustBringItsOwnAgent(t *testing.T) {
	h, _ := withStandIn(t)
	args := []string{"agent", "claude", "--image", imagetest.Busybox(t), "echo $ANTHROPIC_BASE_URL"}
	h.Fails(api.ExitAirlock, args, "not installed in the sandbox", "npm install -g --prefix ~/.local @anthropic-ai/claude-code")
	wantNoSessions(t, h)
	wantAll(t, "the agent's output", h.OK(append(args, "--setup", installStandIn)...), "airlock.internal")
}

func TestARemoteServerUsesItsProfile(t *testing.T) {
	h, m := withStandIn(t)
	h.Write(h.Path("key"), key)
	h.Write(h.Path("team.md"), "the-teams-rule")
	h.Write(h.Path("team.json"), `{"env": {"TEAM": "1"}}`)
	skill := writeSkill(h, "deploying")
	h.Configure(fmt.Sprintf(`[profiles.team]
		models = [{ protocol = "anthropic", upstream = %q, from = %q, models = ["claude-*", "the-teams-model"] }]
		setup.commands = [%q]
		agent = { instructions = [%q], skills = [%q], settings.claude = %q }`,
		m.URL, "file:"+h.Path("key"), installStandIn, h.Path("team.md"), h.Path("skills"), h.Path("team.json")))
	server := h.Serve()
	away := isolate(server.Remote(server.Token("member")))
	away.Env = append(away.Env, "ANTHROPIC_API_KEY=sk-made-up-and-private", "ANTHROPIC_BASE_URL="+m.URL)
	away.Write("mine.md", "my-rule")
	away.Write("mine.json", `{"env": {"MINE": "1"}}`)

	away.Fails(api.ExitAirlock, []string{"agent", "claude", "true"}, "has no model route", "--model-route anthropic")
	const look = `echo "$*"; cat ~/.claude/CLAUDE.md ~/.claude/skills/*/* ~/.airlock/*.json; true`
	seen := away.OK("agent", "claude", "--profile", "team", "--name", "work", "--instructions", "mine.md", "--settings", "mine.json", look)
	wantAll(t, "what the agent has", seen, "--model the-teams-model", "the-teams-rule\n\nmy-rule", "the-text-of-deploying", `"TEAM"`, `"MINE"`)

	h.Write(h.Path("team.md"), "the-new-rule")
	if err := os.RemoveAll(skill); err != nil {
		t.Fatal(err)
	}
	seen = away.OK("agent", "claude", "--session", "work", look)
	wantAll(t, "what the agent has next", seen, "the-new-rule\n\nmy-rule")
	wantNone(t, "what the agent has next", seen, "the-text-of-deploying")
}
