package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Quota is what users may consume, what it costs, and when the operator is told.
type Quota struct {
	DefaultPlan string                   `toml:"default_plan" doc:"The plan of users who are not listed. The operator has none unless listed, as local."`
	Users       map[string]string        `toml:"users" doc:"User to plan."`
	Plans       map[string]Plan          `toml:"plans" doc:"free and pro are built in. What another plan leaves out is as in the built-in free."`
	Providers   map[string]ProviderPrice `toml:"providers" doc:"By provider. One that is not listed costs nothing."`
	SearchPrice float64                  `toml:"search_price" doc:"Dollars for one web search."`
	Alerts      Alerts                   `toml:"alerts"`
}

// Plan is a set of caps. Zero allows nothing.
type Plan struct {
	Turns        *int     `toml:"turns" doc:"Turns a day, over all profiles: 120 free, 300 pro."`
	ProfileTurns *int     `toml:"profile_turns" doc:"Turns a day in any one profile: 30 free, 200 pro."`
	Sandboxes    *int     `toml:"sandboxes" doc:"Sandboxes running at once: 200 free, 1000 pro."`
	Spend        *float64 `toml:"spend" doc:"Dollars a day: 25 free, 250 pro."`
}

// ProviderPrice is what a provider's sandboxes cost.
type ProviderPrice struct {
	Hourly      float64        `toml:"hourly" doc:"Dollars for an hour of one running sandbox."`
	Credit      float64        `toml:"credit" doc:"Dollars that were prepaid."`
	CreditSince toml.LocalDate `toml:"credit_since" doc:"The first day whose use counts against the credit. Unset, all does."`
}

// Alerts says when and where the operator is told of spending.
type Alerts struct {
	UserSpend float64 `toml:"user_spend" doc:"Alert once a day for each user who spends more dollars than this."`
	Credit    float64 `toml:"credit" doc:"Alert once when a provider's credit falls below this many dollars."`
	Webhook   string  `toml:"webhook" env:"AIRLOCK_ALERT_WEBHOOK" doc:"A URL to which each alert is posted as JSON."`
}

func defaultQuota() Quota {
	hosted := ProviderPrice{Hourly: 0.17} // the list price of about 2 CPUs and 4g
	return Quota{
		DefaultPlan: "free",
		Providers:   map[string]ProviderPrice{"e2b": hosted, "daytona": hosted},
		SearchPrice: 0.005,
		Alerts:      Alerts{UserSpend: 2, Credit: 25},
	}
}

var builtInPlans = map[string]api.Plan{
	"free": {Turns: 120, ProfileTurns: 30, Sandboxes: 200, Spend: 25},
	"pro":  {Turns: 300, ProfileTurns: 200, Sandboxes: 1000, Spend: 250},
}

// Plan returns a plan with its gaps filled.
func (q *Quota) Plan(name string) (api.Plan, error) {
	set, ok := q.Plans[name]
	base, builtIn := builtInPlans[name]
	if !ok && !builtIn {
		names := slices.AppendSeq(slices.Collect(maps.Keys(builtInPlans)), maps.Keys(q.Plans))
		slices.Sort(names)
		return api.Plan{}, fault.New(fault.Invalid, "there is no plan %q", name).
			Fix("choose one of %s, or add [quota.plans.%s]", strings.Join(slices.Compact(names), ", "), name)
	}
	base = cmp.Or(base, builtInPlans["free"])
	return api.Plan{
		Name:         name,
		Turns:        *cmp.Or(set.Turns, &base.Turns),
		ProfileTurns: *cmp.Or(set.ProfileTurns, &base.ProfileTurns),
		Sandboxes:    *cmp.Or(set.Sandboxes, &base.Sandboxes),
		Spend:        *cmp.Or(set.Spend, &base.Spend),
	}, nil
}
