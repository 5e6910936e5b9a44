package docker

import (
	"encoding/json"

	"github.com/moby/profiles/seccomp"
)

// dockersSeccomp returns Docker's default profile. Podman's own lets a workload make user namespaces.
func dockersSeccomp() ([]byte, error) { return json.Marshal(seccomp.DefaultProfile()) }
