package api

import (
	"slices"
	"strings"
)

// ModelProtocol is the API that a model's provider speaks.
type ModelProtocol string

// The protocols.
const (
	Anthropic ModelProtocol = "anthropic"
	OpenAI    ModelProtocol = "openai" // chat completions and responses
)

// ModelRoute lets the agent phase call a model without holding its key. Commands find
// it by ANTHROPIC_BASE_URL or OPENAI_BASE_URL.
type ModelRoute struct {
	Protocol ModelProtocol `json:"protocol" enum:"anthropic,openai"`
	Upstream string        `json:"upstream,omitempty" doc:"The base URL, as the protocol's SDK takes it. By default the vendor's. Operator only."`
	Key      string        `json:"key,omitempty" doc:"Never stored. Without it, the profile's route for this protocol is used."`
	Bearer   bool          `json:"bearer,omitempty" doc:"Send an Anthropic key as a bearer token."`
	Models   []string      `json:"models,omitempty" doc:"The models that may be called; a trailing * matches any ending. By default all."`
	Tools    []string      `json:"tools,omitempty" doc:"Tools that the provider may run, such as web_search, web_fetch, mcp or url. By default none."`
	Verify   bool          `json:"verify,omitempty" doc:"Try the key before setup, and fail if the provider does not know it."`
}

// KeyName returns the variable in which the protocol's SDKs look for the route's key.
func (r ModelRoute) KeyName() string {
	switch {
	case r.Protocol == OpenAI:
		return "OPENAI_API_KEY"
	case r.Bearer:
		return "ANTHROPIC_AUTH_TOKEN"
	}
	return "ANTHROPIC_API_KEY"
}

// ModelUsage is what one or more calls of a model consumed.
type ModelUsage struct {
	Model            string  `json:"model"`
	Calls            int64   `json:"calls"`
	InputTokens      int64   `json:"input_tokens" doc:"Without those read from or written to a cache."`
	OutputTokens     int64   `json:"output_tokens"`
	CacheReadTokens  int64   `json:"cache_read_tokens"`
	CacheWriteTokens int64   `json:"cache_write_tokens"`
	Dollars          float64 `json:"dollars"`
}

// ModelPrice is in US dollars for a million tokens.
type ModelPrice struct {
	Input      float64 `json:"input" toml:"input" doc:"Dollars for a million input tokens."`
	Output     float64 `json:"output" toml:"output" doc:"Dollars for a million output tokens."`
	CacheRead  float64 `json:"cache_read,omitempty" toml:"cache_read" doc:"The same for cached input; the input price unless set."`
	CacheWrite float64 `json:"cache_write,omitempty" toml:"cache_write" doc:"The same for input written to the cache; 1.25 times the input price unless set."`
}

// AllowsModel reports whether the route may call a model, or every model that a pattern matches.
func (r ModelRoute) AllowsModel(name string) bool {
	return len(r.Models) == 0 || slices.ContainsFunc(r.Models, func(allowed string) bool {
		start, open := strings.CutSuffix(allowed, "*")
		return name == allowed || open && strings.HasPrefix(name, start)
	})
}

// Vendor returns the base URL of the protocol's maker, or "" if there is no such protocol.
func (p ModelProtocol) Vendor() string {
	return map[ModelProtocol]string{Anthropic: "https://api.anthropic.com", OpenAI: "https://api.openai.com/v1"}[p]
}

// Add counts other in u.
func (u *ModelUsage) Add(other ModelUsage) {
	u.Calls += other.Calls
	u.InputTokens += other.InputTokens
	u.OutputTokens += other.OutputTokens
	u.CacheReadTokens += other.CacheReadTokens
	u.CacheWriteTokens += other.CacheWriteTokens
	u.Dollars += other.Dollars
}

// Dollars returns what some usage cost in all.
func Dollars(usage []ModelUsage) (total float64) {
	for _, row := range usage {
		total += row.Dollars
	}
	return total
}
