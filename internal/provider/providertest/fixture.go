package providertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/testenv"
)

const (
	token = "providertest"
	// patience ends a command that hangs, on even the slowest machine.
	patience = 2 * time.Minute
)

// Fixture is a provider with an installation of its own. A back end's own tests may use it too.
type Fixture struct {
	provider.Provider
	Installation string
	Offers       provider.Capabilities
	Image        provider.Image

	open    Open
	options Options
	names   atomic.Int64
}

// NewFixture opens a provider. When the test ends it removes all that the provider lists.
func NewFixture(t testing.TB, open Open, options Options) *Fixture {
	t.Helper()
	f := &Fixture{Installation: strings.ToLower(rand.Text()[:8]), open: open, options: options}
	f.Provider = open(t, f.Installation)
	t.Cleanup(func() {
		f.removeAll(t)
		if err := f.Close(); err != nil {
			t.Errorf("close the provider: %v", err)
		}
	})
	var err error
	f.Offers, err = f.Capabilities(t.Context())
	testenv.Check(t, err)
	f.Image, err = f.ResolveImage(t.Context(), cmp.Or(options.Image, f.Offers.DefaultImage), nil)
	testenv.Check(t, err)
	return f
}

// Reopen replaces the provider with a new one, as a restart of the server does.
func (f *Fixture) Reopen(t testing.TB) {
	t.Helper()
	testenv.Check(t, f.Close())
	f.Provider = f.open(t, f.Installation)
}

func (f *Fixture) removeAll(t testing.TB) {
	ctx := context.Background()
	resources, err := f.List(ctx)
	if err != nil {
		t.Errorf("list what is left: %v", err)
	}
	for _, kind := range []provider.Kind{provider.KindSandbox, provider.KindLayer, provider.KindVolume} {
		for _, resource := range resources {
			if resource.Kind != kind {
				continue
			}
			remove := f.Remove
			switch kind {
			case provider.KindVolume:
				remove = f.RemoveVolume
			case provider.KindLayer:
				remove = f.Provider.(provider.Committer).RemoveLayer
			}
			if err := remove(ctx, resource.Name); err != nil {
				t.Errorf("remove %s %s: %v", kind, resource.Name, err)
			}
		}
	}
}

// Name returns a new name for a resource.
func (f *Fixture) Name() string {
	return fmt.Sprintf("%st%d", provider.NamePrefix(f.Installation), f.names.Add(1))
}

// Spec returns the spec of a new sandbox with the usual limits, over a new volume.
func (f *Fixture) Spec(t testing.TB) provider.Spec {
	t.Helper()
	created := time.Now().Truncate(time.Second)
	spec := provider.Spec{
		Name:     f.Name(),
		Labels:   provider.Labels{Session: "s" + f.Installation, Phase: api.PhaseAgent, Created: created},
		Image:    f.Image,
		Volume:   f.Name(),
		Workdir:  "/workspace",
		Limits:   api.Limits{CPUs: 2, Memory: 1 << 30, Pids: 1024, Disk: 1 << 30},
		Verifier: wire.Verifier(token),
	}
	testenv.Check(t, f.CreateVolume(t.Context(), provider.VolumeSpec{Name: spec.Volume, Labels: provider.Labels{Created: created}, Size: spec.Limits.Disk}))
	return spec
}

// Control returns how firmly the provider holds a control.
func (f *Fixture) Control(name api.ControlName) api.ControlState {
	if i := slices.IndexFunc(f.Offers.Controls, func(c api.Control) bool { return c.Name == name }); i >= 0 {
		return f.Offers.Controls[i].State
	}
	return ""
}

// Listed returns a resource as List shows it.
func (f *Fixture) Listed(t testing.TB, kind provider.Kind, name string) (provider.Resource, bool) {
	t.Helper()
	resources, err := f.List(t.Context())
	testenv.Check(t, err)
	if i := slices.IndexFunc(resources, func(r provider.Resource) bool { return r.Kind == kind && r.Name == name }); i >= 0 {
		return resources[i], true
	}
	return provider.Resource{}, false
}

// WantState checks a sandbox's state.
func (f *Fixture) WantState(t testing.TB, name string, want provider.RunState) {
	t.Helper()
	if status, err := f.Inspect(t.Context(), name); err != nil || status.State != want {
		t.Fatalf("Inspect(%s) = %+v, %v; want it %s", name, status, err, want)
	}
}

// Sandbox is a connection to a running sandbox.
type Sandbox struct {
	*link.Guest
	Spec provider.Spec
	Info wire.Info
}

// Start creates a sandbox.
func (f *Fixture) Start(t testing.TB, spec provider.Spec) *Sandbox {
	t.Helper()
	return f.greet(t, spec, f.Create)
}

// Attach connects to a sandbox that exists.
func (f *Fixture) Attach(t testing.TB, spec provider.Spec) *Sandbox {
	t.Helper()
	return f.greet(t, spec, f.Connect)
}

func (f *Fixture) greet(t testing.TB, spec provider.Spec, open func(context.Context, provider.Spec) (net.Conn, error)) *Sandbox {
	t.Helper()
	// The stream must outlive the context that opened it.
	ctx, cancel := context.WithCancel(t.Context())
	raw, err := open(ctx, spec)
	cancel()
	testenv.Check(t, err)
	guest, err := link.Connect(t.Context(), raw, token, nil)
	testenv.Check(t, err)
	t.Cleanup(func() { _ = guest.Close() })
	info, err := guest.Configure(t.Context(), wire.Settings{
		Workdir: spec.Workdir, Limits: spec.Limits, MonitorDisk: f.Control(api.ControlDisk) == api.Monitored, Grace: 10 * time.Minute,
	})
	testenv.Check(t, err)
	return &Sandbox{Guest: guest, Spec: spec, Info: info}
}

// Command returns a command with the least environment that a session gives.
func Command(argv ...string) api.Command {
	return api.Command{Argv: argv, Timeout: api.Duration(patience), Env: map[string]string{
		"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/home/user",
	}}
}

// Shell returns a command that runs a script, which stops at its first failure.
func Shell(script string) api.Command { return Command("sh", "-ec", script) }

// Do runs a command, however it ends.
func (s *Sandbox) Do(t testing.TB, command api.Command) api.ExecResult {
	t.Helper()
	result, err := s.Exec(t.Context(), api.ExecRequest{Command: command})
	testenv.Check(t, err)
	return result
}

// Output runs a command that must succeed, and returns its output without the last newline.
func (s *Sandbox) Output(t testing.TB, command api.Command) string {
	t.Helper()
	result := s.Do(t, command)
	if result.Exit.Code != 0 {
		t.Fatalf("%q: %+v\n%s%s", command.Argv, result.Exit, result.Stdout.Head, result.Stderr.Head)
	}
	return strings.TrimSuffix(string(result.Stdout.Head), "\n")
}

// Want checks that a script succeeds with the given output.
func (s *Sandbox) Want(t testing.TB, script, want string) {
	t.Helper()
	if got := s.Output(t, Shell(script)); got != want {
		t.Errorf("%s\nprinted %q, want %q", script, got, want)
	}
}

// Refuses checks that a script runs and fails.
func (s *Sandbox) Refuses(t testing.TB, script string) {
	t.Helper()
	const notFound = 127
	if result := s.Do(t, Shell(script)); result.Exit.Code == 0 || result.Exit.Code == notFound {
		t.Errorf("%s\nended with %d, want it refused\n%s%s", script, result.Exit.Code, result.Stdout.Head, result.Stderr.Head)
	}
}

// count returns how many processes have marker as an argument.
func (s *Sandbox) count(t testing.TB, marker string) int {
	t.Helper()
	all := s.Output(t, Shell("cat /proc/[0-9]*/cmdline 2>/dev/null || true"))
	return strings.Count(all, "\x00"+marker+"\x00")
}

// WantFault checks the kind of an error.
func WantFault(t testing.TB, what string, err error, kind fault.Kind) {
	t.Helper()
	if !fault.Is(err, kind) {
		t.Errorf("%s: got %v (%s), want %s", what, err, fault.KindOf(err), kind)
	}
}
