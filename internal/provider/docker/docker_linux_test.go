package docker

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func opener(t testing.TB, options Options) providertest.Open {
	options.Dir, options.Guest = t.TempDir(), testenv.Guest(t)
	return func(t testing.TB, installation string) provider.Provider {
		options.Installation = installation
		p, err := New(options)
		testenv.Check(t, err)
		return p
	}
}

func TestConformanceWithBindMounts(t *testing.T) {
	t.Parallel()
	providertest.Run(t, opener(t, Options{Host: dockertest.New(t).Host}), providertest.Options{Image: imagetest.Glibc(t), Programs: []string{"bash", "python3", "git"}})
}

// An engine with user namespaces gets volumes, and offers root.
func TestConformanceWithVolumes(t *testing.T) {
	t.Parallel()
	providertest.Run(t, opener(t, Options{Host: dockertest.New(t, dockertest.RemapUsers).Host}), providertest.Options{Image: imagetest.Busybox(t)})
}

func TestConformanceOnPodman(t *testing.T) {
	t.Parallel()
	providertest.Run(t, opener(t, Options{Host: dockertest.NewPodman(t).Host}), providertest.Options{Image: imagetest.Busybox(t)})
}

// gVisor is another kernel, and fails the parts of the suite that docs/docker.md lists.
func TestGVisor(t *testing.T) {
	t.Parallel()
	settings := filepath.Join(t.TempDir(), "daemon.json")
	testenv.Check(t, os.WriteFile(settings, fmt.Appendf(nil, `{"runtimes":{"runsc":{"path":%q,"runtimeArgs":["--network=none"]}}}`, testenv.Program(t, "runsc")), 0o600))
	open := opener(t, Options{Host: dockertest.New(t, "--config-file", settings).Host, Runtime: "runsc"})
	f := providertest.NewFixture(t, open, providertest.Options{Image: imagetest.Busybox(t)})
	spec := f.Spec(t)
	spec.Root = true
	s := f.Start(t, spec)
	s.Want(t, `dmesg | grep -c 'Starting gVisor'; id -u; echo work >kept`, "1\n1000")
	s.Output(t, providertest.AsRoot(`touch /etc/added`))
	testenv.Check(t, s.Close())
	f.Attach(t, spec).Want(t, `cat kept`, "work")
}
