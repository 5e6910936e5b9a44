package sandbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/store"
)

// Builder makes a provider. It is called when the provider is first needed.
type Builder func(context.Context) (provider.Provider, error)

// Providers builds providers on demand, and remembers which ones may hold
// resources of this installation.
type Providers struct {
	db      *store.Store
	allowed func(name string) error
	entries map[string]*providerEntry
}

type providerEntry struct {
	mu    sync.Mutex
	build Builder
	built provider.Provider
}

// NewProviders returns a set of providers. allowed gives the reason why one may not be used.
func NewProviders(db *store.Store, builders map[string]Builder, allowed func(name string) error) *Providers {
	entries := map[string]*providerEntry{}
	for name, build := range builders {
		entries[name] = &providerEntry{build: build}
	}
	return &Providers{db: db, allowed: allowed, entries: entries}
}

// Names lists the providers that this build knows.
func (p *Providers) Names() []string { return slices.Sorted(maps.Keys(p.entries)) }

// Get returns a provider that the operator allows.
func (p *Providers) Get(ctx context.Context, name string) (provider.Provider, error) {
	if err := p.allowed(name); err != nil {
		return nil, err
	}
	return p.ForCleanup(ctx, name)
}

// ForCleanup returns a provider even if it is no longer allowed, so that what
// it still holds can be found, stopped and removed.
func (p *Providers) ForCleanup(ctx context.Context, name string) (provider.Provider, error) {
	entry, ok := p.entries[name]
	if !ok {
		return nil, fault.New(fault.Unsupported, "this build has no provider %q", name)
	}
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.built != nil {
		return entry.built, nil
	}
	built, err := entry.build(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.db.Write(ctx, func(tx *store.Tx) error { return tx.AddProvider(name) }); err != nil {
		return nil, errors.Join(err, built.Close())
	}
	entry.built = built
	return built, nil
}

// Used lists the providers that this installation has ever built.
func (p *Providers) Used(ctx context.Context) ([]string, error) { return p.db.Providers(ctx) }

// Close closes the providers that were built. Their sandboxes keep running.
func (p *Providers) Close() (err error) {
	for _, entry := range p.entries {
		entry.mu.Lock()
		if entry.built != nil {
			err = errors.Join(err, entry.built.Close())
		}
		entry.mu.Unlock()
	}
	return err
}
