//go:build !linux

package docker

import "github.com/airlock-run/airlock/internal/fault"

func dockersSeccomp() ([]byte, error) {
	return nil, fault.New(fault.Unsupported, "only a server on Linux has the seccomp profile that Podman needs").Fix("use Docker, or run the server on Linux")
}
