// Package config finds an installation's directories and reads the server's settings.
package config

import (
	"time"

	"github.com/airlock-run/airlock/api"
)

// Config is the server's settings. The doc tags are the settings reference.
type Config struct {
	// Shared is set under `airlock serve`, where callers are not the operator.
	Shared bool `toml:"-"`

	Listen  string `toml:"listen" env:"AIRLOCK_LISTEN" doc:"The address that serve listens on."`
	TLSCert string `toml:"tls_cert" env:"AIRLOCK_TLS_CERT" doc:"A PEM certificate chain. With it, serve speaks only TLS."`
	TLSKey  string `toml:"tls_key" env:"AIRLOCK_TLS_KEY" doc:"The certificate's PEM key."`

	// A nil allowlist allows everything.
	Providers []string `toml:"providers" env:"AIRLOCK_PROVIDERS" doc:"The providers that sessions may use. Unset, serve allows native and the per-user server allows all."`
	Images    []string `toml:"images" env:"AIRLOCK_IMAGES" doc:"The images that sessions may use: references, digests and repository patterns. Unset, serve allows host and the per-user server allows all."`

	DefaultProvider string   `toml:"default_provider" env:"AIRLOCK_DEFAULT_PROVIDER" doc:"The provider of profiles that name none."`
	DefaultImage    string   `toml:"default_image" env:"AIRLOCK_DEFAULT_IMAGE" doc:"The image of profiles that name none. Unset, it is the provider's own default."`
	Waive           []string `toml:"waive" env:"AIRLOCK_WAIVE" doc:"Controls that serve may go without: cpu, memory, pids, disk."`

	Linger api.Duration `toml:"linger" doc:"How long the per-user server stays with no client and no running sandbox."`

	Requests   Requests                  `toml:"requests"`
	Pool       Pool                      `toml:"pool"`
	Retention  Retention                 `toml:"retention"`
	ImageStore ImageStore                `toml:"image_store"`
	Native     Native                    `toml:"native"`
	Docker     Docker                    `toml:"docker"`
	Kubernetes Kubernetes                `toml:"kubernetes"`
	Hosted     Hosted                    `toml:"hosted"`
	Network    Network                   `toml:"network"`
	Prices     map[string]api.ModelPrice `toml:"prices" doc:"What a model costs, by its name, in place of the built-in price."`
	E2B        E2B                       `toml:"e2b"`
	Quota      Quota                     `toml:"quota"`
	Profiles   map[string]Profile        `toml:"profiles"`
}

// Requests bounds the API's calls. Rate and Open count for each user, and not on the private socket.
type Requests struct {
	Rate    int      `toml:"rate" env:"AIRLOCK_REQUEST_RATE" doc:"Calls that one user may make in a second."`
	Open    int      `toml:"open" env:"AIRLOCK_REQUESTS_OPEN" doc:"Calls and streams that one user may have open at once."`
	MaxBody api.Size `toml:"max_body" doc:"The size of a JSON body. Files and input are streamed, and do not count."`
}

// Pool bounds the sandboxes that have processes.
type Pool struct {
	MaxRunning int          `toml:"max_running" env:"AIRLOCK_MAX_RUNNING" doc:"Sandboxes that may run at once. Past it, the oldest idle one is parked, or the request queues."`
	Idle       api.Duration `toml:"idle" env:"AIRLOCK_IDLE" doc:"A sandbox with no command and no client is parked after this long."`
	Grace      api.Duration `toml:"grace" doc:"A sandbox stops itself after this long without a server."`
	Settle     api.Duration `toml:"settle" doc:"How long a park, or the removal of a running session, may look for the workspace's changes, and wait for a diff or checkpoint before interrupting it."`
	Spare      bool         `toml:"spare" doc:"Keep a native sandbox half started for two seconds after each start, for the next."`
}

// Retention bounds what is kept on disk.
type Retention struct {
	TTL     api.Duration `toml:"ttl" doc:"How long a session's files are kept after their last use. Callers may ask for less."`
	DiskCap api.Size     `toml:"disk_cap" doc:"Past this, parked sessions with no unapplied changes are removed, oldest first."`
	Sweep   api.Duration `toml:"sweep" doc:"How often records and providers are reconciled."`

	UnusedContent api.Duration `toml:"unused_content" doc:"How long stored files that nothing needs are kept. It covers the time from an upload to its session, and is at least 30s."`

	CacheTTL  api.Duration `toml:"cache_ttl" doc:"How long after it ran a setup's result is reused."`
	CacheSize api.Size     `toml:"cache_size" doc:"Past this, the cached setups that were used longest ago are dropped. 0 turns the cache off."`
}

// Default returns the settings of an installation that has no settings file.
func Default(shared bool) Config {
	config := Config{
		Shared:          shared,
		Listen:          "127.0.0.1:7420",
		DefaultProvider: "native",
		Quota:           defaultQuota(),
		Linger:          api.Duration(10 * time.Minute),
		ImageStore:      ImageStore{MaxSize: 100 << 30, MaxImage: 64 << 30},
		Kubernetes:      defaultKubernetes(),
		Hosted:          defaultHosted(),
		Requests:        Requests{Rate: 2000, Open: 2000, MaxBody: 16 << 20},
		E2B:             E2B{Root: true, MaxTimeout: api.Duration(24 * time.Hour)},
		Pool:            Pool{Spare: true, MaxRunning: 1000, Idle: api.Duration(15 * time.Minute), Grace: api.Duration(15 * time.Minute), Settle: api.Duration(30 * time.Second)},
		Retention:       Retention{TTL: api.Duration(7 * 24 * time.Hour), DiskCap: 50 << 30, CacheTTL: api.Duration(7 * 24 * time.Hour), CacheSize: 20 << 30, Sweep: api.Duration(5 * time.Minute), UnusedContent: api.Duration(5 * time.Minute)},
	}
	if shared {
		config.Providers, config.Images = []string{"native"}, []string{"host"}
	}
	return config
}
