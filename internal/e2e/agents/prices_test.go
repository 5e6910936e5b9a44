//go:build linux

package agents_test

import (
	"encoding/json"
	"math"
	"os"
	"testing"

	"github.com/airlock-run/airlock/api"
	route "github.com/airlock-run/airlock/internal/gateway/model"
	"github.com/airlock-run/airlock/internal/testenv"
)

type rates struct {
	InputTokensAbove         int64
	Input, Output, CacheRead float64
}

// pi ships a catalog of the vendors' models. Upgrading it shows here which of our prices have gone stale.
func TestPricesAgreeWithTheCatalogOfPi(t *testing.T) {
	testenv.Node(t, "@earendil-works/pi-coding-agent")
	agreed := 0
	for vendor, protocol := range map[string]string{"anthropic": "anthropic-messages", "openai": "openai-responses"} {
		var catalog map[string]map[string]struct {
			ID   string
			Cost struct {
				rates
				Tiers []rates
			}
		}
		text, err := os.ReadFile("node_modules/@earendil-works/pi-ai/dist/providers/data/" + vendor + ".json")
		if err == nil {
			err = json.Unmarshal(text, &catalog)
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, listed := range catalog[protocol] {
			for _, r := range append(listed.Cost.Tiers, listed.Cost.rates) {
				usage := api.ModelUsage{InputTokens: r.InputTokensAbove + 1000, OutputTokens: 3000}
				if r.CacheRead > 0 {
					usage.CacheReadTokens = 50_000
				}
				want := (float64(usage.InputTokens)*r.Input + float64(usage.OutputTokens)*r.Output + float64(usage.CacheReadTokens)*r.CacheRead) / 1e6
				unknown := route.Prices{}.Cost(route.Charge{ModelUsage: usage})
				usage.Model = listed.ID
				if got := (route.Prices{}).Cost(route.Charge{ModelUsage: usage}); math.Abs(got-want) < 1e-9 {
					agreed++
				} else if got != unknown || r.InputTokensAbove == 0 && got < want {
					t.Errorf("%+v costs $%v, and the catalog says $%v", usage, got, want)
				}
			}
		}
	}
	if agreed < 40 {
		t.Errorf("only %d prices were compared", agreed)
	}
}
