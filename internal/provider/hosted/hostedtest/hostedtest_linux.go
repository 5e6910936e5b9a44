// Package hostedtest holds the tests that every hosted service must pass.
package hostedtest

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/hosted"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// Lease outlasts any test, and bounds what a live one that crashes can cost.
const Lease = 10 * time.Minute

// OnNative describes machines that are the native provider's sandboxes over the host image, with their root.
var OnNative = providertest.Options{
	Programs: []string{"bash", "python3", "git"},
	Bounding: 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_KILL,
}

// NeedNative requires what such machines need.
func NeedNative(t testing.TB) {
	t.Helper()
	testenv.Root(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("hosted services run amd64 only")
	}
}

// Open returns the provider over a service.
func Open(t testing.TB, service hosted.Service, lease time.Duration) providertest.Open {
	dir := t.TempDir()
	return func(t testing.TB, installation string) provider.Provider {
		p, err := hosted.New(service, hosted.Options{Installation: installation, Dir: dir, Guest: testenv.Guest(t), Lease: lease})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
}
