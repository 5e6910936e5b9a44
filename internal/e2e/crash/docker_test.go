//go:build linux

package crash_test

import (
	"path/filepath"
	"testing"

	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
)

func TestDocker(t *testing.T) {
	engine := dockertest.New(t)
	h := e2e.New(t)
	h.Env = append(h.Env, "DOCKER_HOST="+engine.Host)
	crash(t, target{home: h, request: api.CreateRequest{Provider: "docker", Image: imagetest.Busybox(t)}, kills: 100, held: func() []string {
		held, _ := filepath.Glob(filepath.Join(h.Dir, "docker", "volumes", "*"))
		containers, err := engine.Client.ContainerList(t.Context(), client.ContainerListOptions{All: true})
		if err != nil {
			t.Fatal(err)
		}
		for _, container := range containers.Items {
			held = append(held, container.Names...)
		}
		volumes, err := engine.Client.VolumeList(t.Context(), client.VolumeListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		for _, volume := range volumes.Items {
			if volume.Labels["airlock.kind"] != "guest" {
				held = append(held, volume.Name)
			}
		}
		return held
	}})
}
