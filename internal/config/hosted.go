package config

// Hosted configures the providers e2b and daytona.
type Hosted struct {
	Guest   string        `toml:"guest" doc:"An airlock-guest for linux/amd64. Unset, it is the one beside airlock."`
	E2B     HostedE2B     `toml:"e2b"`
	Daytona HostedDaytona `toml:"daytona"`
}

// HostedE2B is the account of the provider e2b.
type HostedE2B struct {
	Key        Source `toml:"key" doc:"The API key, as env:NAME or file:PATH."`
	APIURL     string `toml:"api_url" doc:"Unset, it is E2B_API_URL, or else E2B's own."`
	SandboxURL string `toml:"sandbox_url" doc:"One address for all sandboxes. Unset, it is E2B_SANDBOX_URL, or else each has its own."`
}

// HostedDaytona is the account of the provider daytona.
type HostedDaytona struct {
	Key    Source `toml:"key" doc:"The API key, as env:NAME or file:PATH."`
	APIURL string `toml:"api_url" doc:"An endpoint of the v2 API. Unset, it is DAYTONA_V2_API_URL, or else Daytona's own."`
	Region string `toml:"region" doc:"Where sandboxes run. Unset, it is the project's default."`
}

func defaultHosted() Hosted {
	return Hosted{E2B: HostedE2B{Key: "env:E2B_API_KEY"}, Daytona: HostedDaytona{Key: "env:DAYTONA_API_KEY"}}
}
