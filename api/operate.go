package api

// Catalog is what callers may choose from.
type Catalog struct {
	Providers []string  `json:"providers"`
	Images    []string  `json:"images,omitempty" doc:"Patterns of the allowed images. Absent if any is allowed."`
	Profiles  []Profile `json:"profiles"`
}

// Profile is a kind of session that the operator offers.
type Profile struct {
	Name     string          `json:"name"`
	Provider string          `json:"provider"`
	Image    string          `json:"image,omitempty" doc:"Absent for the provider's default."`
	Limits   Limits          `json:"limits" doc:"The default and the ceiling."`
	Allow    []string        `json:"allow,omitempty" doc:"What the agent phase always reaches."`
	MayAllow []string        `json:"may_allow,omitempty" doc:"What a caller may add."`
	Models   []ModelProtocol `json:"models,omitempty" doc:"The protocols for which it has a model route, with a key."`
}

// ProviderCheck is the result of starting a real sandbox on a provider.
type ProviderCheck struct {
	Provider    string    `json:"provider"`
	Image       string    `json:"image,omitempty"`
	StartMillis float64   `json:"start_ms,omitempty"`
	Controls    []Control `json:"controls,omitempty"`
	Error       *Error    `json:"error,omitempty"`
}

// SweepAction is one thing that a sweep did or, in a dry run, would do.
type SweepAction struct {
	Action string `json:"action"`
	Kind   string `json:"kind" doc:"What it acts on, such as a session, a sandbox, a volume or a layer."`
	Name   string `json:"name"`
	Reason string `json:"reason,omitempty"`
	Error  string `json:"error,omitempty" doc:"Why it failed. The next sweep tries again."`
}
