package config

import "github.com/airlock-run/airlock/api"

// ImageStore bounds the images that the provider native unpacks.
type ImageStore struct {
	MaxSize   api.Size `toml:"max_size" env:"AIRLOCK_IMAGE_STORE_MAX_SIZE" doc:"Past this, a pull removes the longest unused images that no session or cached setup needs."`
	MaxImage  api.Size `toml:"max_image" doc:"An image that unpacks to more is refused."`
	PlainHTTP []string `toml:"plain_http" doc:"Registries, as HOST[:PORT], that may be reached without TLS. Loopback always may."`
}

// Native configures the provider native.
type Native struct {
	Cgroup string `toml:"cgroup" env:"AIRLOCK_NATIVE_CGROUP" doc:"On cgroup v2, the directory of a delegated cgroup that only sandboxes use. Unset, they go below the server's own."`
}

// Docker configures the provider docker.
type Docker struct {
	Host    string `toml:"host" env:"AIRLOCK_DOCKER_HOST" doc:"The engine's address: unix://, tcp:// or ssh://. Unset, it is the one that the docker command uses, or else Podman's socket."`
	Runtime string `toml:"runtime" env:"AIRLOCK_DOCKER_RUNTIME" doc:"The engine's OCI runtime for sandboxes, such as runsc for gVisor. Unset, it is the engine's default."`
	Guest   string `toml:"guest" doc:"An airlock-guest built for the engine's Linux and architecture. Unset, it is the one beside airlock."`
	Volumes bool   `toml:"volumes" doc:"Keep workspaces in the engine's volumes even where bind mounts would work."`
}
