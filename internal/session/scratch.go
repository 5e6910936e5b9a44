package session

import (
	"context"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// scratchPrefix starts the idempotency key of a scratch session. No HTTP header can hold it.
const scratchPrefix = "\nscratch "

// Scratch returns the owner's scratch session with a key, and makes it if there is none. It has
// the profile's image and limits, but no setup, variables or network. No caller can find it, so
// nothing comes in either. Its guest ends it after lifetime, whatever becomes of the server.
func (m *Manager) Scratch(ctx context.Context, owner, key, profile string, lifetime api.Duration) (*Session, error) {
	if s := m.FindScratch(owner, key); s != nil {
		return s, nil
	}
	order, err := m.planner.Bare(profile)
	if err != nil {
		return nil, err
	}
	order.Retention = api.Retention{Discard: true, TTL: lifetime}
	return m.create(ctx, owner, order, CreateOptions{IdempotencyKey: scratchPrefix + key}, func(ctx context.Context, s *Session) error {
		return s.provision(ctx, &order.Secrets)
	})
}

// FindScratch returns what Scratch made, or nil.
func (m *Manager) FindScratch(owner, key string) *Session { return m.ByKey(owner, scratchPrefix+key) }

// ByKey returns the session that an owner made with an idempotency key, or nil.
func (m *Manager) ByKey(owner, key string) *Session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byAlias[alias{owner: owner, requestKey: key}]
}

func (s *Session) scratch() bool { return strings.HasPrefix(s.requestKey, scratchPrefix) }

// lifeLeft returns zero for a session that may run for ever, and less once a scratch session's time is up.
func (s *Session) lifeLeft() time.Duration {
	if !s.scratch() {
		return 0
	}
	_, rec := s.view()
	if left := time.Until(s.created.Add(rec.Retention.TTL.Std())); left > 0 {
		return left
	}
	return -1
}

func (s *Session) checkLifetime() error {
	if s.lifeLeft() < 0 {
		return fault.New(fault.Exhausted, "the sandbox has reached the end of its lifetime")
	}
	return nil
}
