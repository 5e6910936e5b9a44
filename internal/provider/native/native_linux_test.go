package native_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// machine is the state of one Airlock home.
type machine struct {
	home   string
	images *image.Store
}

func newMachine(t testing.TB) machine {
	t.Helper()
	// Closed to other users, and longer than a socket's path may be.
	m := machine{home: filepath.Join(t.TempDir(), strings.Repeat("long, path:", 12))}
	check(t, os.Mkdir(m.home, 0o700))
	var err error
	m.images, err = image.Open(image.Options{Dir: filepath.Join(m.home, "images"), IDs: native.ImageIDs()})
	check(t, err)
	t.Cleanup(m.images.Close)
	return m
}

func (m machine) dir() string { return filepath.Join(m.home, "native") }

func (m machine) open(t testing.TB, installation string) provider.Provider {
	t.Helper()
	p, err := native.New(native.Options{Dir: m.dir(), Installation: installation, Guest: testenv.Guest(t), Images: m.images, Private: []string{m.home}})
	check(t, err)
	return p
}

func (m machine) fixture(t testing.TB, ref string) *providertest.Fixture {
	t.Helper()
	return providertest.NewFixture(t, m.open, providertest.Options{Image: ref})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConformanceOnHost(t *testing.T) {
	t.Parallel()
	var options providertest.Options
	for _, program := range []string{"bash", "python3", "git"} {
		if _, err := exec.LookPath("/usr/bin/" + program); err == nil {
			options.Programs = append(options.Programs, program)
		}
	}
	providertest.Run(t, newMachine(t).open, options)
}

func TestConformanceOnBusybox(t *testing.T) {
	t.Parallel()
	providertest.Run(t, newMachine(t).open, providertest.Options{Image: imagetest.Busybox(t)})
}

func TestAsOrdinaryUser(t *testing.T) {
	t.Parallel()
	testenv.RerunAsUser(t, []string{testenv.Guest(t)}, "TestConformanceOnHost", "TestConformanceOnBusybox")
}
