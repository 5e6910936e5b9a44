package config

import (
	"cmp"
	"time"

	"github.com/airlock-run/airlock/api"
)

// Turns is how a profile answers prompts. No caller can change any of it.
type Turns struct {
	Model        string `toml:"model" doc:"The model's name. Without one, the profile takes no prompts."`
	Upstream     string `toml:"upstream" doc:"The base URL of an OpenAI-compatible endpoint; OpenAI's unless set."`
	Key          Source `toml:"key" doc:"env:NAME or file:PATH, if the endpoint wants a key."`
	Instructions string `toml:"instructions" doc:"Added to the system prompt."`

	Approve     []string     `toml:"approve" doc:"Tools whose calls wait for the user's approval."`
	Rounds      int          `toml:"rounds" doc:"Replies of the model in one turn; 40 unless set."`
	Timeout     api.Duration `toml:"timeout" doc:"The length of one turn; 15m unless set."`
	Tokens      int64        `toml:"tokens" doc:"Tokens in one turn, in and out; 1000000 unless set."`
	ReplyTokens int64        `toml:"reply_tokens" doc:"Tokens in one reply; 16384 unless set."`

	Runs       int          `toml:"runs" doc:"Runs of code in a turn without a session; 5 unless set."`
	RunTimeout api.Duration `toml:"run_timeout" doc:"The length of each; 30s unless set."`
	Lifetime   api.Duration `toml:"lifetime" doc:"How long such a turn's sandbox lasts; 3m unless set."`
}

// Tools is what a profile offers to models, in turns and over MCP.
type Tools struct {
	Offer    []string `toml:"offer" doc:"The tools to offer. Unset, all that are configured."`
	Search   string   `toml:"search" doc:"The URL of a SearXNG-style JSON search. It turns on web_search."`
	Fetch    bool     `toml:"fetch" doc:"Turn on fetch_url."`
	Searches int      `toml:"searches" doc:"Searches in one turn or MCP connection; 3 unless set."`
	Fetches  int      `toml:"fetches" doc:"Fetches in one turn or MCP connection; 3 unless set."`
}

func (t Turns) withDefaults() Turns {
	t.Rounds = cmp.Or(t.Rounds, 40)
	t.Timeout = cmp.Or(t.Timeout, api.Duration(15*time.Minute))
	t.Tokens = cmp.Or(t.Tokens, 1_000_000)
	t.ReplyTokens = cmp.Or(t.ReplyTokens, 16384)
	t.Runs = cmp.Or(t.Runs, 5)
	t.RunTimeout = cmp.Or(t.RunTimeout, api.Duration(30*time.Second))
	t.Lifetime = cmp.Or(t.Lifetime, api.Duration(3*time.Minute))
	return t
}

func (t Tools) withDefaults() Tools {
	t.Searches, t.Fetches = cmp.Or(t.Searches, 3), cmp.Or(t.Fetches, 3)
	return t
}
