package api

// ManagedFiles is what coding agents are told in a session, beside what its profile tells them.
// Airlock writes it where each agent reads it, in the home directory.
type ManagedFiles struct {
	Instructions string            `json:"instructions,omitempty" doc:"Markdown. It becomes the user's CLAUDE.md and AGENTS.md, after the profile's."`
	Skills       []Skill           `json:"skills,omitempty"`
	Settings     map[string]string `json:"settings,omitempty" doc:"By agent, in its own format: JSON, or TOML for codex. They are laid over the profile's."`
}

// Skill is a directory with a SKILL.md.
type Skill struct {
	Name  string      `json:"name"`
	Files []SkillFile `json:"files"`
}

// SkillFile is one file of a skill.
type SkillFile struct {
	Path       string `json:"path" doc:"Relative to the skill's directory."`
	Content    []byte `json:"content,omitempty"`
	Executable bool   `json:"executable,omitempty"`
}

// Inventory is what Airlock has made in a session's home directory, and so may replace or delete.
type Inventory struct {
	Files []string `json:"files,omitempty"`
	Dirs  []string `json:"dirs,omitempty"`
}

// AgentRequest asks how to start a coding agent in a session.
type AgentRequest struct {
	Agent       string   `json:"agent" doc:"claude, codex or pi."`
	Prompt      string   `json:"prompt,omitempty" doc:"Without one, an agent that is not interactive reads standard input."`
	Interactive bool     `json:"interactive,omitempty" doc:"The command will be given a terminal."`
	Fresh       bool     `json:"fresh,omitempty" doc:"Begin a new conversation, and do not continue the agent's latest."`
	Model       string   `json:"model,omitempty" doc:"It holds for the agent's later prompts too."`
	Args        []string `json:"args,omitempty" doc:"Further flags for the agent."`

	Files *ManagedFiles `json:"files,omitempty" doc:"Replaces the session's managed files, unless an agent is still at work."`
}
