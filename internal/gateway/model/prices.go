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

var listPrices = Prices{
	"claude-fable-5":    {Input: 10, Output: 50, CacheRead: 1},
	"claude-fable-5-1":  {Input: 10, Output: 50, CacheRead: 0.25},
	"claude-fable-5-2":  {Input: 8, Output: 40, CacheRead: 0.2},
	"claude-opus-4":     {Input: 15, Output: 75, CacheRead: 1.5},
	"claude-opus-4-1":   {Input: 15, Output: 75, CacheRead: 1.5},
	"claude-opus-4-5":   {Input: 5, Output: 25, CacheRead: 0.5},
	"claude-opus-4-6":   {Input: 5, Output: 25, CacheRead: 0.5},
	"claude-opus-4-7":   {Input: 5, Output: 25, CacheRead: 0.5},
	"claude-opus-4-8":   {Input: 5, Output: 25, CacheRead: 0.5},
	"claude-opus-5":     {Input: 5, Output: 25, CacheRead: 0.5},
	"claude-opus-5-5":   {Input: 4, Output: 20, CacheRead: 0.2},
	"claude-opus-5-6":   {Input: 4, Output: 20, CacheRead: 0.2},
	"claude-sonnet-4":   {Input: 3, Output: 15, CacheRead: 0.3},
	"claude-sonnet-4-5": {Input: 3, Output: 15, CacheRead: 0.3},
	"claude-sonnet-4-6": {Input: 3, Output: 15, CacheRead: 0.3},
	"claude-sonnet-5":   {Input: 2, Output: 10, CacheRead: 0.2},
	"claude-sonnet-5-5": {Input: 2, Output: 10, CacheRead: 0.1},
	"claude-sonnet-5-6": {Input: 2, Output: 10, CacheRead: 0.1},
	"claude-haiku-4-5":  {Input: 1, Output: 5, CacheRead: 0.1},
	"claude-haiku-5-5":  {Input: 0.5, Output: 2.5, CacheRead: 0.05}, // past 100,000 tokens, as agents soon are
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
	"gpt-5.2-codex":     {Input: 1.75, Output: 14, CacheRead: 0.175},
	"gpt-5.3-codex":     {Input: 1.75, Output: 14, CacheRead: 0.175},
	"gpt-5.4":           {Input: 2.5, Output: 15, CacheRead: 0.25},
	"gpt-5.4-mini":      {Input: 0.75, Output: 4.5, CacheRead: 0.075},
	"gpt-5.4-nano":      {Input: 0.2, Output: 1.25, CacheRead: 0.02},
	"gpt-5.5":           {Input: 5, Output: 30, CacheRead: 0.5},
	"gpt-5.6-luna":      {Input: 0.2, Output: 1.2, CacheRead: 0.02},
	"gpt-5.6-sol":       {Input: 4, Output: 20, CacheRead: 0.4},
	"gpt-5.6-terra":     {Input: 2, Output: 12, CacheRead: 0.2},
	"gpt-6-astra":       {Input: 10, Output: 50, CacheRead: 1},
	"gpt-6-luna":        {Input: 0.1, Output: 0.5, CacheRead: 0.01},
	"gpt-6-sol":         {Input: 2, Output: 10, CacheRead: 0.2},
	"gpt-6.1-sol":       {Input: 2, Output: 10, CacheRead: 0.1},
	"gpt-6.1-terra":     {Input: 1, Output: 5, CacheRead: 0.05},
	"gpt-6.2-astra":     {Input: 8, Output: 40, CacheRead: 0.4},
	"gpt-6.2-sol":       {Input: 2, Output: 10, CacheRead: 0.1},
	"gpt-6.3-astra":     {Input: 8, Output: 40, CacheRead: 0.4},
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
