package docker

import (
	"testing"

	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func opener(t testing.TB, options Options) providertest.Open {
	options.Dir, options.Guest = t.TempDir(), testenv.Guest(t)
	return func(t testing.TB, installation string) provider.Provider {
		options.Installation = installation
		p, err := New(options)
		check(t, err)
		return p
	}
}

func TestConformanceWithBindMounts(t *testing.T) {
	t.Parallel()
	providertest.Run(t, opener(t, Options{Host: dockertest.New(t).Host}), providertest.Options{Image: imagetest.Busybox(t)})
}

// An engine with user namespaces gets volumes, and offers root.
func TestConformanceWithVolumes(t *testing.T) {
	t.Parallel()
	providertest.Run(t, opener(t, Options{Host: dockertest.New(t, dockertest.RemapUsers).Host}), providertest.Options{Image: imagetest.Busybox(t)})
}
