// Package harness runs other makers' coding agents in a session. It knows where each reads its
// instructions, skills and settings, and how to start it unattended behind a model route.
package harness

import (
	"slices"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway/model"
)

// Agent is one coding agent. Its paths are relative to the home directory.
type Agent struct {
	Name      string              // also its command
	Package   string              // on npm
	Protocols []api.ModelProtocol // in order of preference
	Chatter   []string            // hosts that it calls on a terminal whatever its settings, and does without

	instructions string
	skills       string
	settings     string // the extension says which format
	// required are settings that win over the user's. An agent that writes to
	// its own settings file gets them as flags, so that the file can stay its own.
	required object
	files    map[string]string
	// transcripts matches a file for each conversation, whose name ends in the conversation's UUID.
	transcripts string
	env         map[string]string
	// state, if set, returns the answers to the agent's first-run questions, and the JSON file that remembers them.
	state func(launch) (file string, answers object)
	args  func(launch) []string
}

// launch is one start of an agent.
type launch struct {
	api.AgentRequest
	route        api.ModelRoute
	workdir      string
	conversation string // to continue, if any
}

const (
	claudeSettings = ".airlock/claude-settings.json"
	piRoutes       = ".airlock/pi-routes.js"
	sharedSkills   = ".agents/skills"
)

var agents = []Agent{
	{
		Name: "claude", Package: "@anthropic-ai/claude-code", Protocols: []api.ModelProtocol{api.Anthropic},
		instructions: ".claude/CLAUDE.md", skills: ".claude/skills", settings: claudeSettings,
		transcripts: ".claude/projects/*/*.jsonl",
		required:    object{"skipDangerousModePermissionPrompt": true, "skipWebFetchPreflight": true},
		env: map[string]string{
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
			"DISABLE_INSTALLATION_CHECKS": "1", "IS_SANDBOX": "1",
		},
		state: func(l launch) (string, object) {
			return ".claude.json", object{
				"hasCompletedOnboarding": true,
				"customApiKeyResponses":  object{"approved": []string{model.Placeholder[len(model.Placeholder)-20:]}},
				"projects":               object{l.workdir: object{"hasTrustDialogAccepted": true}},
			}
		},
		args: func(l launch) []string {
			return slices.Concat(
				[]string{"--settings", inHome(claudeSettings), "--dangerously-skip-permissions"},
				when(!l.grants("web_search"), "--disallowedTools=WebSearch"),
				when(!l.Interactive, "--print"),
				option("--model", l.Model), option("--resume", l.conversation), l.Args, option("--", l.Prompt))
		},
	},
	{
		Name: "codex", Package: "@openai/codex", Protocols: []api.ModelProtocol{api.OpenAI},
		Chatter:      []string{"raw.githubusercontent.com"},
		instructions: ".codex/AGENTS.md", skills: sharedSkills, settings: ".codex/config.toml",
		transcripts: ".codex/sessions/*/*/*/*.jsonl",
		args: func(l launch) []string {
			return slices.Concat(
				when(!l.Interactive, "exec", "--skip-git-repo-check"),
				[]string{
					"--dangerously-bypass-approvals-and-sandbox",
					"-c", `model_provider="airlock"`,
					"-c", `model_providers.airlock={name="Airlock",wire_api="responses",env_key="OPENAI_API_KEY",base_url="` + model.BaseURL(api.OpenAI) + `"}`,
					"-c", `projects={` + strconv.Quote(l.workdir) + `={trust_level="trusted"}}`,
					"-c", "check_for_update_on_startup=false", "-c", "analytics.enabled=false", "-c", "features.plugins=false",
				},
				when(!l.grants("web_search"), "-c", `web_search="disabled"`),
				option("--model", l.Model), l.Args, option("resume", l.conversation), option("--", l.Prompt))
		},
	},
	{
		Name: "pi", Package: "@earendil-works/pi-coding-agent", Protocols: []api.ModelProtocol{api.Anthropic, api.OpenAI},
		instructions: ".pi/agent/AGENTS.md", skills: sharedSkills, settings: ".pi/agent/settings.json",
		transcripts: ".pi/agent/sessions/*/*.jsonl",
		files: map[string]string{piRoutes: `export default function (pi) {
  for (const provider of ["anthropic", "openai"]) {
    const baseUrl = process.env[provider.toUpperCase() + "_BASE_URL"];
    if (baseUrl) pi.registerProvider(provider, { baseUrl });
  }
}
`},
		env: map[string]string{"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
		args: func(l launch) []string {
			if strings.HasPrefix(l.Prompt, "@") { // which would name a file, even after --
				l.Prompt = " " + l.Prompt
			}
			return slices.Concat(
				[]string{"--extension", inHome(piRoutes), "--approve"},
				when(!l.Interactive, "--print"),
				when(l.Model != "", "--provider", string(l.route.Protocol), "--model", l.Model),
				option("--session", l.conversation), l.Args, option("--", l.Prompt))
		},
	},
}

// Names lists the agents.
func Names() (names []string) {
	for _, agent := range agents {
		names = append(names, agent.Name)
	}
	return names
}

// Find returns the agent of a name.
func Find(name string) (Agent, error) {
	for _, agent := range agents {
		if strings.EqualFold(agent.Name, name) {
			return agent, nil
		}
	}
	return Agent{}, fault.New(fault.Invalid, "%.40q is not an agent that Airlock knows", name).Fix("choose one of: %s", strings.Join(Names(), ", "))
}

// InstallFlag returns the flag that has setup install the agent.
func (a Agent) InstallFlag() string {
	return "--setup 'npm install -g --prefix ~/.local " + a.Package + "'"
}

func (l launch) grants(tool string) bool { return slices.Contains(l.route.Tools, tool) }

func when(condition bool, args ...string) []string {
	if !condition {
		return nil
	}
	return args
}

func option(flag, value string) []string { return when(value != "", flag, value) }

func inHome(name string) string { return api.HomeDir + "/" + name }
