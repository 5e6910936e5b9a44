package model

import (
	"cmp"
	"strings"

	"github.com/airlock-run/airlock/api"
)

// Prices maps a model's name to its price. It is laid over the built-in list prices.
type Prices map[string]api.ModelPrice

// unknownPrice is high, so that a budget errs on the side of stopping early.
var unknownPrice = api.ModelPrice{Input: 30, Output: 180, CacheRead: 3}

// These multiply a price.
const (
	cacheWriteFactor = 1.25 // of the input's
	hourCacheFactor  = 2    // of the input's
	fastFactor       = 2.5  // the dearest of the vendors' fast modes; most cost twice as much
)

// surcharge multiplies the prices of a whole call whose prompt has more than some tokens.
type surcharge struct {
	above         int64
	input, output float64
}

var flat, longGPT = surcharge{0, 1, 1}, surcharge{272_000, 2, 1.5}

// listPrices are compared with the catalog of the agent pi by a test in internal/e2e/agents.
var listPrices = map[string]struct {
	input, output, cacheRead float64
	long                     surcharge
}{
	"claude-fable-5":    {10, 50, 1, flat},
	"claude-fable-5-1":  {10, 50, 0.25, flat},
	"claude-fable-5-2":  {8, 40, 0.2, flat},
	"claude-haiku-4-5":  {1, 5, 0.1, flat},
	"claude-haiku-5-5":  {0.1, 0.5, 0.01, surcharge{100_000, 5, 5}},
	"claude-opus-4":     {15, 75, 1.5, flat},
	"claude-opus-4-1":   {15, 75, 1.5, flat},
	"claude-opus-4-5":   {5, 25, 0.5, flat},
	"claude-opus-4-6":   {5, 25, 0.5, flat},
	"claude-opus-4-7":   {5, 25, 0.5, flat},
	"claude-opus-4-8":   {5, 25, 0.5, flat},
	"claude-opus-5":     {5, 25, 0.5, flat},
	"claude-opus-5-5":   {4, 20, 0.2, flat},
	"claude-opus-5-6":   {4, 20, 0.2, flat},
	"claude-sonnet-4":   {3, 15, 0.3, flat},
	"claude-sonnet-4-5": {3, 15, 0.3, flat},
	"claude-sonnet-4-6": {3, 15, 0.3, flat},
	"claude-sonnet-5":   {2, 10, 0.2, flat},
	"claude-sonnet-5-5": {2, 10, 0.1, flat},
	"claude-sonnet-5-6": {2, 10, 0.1, flat},
	"gpt-4.1":           {2, 8, 0.5, flat},
	"gpt-4.1-mini":      {0.4, 1.6, 0.1, flat},
	"gpt-4o":            {2.5, 10, 1.25, flat},
	"gpt-4o-mini":       {0.15, 0.6, 0.075, flat},
	"gpt-5":             {1.25, 10, 0.125, flat},
	"gpt-5-codex":       {1.25, 10, 0.125, flat},
	"gpt-5-mini":        {0.25, 2, 0.025, flat},
	"gpt-5.1":           {1.25, 10, 0.125, flat},
	"gpt-5.1-codex":     {1.25, 10, 0.125, flat},
	"gpt-5.2":           {1.75, 14, 0.175, flat},
	"gpt-5.2-codex":     {1.75, 14, 0.175, flat},
	"gpt-5.2-pro":       {21, 168, 21, flat},
	"gpt-5.3-codex":     {1.75, 14, 0.175, flat},
	"gpt-5.4":           {2.5, 15, 0.25, longGPT},
	"gpt-5.4-mini":      {0.75, 4.5, 0.075, flat},
	"gpt-5.4-nano":      {0.2, 1.25, 0.02, flat},
	"gpt-5.4-pro":       {30, 180, 30, longGPT},
	"gpt-5.5":           {5, 30, 0.5, longGPT},
	"gpt-5.5-pro":       {30, 180, 30, longGPT},
	"gpt-5.6-luna":      {0.2, 1.2, 0.02, longGPT},
	"gpt-5.6-sol":       {4, 20, 0.4, longGPT},
	"gpt-5.6-terra":     {2, 12, 0.2, longGPT},
	"gpt-6-astra":       {10, 50, 1, longGPT},
	"gpt-6-luna":        {0.1, 0.5, 0.01, longGPT},
	"gpt-6-sol":         {2, 10, 0.2, longGPT},
	"gpt-6.1-sol":       {2, 10, 0.1, longGPT},
	"gpt-6.1-terra":     {1, 5, 0.05, longGPT},
	"gpt-6.2-astra":     {8, 40, 0.4, longGPT},
	"gpt-6.2-sol":       {2, 10, 0.1, longGPT},
	"gpt-6.3-astra":     {8, 40, 0.4, longGPT},
	"o1-pro":            {150, 600, 150, flat},
}

// Charge is one call's usage, with what else decides its price.
type Charge struct {
	api.ModelUsage
	HourCacheTokens int64 // those of CacheWriteTokens that are kept for an hour
	Fast            bool  // a fast mode or a priority tier was asked for
}

// Cost returns what one call costs, in dollars. A dated name has the price of the name without its date.
func (p Prices) Cost(c Charge) float64 {
	price, long := p.of(c.Model)
	hour := min(c.HourCacheTokens, c.CacheWriteTokens)
	input := float64(c.InputTokens)*price.Input +
		float64(c.CacheReadTokens)*cmp.Or(price.CacheRead, price.Input) +
		float64(c.CacheWriteTokens-hour)*cmp.Or(price.CacheWrite, cacheWriteFactor*price.Input) +
		float64(hour)*hourCacheFactor*price.Input
	output := float64(c.OutputTokens) * price.Output
	if c.InputTokens+c.CacheReadTokens+c.CacheWriteTokens > long.above {
		input, output = input*long.input, output*long.output
	}
	if c.Fast {
		return fastFactor * (input + output) / 1e6
	}
	return (input + output) / 1e6
}

func (p Prices) of(model string) (api.ModelPrice, surcharge) {
	names := []string{model}
	if undated, date, ok := strings.CutLast(model, "-20"); ok && strings.Trim(date, "-0123456789") == "" {
		names = append(names, undated)
	}
	for _, name := range names {
		if price, ok := p[name]; ok {
			return price, flat
		}
	}
	if listed, ok := listPrices[names[len(names)-1]]; ok {
		return api.ModelPrice{Input: listed.input, Output: listed.output, CacheRead: listed.cacheRead}, listed.long
	}
	return unknownPrice, flat
}
