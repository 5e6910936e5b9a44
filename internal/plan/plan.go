// Package plan turns a request, a profile and the operator's allowlists into a
// checked plan, before anything has a side effect.
package plan

import (
	"net/netip"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/netrule"
)

// Caller is who makes a request.
type Caller struct {
	User  string
	Admin bool // sees every user's sessions
	// Operator is the account that runs the server. Only it names host paths and
	// private addresses, and no profile's ceiling binds it.
	Operator bool
}

// UserName returns the form in which a user's name is kept. Case does not tell users apart.
func UserName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Operator is the caller on the server's private socket.
var Operator = Caller{User: "local", Admin: true, Operator: true}

// Plan is everything that a session was asked to be. It is stored as JSON, so
// it holds no secret's value, and its field names are a stored format.
type Plan struct {
	Profile  string `json:"profile"`
	Provider string `json:"provider"`
	Image    string `json:"image"` // normalised; empty for the provider's default

	Tree    string `json:"tree,omitempty"`
	Repo    string `json:"repo,omitempty"` // URL@REF, without the URL's credentials
	Project string `json:"project,omitempty"`
	Workdir string `json:"workdir"`
	Seed    bool   `json:"seed,omitempty"` // Workdir was named, so the image's files in it count

	Env         map[string]string     `json:"env,omitempty"`
	Path        []string              `json:"path,omitempty"`
	Mounts      []string              `json:"mounts,omitempty"`
	Hosts       map[string]netip.Addr `json:"hosts,omitempty"`
	Deny        []netrule.Rule        `json:"deny,omitempty"`
	Credentials []api.Credential      `json:"credentials,omitempty"` // without their values
	Models      []Model               `json:"models,omitempty"`
	Budget      float64               `json:"budget,omitempty"` // US dollars; zero is no limit

	ProfileCredentials []api.Credential `json:"profile_credentials,omitempty"` // those of Credentials that the server holds
	Exceptions         Exceptions       `json:"exceptions,omitzero"`

	Setup Setup `json:"setup"`
	Agent Agent `json:"agent"`

	Limits   api.Limits        `json:"limits"`
	Required []api.ControlName `json:"required,omitempty"` // controls that may not be absent
}

// Setup is the plan's first phase.
type Setup struct {
	Commands []string          `json:"commands,omitempty"`
	Root     bool              `json:"root,omitempty"`
	Inputs   []string          `json:"inputs,omitempty"`
	NoCache  bool              `json:"no_cache,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Path     []string          `json:"path,omitempty"`
	Public   bool              `json:"public,omitempty"` // may reach any public address
	Allow    []netrule.Rule    `json:"allow,omitempty"`
	Timeout  api.Duration      `json:"timeout"`

	SecretNames []string `json:"secret_names,omitempty"`
	SecretPaths []string `json:"secret_paths,omitempty"`
}

// Agent is the plan's second phase.
type Agent struct {
	Root     bool           `json:"root,omitempty"`
	Allow    []netrule.Rule `json:"allow,omitempty"`
	Services []api.Service  `json:"services,omitempty"`

	RootIfOffered bool `json:"root_if_offered,omitempty"` // becomes Root where the image can offer that
}

// Order is a plan together with what is not part of it: what may change
// later, and what may only live in memory.
type Order struct {
	Plan      Plan
	Name      string
	Labels    map[string]string
	Retention api.Retention
	Secrets   Secrets
}
