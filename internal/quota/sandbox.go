package quota

import (
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Sandbox is one running sandbox on the meter.
type Sandbox struct {
	User, Provider string
	// Adopted marks one that an earlier server left running. No cap refuses it, and it pays for the time between the two.
	Adopted bool
	// Stop is called, until Release is, while the sandbox costs money and its user is past their daily spend. It must not block.
	Stop func()

	meter *Meter
	since time.Time // metered up to here
}

// CheckSandbox fails if AdmitSandbox would now refuse a user a new sandbox.
func (m *Meter) CheckSandbox(user string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.checkSandbox(user)
}

func (m *Meter) checkSandbox(user string) error {
	if p := m.planOf(user); p != nil && len(m.running[user]) >= p.Sandboxes {
		return fault.New(fault.Exhausted, "%s is at the %s plan's limit of %d running sandboxes", user, p.Name, p.Sandboxes).
			Fix("free one with `airlock park` or `airlock rm`, or ask the operator to raise quota.plans.%s.sandboxes", p.Name)
	}
	return m.checkSpend(user)
}

// AdmitSandbox starts a sandbox's clock, or refuses it.
func (m *Meter) AdmitSandbox(s *Sandbox) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s.meter, s.since = m, m.opened.Add(-m.unmetered)
	if !s.Adopted {
		if err := m.checkSandbox(s.User); err != nil {
			return err
		}
		s.since = m.Now()
		m.add(userDay{dayOf(s.since), s.User}, api.UsageItem{Kind: api.UsageSandbox, Name: s.Provider, Count: 1})
	}
	if m.running[s.User] == nil {
		m.running[s.User] = map[*Sandbox]struct{}{}
	}
	m.running[s.User][s] = struct{}{}
	return nil
}

// Release stops an admitted sandbox's clock. Call it once.
func (s *Sandbox) Release() {
	m := s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	s.accrue(m.Now())
	delete(m.running[s.User], s)
}

// accrue gives each day its share of the time since the last call. The meter's lock is held.
func (s *Sandbox) accrue(now time.Time) {
	const day = 24 * time.Hour
	m, price := s.meter, s.meter.settings.Providers[s.Provider]
	for s.since.Before(now) {
		until := s.since.Truncate(day).Add(day)
		if now.Before(until) {
			until = now
		}
		span, key := until.Sub(s.since), userDay{dayOf(s.since), s.User}
		dollars := span.Hours() * price.Hourly
		m.add(key, api.UsageItem{Kind: api.UsageSandbox, Name: s.Provider, Seconds: span.Seconds(), Dollars: dollars})
		if key.day >= price.CreditSince.String() {
			m.used[s.Provider] += dollars
		}
		s.since = until
	}
}

func (m *Meter) stopOverspent() {
	var stops []func()
	m.mu.Lock()
	for user, sandboxes := range m.running {
		if len(sandboxes) == 0 || m.checkSpend(user) == nil {
			continue
		}
		for s := range sandboxes {
			if m.settings.Providers[s.Provider].Hourly > 0 {
				stops = append(stops, s.Stop)
			}
		}
	}
	m.mu.Unlock()
	for _, stop := range stops {
		stop()
	}
}
