package plan

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

func TestACredentialOpensItsHostOnlyWhereItIsMeant(t *testing.T) {
	const credential = `{"credentials": [{"name": "K", "host": "A.example.com", "value": "SECRET-VALUE"}]`
	for rest, want := range map[string]string{
		``:                               "[] [a.example.com:443]",
		`, "setup": {"commands": ["x"]}`: "[a.example.com:443] []",
		`, "agent": {"allow": ["GET *.example.com"]}, "setup": {"commands": ["x"]}`: "[] [GET *.example.com]",
	} {
		order, err := planFor(t, Operator, credential+rest+"}")
		if got := fmt.Sprint(order.Plan.Setup.Allow, order.Plan.Agent.Allow); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", rest, got, err, want)
		}
	}
	for host, want := range map[string]fault.Kind{"example.org": fault.Denied, "a.example.com:22": fault.Denied, "10.0.0.1": fault.Denied, "*.example.com": fault.Invalid} {
		if _, err := planFor(t, member, strings.Replace(credential, "A.example.com", host, 1)+"}"); !fault.Is(err, want) {
			t.Errorf("a member's credential for %s: got %v", host, err)
		}
	}
}

func TestAProfilesModelKeyStaysOnItsRoute(t *testing.T) {
	t.Setenv("PLAN_TEST_TOKEN", profileSecret)
	planner, err := plannerFor(true, `
[profiles.default]
budget = 5
models = [{protocol = "openai", upstream = "https://llm.example.com/v1", from = "env:PLAN_TEST_TOKEN", models = ["small-*"]}]`)
	if err != nil {
		t.Fatal(err)
	}
	plan := func(caller Caller, route api.ModelRoute, budget float64) (Order, error) {
		return planner.Plan(caller, api.CreateRequest{Models: []api.ModelRoute{route}, Budget: budget})
	}

	order, err := plan(member, api.ModelRoute{Protocol: api.OpenAI}, 0)
	if err != nil {
		t.Fatal(err)
	}
	stored, _ := json.Marshal(order.Plan)
	_, own := planner.SourceOf(&order.Plan, order.Plan.Needs()[0])
	if !own || order.Plan.Budget != 5 || order.Plan.Models[0].AllowsModel("large") || strings.Contains(string(stored), profileSecret) {
		t.Errorf("planned %s", stored)
	}

	for _, route := range []api.ModelRoute{
		{Protocol: api.OpenAI, Upstream: "https://evil.test"},
		{Protocol: api.OpenAI, Models: []string{"*"}},
		{Protocol: api.OpenAI, Tools: []string{"web_search"}},
		{Protocol: api.OpenAI, Key: callerSecret},
		{Protocol: api.Anthropic, Key: callerSecret},
	} {
		if _, err := plan(member, route, 0); !fault.Is(err, fault.Denied) {
			t.Errorf("%+v: got %v", route, err)
		}
	}
	if _, err := plan(member, api.ModelRoute{Protocol: api.OpenAI}, 6); !fault.Is(err, fault.Denied) {
		t.Errorf("a larger budget: got %v", err)
	}
	if _, err := plan(Operator, api.ModelRoute{Protocol: api.OpenAI, Upstream: "https://other.test"}, 0); !fault.Is(err, fault.Invalid) {
		t.Errorf("another upstream without a key: got %v", err)
	}
	order, err = plan(Operator, api.ModelRoute{Protocol: api.OpenAI, Upstream: "https://llm.example.com/v1", Key: callerSecret}, 0)
	if _, own := planner.SourceOf(&order.Plan, order.Plan.Needs()[0]); err != nil || own {
		t.Errorf("a caller's key would be replaced by the profile's after a restart: %v", err)
	}
}
