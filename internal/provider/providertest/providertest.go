// Package providertest is the conformance suite of the provider contract. It
// runs real sandboxes, and branches only on what a provider declares.
package providertest

import (
	"slices"
	"testing"

	"github.com/airlock-run/airlock/internal/provider"
)

// Open returns a provider, which the suite closes. Providers that are opened
// with the same installation must find each other's resources; all of them
// should share whatever two installations on one machine or cluster would.
// t may be a subtest that ends before the provider does.
type Open func(t testing.TB, installation string) provider.Provider

// Options describes the image that the suite runs. It needs a POSIX shell and the tools that busybox has.
type Options struct {
	Image string // the provider's default if empty
	// Programs says which of bash, python3 and git the image has. Cases that need another do not run.
	Programs []string
	// Bounding is the capabilities that the sandboxes' host puts in the bounding set and lets
	// nobody drop, as when a stand-in's machines are themselves sandboxes. No command may hold them.
	Bounding uint64
	// VirtualMachine says that the CPU and memory limits are the size of a machine, and no cgroup's.
	VirtualMachine bool
}

// Run checks a provider against the contract.
func Run(t *testing.T, open Open, options Options) {
	f := NewFixture(t, open, options)
	t.Run("Contract", f.testContract)

	shared := f.Start(t, f.Spec(t))
	t.Run("Isolation", func(t *testing.T) { f.testIsolation(t, shared) })
	t.Run("Commands", func(t *testing.T) { f.testCommands(t, shared) })
	t.Run("Bytes", func(t *testing.T) { testBytes(t, shared) })
	t.Run("OrdinaryPrograms", func(t *testing.T) { f.testOrdinaryPrograms(t, shared) })
	t.Run("Endings", func(t *testing.T) { testEndings(t, shared) })
	t.Run("Limits", f.testLimits)
}

func (f *Fixture) has(program string) bool { return slices.Contains(f.options.Programs, program) }
