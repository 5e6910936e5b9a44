package model

import (
	"context"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Meter prices calls and holds them to a budget. The call that crosses the budget is the last:
// calls run at once only while the budget would outlast those already running.
type Meter struct {
	prices Prices
	record func(api.ModelUsage)

	mu       sync.Mutex
	budget   float64
	spent    float64
	running  int
	reserved float64       // the most that running calls are likely to cost
	changed  chan struct{} // closed when one of them ends, or the budget changes
}

// NewMeter returns a meter of which spent dollars are used already. A budget of
// zero is no limit. record, which may be nil, is given each call's usage and cost.
func NewMeter(prices Prices, budget, spent float64, record func(api.ModelUsage)) *Meter {
	return &Meter{prices: prices, budget: budget, spent: spent, record: record, changed: make(chan struct{})}
}

// SetBudget replaces the budget.
func (m *Meter) SetBudget(budget float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.budget = budget
	m.wake()
}

// wake has the waiting calls look again. It needs m.mu.
func (m *Meter) wake() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// reserve waits until a call may start. The caller then calls settle once.
func (m *Meter) reserve(ctx context.Context, worstCase Charge) (settle func(Charge), _ error) {
	hold := m.prices.Cost(worstCase)
	for {
		m.mu.Lock()
		budget, spent, changed := m.budget, m.spent, m.changed
		admitted := m.budget == 0 || spent+m.reserved < m.budget
		if admitted {
			m.running, m.reserved = m.running+1, m.reserved+hold
		}
		m.mu.Unlock()
		if admitted {
			return func(charge Charge) { m.settle(hold, charge) }, nil
		}
		if spent >= budget {
			return nil, fault.New(fault.Exhausted, "the budget of $%.2f is spent ($%.2f)", budget, spent).Fix("raise it with `airlock egress SESSION --budget DOLLARS`")
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (m *Meter) settle(hold float64, charge Charge) {
	usage := charge.ModelUsage
	if usage.Dollars = m.prices.Cost(charge); usage.Calls > 0 && m.record != nil {
		m.record(usage)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spent, m.reserved = m.spent+usage.Dollars, m.reserved-hold
	if m.running--; m.running == 0 {
		m.reserved = 0 // and not a rounding error
	}
	m.wake()
}
