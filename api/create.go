package api

// CreateRequest asks for a session. Whatever it leaves out comes from the profile.
type CreateRequest struct {
	Name     string            `json:"name,omitempty" doc:"Unique among the caller's sessions."`
	Labels   map[string]string `json:"labels,omitempty" doc:"Free-form metadata, for filtering."`
	Profile  string            `json:"profile,omitempty"`
	Provider string            `json:"provider,omitempty"`
	Image    string            `json:"image,omitempty"`

	Tree    string `json:"tree,omitempty" doc:"An uploaded tree to fill the workspace with."`
	Repo    string `json:"repo,omitempty" doc:"URL@REF of a git repository to clone into the workspace."`
	Project string `json:"project,omitempty" doc:"Names the directory that the tree came from. The server never opens it."`
	Workdir string `json:"workdir,omitempty" doc:"A directory of the image to use as the workspace."`

	Env         map[string]string `json:"env,omitempty" doc:"Variables for both phases. They are not masked."`
	Hosts       map[string]string `json:"hosts,omitempty" doc:"Name to address: how the gateway resolves a name. It allows nothing."`
	Credentials []Credential      `json:"credentials,omitempty"`
	Mounts      []string          `json:"mounts,omitempty" doc:"Host paths to show read-only at the same place. Operator only."`
	Path        []string          `json:"path,omitempty" doc:"Directories to put first on PATH."`

	Models []ModelRoute `json:"models,omitempty" doc:"Models that the agent phase may call, one route for each protocol."`
	Budget float64      `json:"budget,omitempty" doc:"US dollars that model calls may cost in all."`

	Setup     Setup     `json:"setup,omitzero"`
	Agent     Agent     `json:"agent,omitzero"`
	Limits    Limits    `json:"limits,omitzero"`
	Retention Retention `json:"retention,omitzero"`
}

// Setup is the phase that has the network and the secrets.
type Setup struct {
	Commands    []string          `json:"commands,omitempty" doc:"Shell commands, run in order in one shell. What they export reaches the agent phase."`
	Root        bool              `json:"root,omitempty" doc:"Run as root inside a user namespace."`
	Inputs      []string          `json:"inputs,omitempty" doc:"Globs. Setup sees only these files, and only they are in the cache key."`
	NoCache     bool              `json:"no_cache,omitempty"`
	Allow       []string          `json:"allow,omitempty" doc:"Hosts that setup may reach. Without secrets, it also reaches any public address."`
	Secrets     map[string]string `json:"secrets,omitempty" doc:"Variables that only setup sees. They are masked and never stored."`
	SecretFiles []SecretFile      `json:"secret_files,omitempty"`
	Timeout     Duration          `json:"timeout,omitempty"`
}

// SecretFile is a file that exists, in memory, only while setup runs.
type SecretFile struct {
	Path    string `json:"path" doc:"Absolute, under ~/, or relative to the workspace."`
	Content []byte `json:"content"`
}

// Credential is a secret that the gateway adds to requests for one host.
// The sandbox sees only a placeholder, in the variable Name.
type Credential struct {
	Name  string `json:"name"`
	Host  string `json:"host"`
	Value string `json:"value,omitempty"`
}

// Agent is the phase that has neither the open network nor the secrets.
type Agent struct {
	Allow    []string  `json:"allow,omitempty" doc:"Hosts that the agent phase may reach."`
	Deny     []string  `json:"deny,omitempty" doc:"Rules that win over any allow rule, in both phases."`
	Services []Service `json:"services,omitempty"`
}

// Service is a daemon that is started for the agent phase, and again after each wake.
type Service struct {
	Command string `json:"command" toml:"command" doc:"A shell command."`
	Ready   string `json:"ready,omitempty" toml:"ready" doc:"A shell command that succeeds once the service is ready. By default it is ready when it listens on a socket."`
}

// Limits bound one sandbox. Zero means the profile's value.
type Limits struct {
	CPUs   float64 `json:"cpus,omitempty" toml:"cpus" doc:"Processors' worth of time; fractions are fine."`
	Memory Size    `json:"memory,omitempty" toml:"memory" doc:"With no swap beyond it."`
	Pids   int     `json:"pids,omitempty" toml:"pids" doc:"Processes and threads."`
	Disk   Size    `json:"disk,omitempty" toml:"disk" doc:"The workspace, the home directory and temporary files together."`
}

// Retention says how long a session's files are kept.
type Retention struct {
	// Transient suits a client that may die: nothing is left behind but work worth keeping.
	Transient bool     `json:"transient,omitempty" doc:"End the session once no client has used it for a few seconds."`
	Discard   bool     `json:"discard,omitempty" doc:"Remove the session when it ends, even if it holds changes."`
	TTL       Duration `json:"ttl,omitempty" doc:"How long the files are kept after their last use."`
	Pinned    bool     `json:"pinned,omitempty" doc:"Keep the files until the session is removed."`
}
