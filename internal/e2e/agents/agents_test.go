//go:build linux

// Package agents_test runs the real coding agents of its package.json inside sandboxes, against a scripted model.
package agents_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/harness"
	"github.com/airlock-run/airlock/internal/testenv"
)

// isolate gives a home's commands none of this machine's keys, settings or agents.
func isolate(h *e2e.Home, path ...string) *e2e.Home {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "ANTHROPIC_") || strings.HasPrefix(name, "OPENAI_") {
			h.Env = append(h.Env, name+"=")
		}
	}
	h.Env = append(h.Env, "HOME="+h.Path("user"), "PATH="+strings.Join(append(path, "/usr/bin", "/bin"), ":"))
	return h
}

func (m *model) env(protocol api.ModelProtocol) []string {
	prefix := strings.ToUpper(string(protocol))
	return []string{prefix + "_API_KEY=" + key, prefix + "_BASE_URL=" + m.URL}
}

// withAgents returns a home whose user has the real agents, and a key for the model.
func withAgents(t *testing.T, protocol api.ModelProtocol) (*e2e.Home, *model) {
	t.Parallel()
	node := testenv.Node(t, "@anthropic-ai/claude-code", "@openai/codex", "@earendil-works/pi-coding-agent")
	programs, err := filepath.Abs("node_modules/.bin")
	if err != nil {
		t.Fatal(err)
	}
	m := serveModel(t)
	h := isolate(e2e.New(t), programs, filepath.Dir(node))
	h.Env = append(h.Env, m.env(protocol)...)
	return h, m
}

func forEachAgent(t *testing.T, test func(t *testing.T, agent string, h *e2e.Home, m *model)) {
	t.Parallel()
	for agent, protocol := range map[string]api.ModelProtocol{"claude": api.Anthropic, "codex": api.OpenAI, "pi": api.Anthropic} {
		t.Run(agent, func(t *testing.T) {
			h, m := withAgents(t, protocol)
			test(t, agent, h, m)
		})
	}
}

// prompt runs an agent to its answer, and returns its requests to the model and all that was printed.
func prompt(t *testing.T, h *e2e.Home, m *model, script string, args ...string) (requests []string, printed e2e.Result) {
	t.Helper()
	task := m.task(script)
	printed = h.Run(append([]string{"agent", args[0], task}, args[1:]...)...)
	if requests = m.asked(task); printed.Code != 0 || strings.TrimSpace(printed.Stdout) != answer(task) || len(requests) == 0 {
		t.Fatalf("%q made %d requests and ended with %s", args, len(requests), printed)
	}
	return requests, printed
}

func wantAll(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q: %.600q", what, part, text)
		}
	}
}

func wantNone(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if i := strings.Index(text, part); i >= 0 {
			t.Errorf("%s has %q: %.600q", what, part, text[max(0, i-200):])
		}
	}
}

func wantNoDenials(t *testing.T, h *e2e.Home, session string, except ...string) {
	t.Helper()
	excepted := func(d api.EgressDecision) bool { return slices.Contains(except, d.Host) }
	if refused := slices.DeleteFunc(h.JSON[api.Egress]("egress", session).Refused(), excepted); len(refused) > 0 {
		t.Errorf("the agent was denied %v", refused)
	}
}

func writeSkill(h *e2e.Home, name string) string {
	dir := h.Path("skills/" + name)
	h.Write(dir+"/SKILL.md", "---\nname: "+name+"\ndescription: about-"+name+"\n---\nthe-text-of-"+name+"\n")
	return dir
}

func TestAnAgentEditsWithoutItsKeyAndHearsOfARefresh(t *testing.T) {
	forEachAgent(t, func(t *testing.T, agent string, h *e2e.Home, m *model) {
		h.Write("notes.txt", "flaky\n")
		h.Write("CLAUDE.md", "the-projects-rule\n")
		h.Write("AGENTS.md", "the-projects-rule\n")
		h.Write(h.Path("rules.md"), "the-first-rule\n")

		// The pattern is not the key, or the transcript would hold it.
		pattern := key[:len(key)-1] + "[" + key[len(key)-1:] + "]"
		search := "echo steady > notes.txt; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > ~/seen 2>/dev/null; " +
			"echo holders: $(grep -rlsa -D skip '" + pattern + "' ~ /workspace /tmp /var/tmp /etc /dev/shm | wc -l) own: $(grep -ca _BASE_URL ~/seen)"
		requests, printed := prompt(t, h, m, search, agent, "--name", "work", "--instructions", h.Path("rules.md"), "--skill", writeSkill(h, "knitting"))
		wantAll(t, "the first request", requests[0], "the-first-rule", "the-projects-rule", "knitting")
		wantNone(t, "the first request", requests[0], `"type":"web_search`, `"name":"WebSearch"`)
		wantAll(t, "the search's result", requests[len(requests)-1], "holders: 0 own: 1")
		wantAll(t, "the summary", printed.Stderr, "airlock diff work", "2 model calls", "--session work")
		home := h.OK("exec", "work", "--", "tar", "-cf", "-", "/home/user", "/workspace")
		wantNone(t, "what the sandbox and the user saw", home+printed.Stdout+printed.Stderr+strings.Join(requests, "")+h.OK("events", "work"), key)

		if diff := h.OK("diff"); strings.Count(diff, "diff --git") != 1 {
			t.Errorf("the diff is not just the edit:\n%s", diff)
		}
		h.OK("apply")
		if spent := api.Dollars(h.JSON[api.Session]("status", "work").Spend); spent == 0 || spent > 0.05 {
			t.Errorf("two small calls cost $%v: does the agent's default model have a price?", spent)
		}
		if text, _ := os.ReadFile(filepath.Join(h.Project, "notes.txt")); string(text) != "steady\n" {
			t.Errorf("after apply, the file holds %q", text)
		}

		h.OK("stop") // so that the next server has no key but the one that the follow-up brings
		h.Write(h.Path("rules.md"), "the-second-rule\n")
		requests, _ = prompt(t, h, m, "", agent, "--session", "work", "--instructions", h.Path("rules.md"), "--skill", writeSkill(h, "sailing"))
		wantAll(t, "the follow-up", requests[0], "the-second-rule", "sailing", "finished-0")
		if left := h.Shell("work", "grep -rls the-text-of-knitting ~ || true"); left != "" {
			t.Errorf("the removed skill is still in %s", left)
		}

		requests, _ = prompt(t, h, m, "", agent, "--session", "work", "--fresh")
		wantAll(t, "a fresh conversation", requests[0], "the-second-rule", "sailing")
		wantNone(t, "a fresh conversation", requests[0], "finished-0", "the-first-rule", "knitting")
		wantNoDenials(t, h, "work")
	})
}

func TestAnInteractiveAgentAsksNothingFirst(t *testing.T) {
	forEachAgent(t, func(t *testing.T, agent string, h *e2e.Home, m *model) {
		h.Write("notes.txt", "flaky\n")
		first, second := m.task(""), m.task("echo steady > notes.txt")
		wantAll(t, "the answer", h.OK("agent", agent, "--name", "work", first), answer(first))

		terminal := h.StartTerminal(40, 120, "agent", agent, "--session", "work", "-t", second)
		terminal.Await(answer(second))
		terminal.Type("\x10\x11")
		terminal.Await("detached")
		wantAll(t, "the interactive request", m.asked(second)[0], answer(first))
		wantAll(t, "the diff", h.OK("diff"), "+steady")
		h.Fails(api.ExitAirlock, []string{"agent", agent, "--session", "work", "more"}, "still at work", "airlock attach")
		known, _ := harness.Find(agent)
		wantNoDenials(t, h, "work", known.Chatter...)
	})
}

func TestPiUsesAnOpenAIKeyAndAPromptOnStandardInput(t *testing.T) {
	h, m := withAgents(t, api.OpenAI)
	task := m.task("echo made > new.txt")
	agent := h.Start("agent", "pi", "--apply", "--rm")
	agent.Type(task)
	_ = agent.Stdin.Close()
	result := agent.Wait()
	if text, _ := os.ReadFile(filepath.Join(h.Project, "new.txt")); result.Code != 0 || string(text) != "made\n" {
		t.Errorf("the file holds %q after %s", text, result)
	}
	if left := h.JSON[[]api.Session]("ls"); len(left) > 0 {
		t.Errorf("--rm left %v", left)
	}
}

func TestCodexSearchesTheWebOnlyIfGranted(t *testing.T) {
	h, m := withAgents(t, api.OpenAI)
	h.Write(h.Path("codex.toml"), "\ufeffmodel = 'gpt-5.5'\r\n")
	requests, _ := prompt(t, h, m, "", "codex", "--model-tool", "web_search", "--settings", h.Path("codex.toml"))
	wantAll(t, "the request", requests[0], `"type":"web_search`, `"model":"gpt-5.5"`)
}

func TestAnAgentStopsAtItsBudget(t *testing.T) {
	forEachAgent(t, func(t *testing.T, agent string, h *e2e.Home, m *model) {
		task := m.task("echo half > new.txt")
		result := h.Run("agent", agent, "--name", "work", "--budget", "0.0001", task)
		if result.Code == 0 || len(m.asked(task)) != 1 {
			t.Errorf("%d calls were made, and it ended with %s", len(m.asked(task)), result)
		}
		wantAll(t, "the summary", result.Stderr, "is spent", "and a larger --budget")
		wantAll(t, "the diff", h.OK("diff"), "+half")
		h.Fails(api.ExitAirlock, []string{"agent", agent, "--session", "work", "go on"}, "pass a larger --budget")
		requests, _ := prompt(t, h, m, "", agent, "--session", "work", "--budget", "1")
		wantAll(t, "the follow-up", requests[0], task)
	})
}
