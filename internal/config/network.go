package config

import "github.com/airlock-run/airlock/api"

// Network is how the gateway reaches the outside.
type Network struct {
	Proxy   string   `toml:"proxy" env:"AIRLOCK_PROXY" doc:"The http or https URL of a proxy for traffic to public addresses. Unset, it is the server's HTTPS_PROXY."`
	Direct  []string `toml:"direct" doc:"Hosts that are reached without the proxy. Unset, they are the server's NO_PROXY."`
	CAFile  string   `toml:"ca_file" env:"AIRLOCK_CA_FILE" doc:"PEM certificates that the gateway and every sandbox trust beside the usual ones."`
	Private []string `toml:"private" doc:"Private ranges that count as public for every session, such as a package mirror's."`
}

// ModelRoute is a model that sessions may ask to call with the server's key.
type ModelRoute struct {
	Protocol api.ModelProtocol `toml:"protocol" doc:"anthropic or openai."`
	Upstream string            `toml:"upstream" doc:"The base URL, as the protocol's SDK takes it. Unset, it is the vendor's."`
	From     Source            `toml:"from" doc:"The key: env:NAME or file:PATH."`
	Bearer   bool              `toml:"bearer" doc:"Send an Anthropic key as a bearer token."`
	Models   []string          `toml:"models" doc:"The models that may be called; a trailing * matches any ending. Unset, all may."`
	Tools    []string          `toml:"tools" doc:"Tools that the provider may run, such as web_search."`
}
