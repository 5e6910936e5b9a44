package config

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// DefaultProfile is the profile of a request that names none. It always exists.
const DefaultProfile = "default"

// Profile is a kind of session that the operator offers: defaults for every
// caller, and ceilings for all but the operator.
type Profile struct {
	Provider string            `toml:"provider" doc:"Where its sandboxes run."`
	Image    string            `toml:"image" doc:"Its root filesystem."`
	Workdir  string            `toml:"workdir" doc:"A directory of the image to use as the workspace."`
	Root     bool              `toml:"root" doc:"Let agent-phase commands ask for root inside a user namespace."`
	Env      map[string]string `toml:"env" doc:"Variables for both phases."`
	Hosts    map[string]string `toml:"hosts" doc:"Name to address: how the gateway resolves a name."`
	Mounts   []string          `toml:"mounts" doc:"Host paths to show read-only at the same place."`
	Path     []string          `toml:"path" doc:"Directories to put first on PATH."`

	PublicTraffic bool `toml:"public_traffic" doc:"Let anyone reach the ports of its E2B sandboxes, without the traffic token."`

	Limits      api.Limits   `toml:"limits" doc:"The default and the ceiling: 2 cpus, 4g memory, 1024 pids and 10g disk unless set."`
	Setup       Setup        `toml:"setup"`
	Agent       Agent        `toml:"agent"`
	Turns       Turns        `toml:"turns"`
	Tools       Tools        `toml:"tools"`
	Credentials []Credential `toml:"credentials" doc:"Secrets that the gateway adds to requests."`
	Models      []ModelRoute `toml:"models" doc:"Model routes that a session may ask for, one for each protocol."`
	Budget      float64      `toml:"budget" doc:"US dollars that a session's model calls may cost: the default and the ceiling."`
}

// Setup is a profile's setup phase.
type Setup struct {
	Commands   []string          `toml:"commands" doc:"Shell commands. A caller's own replace them, and get none of the profile's secrets."`
	Root       bool              `toml:"root" doc:"Run them as root inside a user namespace."`
	Inputs     []string          `toml:"inputs" doc:"Globs of the only files that they see."`
	Allow      []string          `toml:"allow" doc:"Hosts that setup may reach."`
	Restricted bool              `toml:"restricted" doc:"Keep setup to those hosts even when it has no secrets."`
	Secrets    map[string]Source `toml:"secrets" doc:"Variable to source: env:NAME or file:PATH, read by the server at each use."`
	Timeout    api.Duration      `toml:"timeout" doc:"The default and the ceiling; 10m unless set."`
}

// Agent is a profile's agent phase.
type Agent struct {
	Allow    []string      `toml:"allow" doc:"Hosts that every session may reach."`
	MayAllow []string      `toml:"may_allow" doc:"Further hosts that a caller may ask for."`
	Deny     []string      `toml:"deny" doc:"Rules that win over any allow rule, in both phases."`
	Services []api.Service `toml:"services" doc:"Daemons to start, each with a command and an optional ready check."`

	Instructions []string          `toml:"instructions" doc:"Files that coding agents get as their user's CLAUDE.md or AGENTS.md. These and the next two are absolute paths on the server, read before each prompt."`
	Skills       []string          `toml:"skills" doc:"Directories, each a skill or a directory of skills."`
	Settings     map[string]string `toml:"settings" doc:"Agent to a file of its own settings."`
}

// Credential is a secret of the server's that the gateway adds to requests for one host.
type Credential struct {
	Name string `toml:"name" doc:"The variable that holds the placeholder."`
	Host string `toml:"host" doc:"The only host that gets the value."`
	From Source `toml:"from" doc:"env:NAME or file:PATH."`
}

// Source says where the server finds a secret, so that no settings file holds one.
type Source string

// Check accepts env:NAME and file:PATH. It does not echo other text, which may be the secret itself.
func (s Source) Check() error {
	if kind, where, _ := strings.Cut(string(s), ":"); where == "" || (kind != "env" && kind != "file") {
		return fault.New(fault.Invalid, "a secret's source must be env:NAME or file:PATH").Fix("keep the secret itself out of the settings")
	}
	return nil
}

// Read returns the secret's current value.
func (s Source) Read() (string, error) {
	if err := s.Check(); err != nil {
		return "", err
	}
	kind, where, _ := strings.Cut(string(s), ":")
	value := ""
	if kind == "env" {
		value = os.Getenv(where)
	} else if content, err := os.ReadFile(where); err == nil {
		value = strings.TrimSpace(string(withoutBOM(content)))
	}
	if value == "" {
		return "", fault.New(fault.Unavailable, "the server's secret %s is empty or unreadable", s).Fix("ask the operator to provide it")
	}
	return value, nil
}

// ProfileNames lists the profiles in order.
func (c *Config) ProfileNames() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq([]string{DefaultProfile}, maps.Keys(c.Profiles)))))
}

// Profile returns a profile with its gaps filled from the defaults.
func (c *Config) Profile(name string) (Profile, error) {
	profile, ok := c.Profiles[name]
	if !ok && name != DefaultProfile {
		return Profile{}, fault.New(fault.Invalid, "there is no profile %q", name).Fix("choose one of: %s", strings.Join(c.ProfileNames(), ", "))
	}
	profile.Provider = cmp.Or(profile.Provider, c.DefaultProvider)
	profile.Image = cmp.Or(profile.Image, c.DefaultImage)
	profile.Limits = api.Limits{
		CPUs:   cmp.Or(profile.Limits.CPUs, 2),
		Memory: cmp.Or(profile.Limits.Memory, 4<<30),
		Pids:   cmp.Or(profile.Limits.Pids, 1024),
		Disk:   cmp.Or(profile.Limits.Disk, 10<<30),
	}
	profile.Setup.Timeout = cmp.Or(profile.Setup.Timeout, api.Duration(10*time.Minute))
	profile.Turns, profile.Tools = profile.Turns.withDefaults(), profile.Tools.withDefaults()
	return profile, nil
}
