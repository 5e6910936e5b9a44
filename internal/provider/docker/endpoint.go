package docker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/connhelper"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/internal/fault"
)

// endpoint is where an engine listens.
type endpoint struct {
	host string
	tls  client.Opt
}

// dial returns a client of the engine at host or, if that is empty, of the one that the docker command would use.
func dial(host string) (*client.Client, string, error) {
	found, err := findEndpoint(host)
	if err != nil {
		return nil, "", err
	}
	options := []client.Opt{found.tls, client.WithHost(found.host)}
	ssh, err := connhelper.GetConnectionHelper(found.host)
	if ssh != nil {
		options = []client.Opt{client.WithHTTPClient(&http.Client{Transport: &http.Transport{}}), client.WithHost(ssh.Host), client.WithDialContext(ssh.Dialer)}
	}
	var engine *client.Client
	if err == nil {
		engine, err = client.New(options...)
	}
	if err != nil {
		return nil, "", fault.New(fault.Invalid, "cannot use the Docker engine at %q: %w", found.host, err).
			Fix("set docker.host to unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST")
	}
	return engine, found.host, nil
}

func findEndpoint(host string) (endpoint, error) {
	found := endpoint{host: cmp.Or(host, os.Getenv(client.EnvOverrideHost)), tls: client.WithTLSClientConfigFromEnv()}
	if found.host != "" {
		return found, nil
	}
	dir := cmp.Or(os.Getenv(config.EnvOverrideConfigDir), config.Dir())
	settings, err := config.Load(dir)
	if err != nil {
		return endpoint{}, fault.New(fault.Invalid, "read Docker's settings: %w", err).Fix("repair that file, or set docker.host")
	}
	if name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), settings.CurrentContext); name != "" && name != "default" {
		return readContext(dir, name)
	}
	found.host = client.DefaultDockerHost
	sockets := []string{"/var/run/docker.sock"}
	if own := os.Getenv("XDG_RUNTIME_DIR"); own != "" {
		sockets = append(sockets, filepath.Join(own, "docker.sock"), filepath.Join(own, "podman", "podman.sock"))
	}
	for _, socket := range append(sockets, "/run/podman/podman.sock") {
		if exists(socket) {
			found.host = "unix://" + socket
			break
		}
	}
	return found, nil
}

// readContext reads what docker context create stored.
func readContext(dir, name string) (endpoint, error) {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	var meta struct {
		Endpoints struct{ Docker struct{ Host string } }
	}
	data, err := os.ReadFile(filepath.Join(dir, "contexts", "meta", id, "meta.json"))
	if err == nil {
		err = json.Unmarshal(data, &meta)
	}
	if err != nil {
		return endpoint{}, fault.New(fault.Invalid, "read the Docker context %q: %w", name, err).Fix("choose another with 'docker context use', or set docker.host")
	}
	stored := func(file string) string {
		if path := filepath.Join(dir, "contexts", "tls", id, "docker", file); exists(path) {
			return path
		}
		return ""
	}
	found := endpoint{host: meta.Endpoints.Docker.Host, tls: client.WithTLSClientConfigFromEnv()}
	if ca, cert := stored("ca.pem"), stored("cert.pem"); ca != "" || cert != "" {
		found.tls = client.WithTLSClientConfig(ca, cert, stored("key.pem"))
	}
	return found, nil
}

// exists is true in doubt, so that the use of path reports the real error.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
