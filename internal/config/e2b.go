package config

import "github.com/airlock-run/airlock/api"

// E2B is how serve answers the E2B SDKs.
type E2B struct {
	Domain     string       `toml:"domain" env:"AIRLOCK_E2B_DOMAIN" doc:"Sandboxes' ports are PORT-ID.DOMAIN; it may end in :PORT. Unset, it is the host that the SDK calls."`
	Root       bool         `toml:"root" env:"AIRLOCK_E2B_ROOT" doc:"Give the templates base and code-interpreter-v1 root and sudo inside a user namespace, where the provider can. A profile of either name decides for itself."`
	MaxTimeout api.Duration `toml:"max_timeout" doc:"The longest timeout that a sandbox may be given."`
}
