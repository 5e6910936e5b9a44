package model

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Prices maps a model's name to its price. It is laid over the built-in list prices.
type Prices map[string]api.ModelPrice

// unknownPrice is high, so that a budget errs on the side of stopping early.
var unknownPrice = api.ModelPrice{Input: 30, Output: 180, CacheRead: 3}

var listPrices = Prices{
	"claude-opus-4":     {Input: 15, Output: 75, CacheRead: 1.5},
	"claude-opus-4-1":   {Input: 15, Output: 75, CacheRead: 1.5},
	"claude-opus-4-5":   {Input: 5, Output: 25, CacheRead: 0.5},
	"claude-opus-4-6":   {Input: 5, Output: 25, CacheRead: 0.5},
	"claude-sonnet-4":   {Input: 3, Output: 15, CacheRead: 0.3},
	"claude-sonnet-4-5": {Input: 3, Output: 15, CacheRead: 0.3},
	"claude-sonnet-4-6": {Input: 3, Output: 15, CacheRead: 0.3},
	"claude-haiku-4-5":  {Input: 1, Output: 5, CacheRead: 0.1},
	"gpt-4o":            {Input: 2.5, Output: 10, CacheRead: 1.25},
	"gpt-4o-mini":       {Input: 0.15, Output: 0.6, CacheRead: 0.075},
	"gpt-4.1":           {Input: 2, Output: 8, CacheRead: 0.5},
	"gpt-4.1-mini":      {Input: 0.4, Output: 1.6, CacheRead: 0.1},
	"gpt-5":             {Input: 1.25, Output: 10, CacheRead: 0.125},
	"gpt-5-codex":       {Input: 1.25, Output: 10, CacheRead: 0.125},
	"gpt-5-mini":        {Input: 0.25, Output: 2, CacheRead: 0.025},
	"gpt-5.1":           {Input: 1.25, Output: 10, CacheRead: 0.125},
	"gpt-5.1-codex":     {Input: 1.25, Output: 10, CacheRead: 0.125},
	"gpt-5.2":           {Input: 1.75, Output: 14, CacheRead: 0.175},
	"o1-pro":            {Input: 150, Output: 600},
}

// Cost returns what usage costs, in dollars. A dated name has the price of the name without its date.
func (p Prices) Cost(usage api.ModelUsage) float64 {
	price := p.of(usage.Model)
	return (float64(usage.InputTokens)*price.Input +
		float64(usage.OutputTokens)*price.Output +
		float64(usage.CacheReadTokens)*cmp.Or(price.CacheRead, price.Input) +
		float64(usage.CacheWriteTokens)*cmp.Or(price.CacheWrite, 1.25*price.Input)) / 1e6
}

func (p Prices) of(model string) api.ModelPrice {
	undated := model
	if i := strings.LastIndex(model, "-20"); i >= 0 && strings.Trim(model[i:], "-0123456789") == "" {
		undated = model[:i]
	}
	for _, table := range []Prices{p, listPrices} {
		for _, name := range []string{model, undated} {
			if price, ok := table[name]; ok {
				return price
			}
		}
	}
	return unknownPrice
}

// Meter prices calls and holds them to a budget. The call that crosses the budget is the last:
// calls run at once only while the budget would outlast those already running.
type Meter struct {
	prices Prices
	budget float64
	record func(api.ModelUsage)

	mu       sync.Mutex
	spent    float64
	running  int
	reserved float64       // the most that running calls are likely to cost
	settled  chan struct{} // closed when one of them ends
}

// NewMeter returns a meter of which spent dollars are used already. A budget of
// zero is no limit. record, which may be nil, is given each call's usage and cost.
func NewMeter(prices Prices, budget, spent float64, record func(api.ModelUsage)) *Meter {
	return &Meter{prices: prices, budget: budget, spent: spent, record: record, settled: make(chan struct{})}
}

// reserve waits until a call may start. The caller then calls settle once.
func (m *Meter) reserve(ctx context.Context, worstCase api.ModelUsage) (settle func(api.ModelUsage), _ error) {
	hold := m.prices.Cost(worstCase)
	for {
		m.mu.Lock()
		spent, settled := m.spent, m.settled
		admitted := m.budget == 0 || spent+m.reserved < m.budget
		if admitted {
			m.running, m.reserved = m.running+1, m.reserved+hold
		}
		m.mu.Unlock()
		if admitted {
			return func(usage api.ModelUsage) { m.settle(hold, usage) }, nil
		}
		if spent >= m.budget {
			return nil, fault.New(fault.Exhausted, "the budget of $%.2f is spent ($%.2f)", m.budget, spent).Fix("start a session with a larger --budget")
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (m *Meter) settle(hold float64, usage api.ModelUsage) {
	if usage.Dollars = m.prices.Cost(usage); usage.Calls > 0 && m.record != nil {
		m.record(usage)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spent, m.reserved = m.spent+usage.Dollars, m.reserved-hold
	if m.running--; m.running == 0 {
		m.reserved = 0 // and not a rounding error
	}
	close(m.settled)
	m.settled = make(chan struct{})
}
