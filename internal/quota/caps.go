package quota

import (
	"maps"
	"math"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/store"
)

// CheckSettings gives the reason why Open would refuse these settings.
func CheckSettings(q *config.Quota) error {
	amounts := []float64{q.SearchPrice, q.Alerts.UserSpend, q.Alerts.Credit}
	for _, name := range slices.Concat([]string{q.DefaultPlan}, slices.Collect(maps.Values(q.Users)), slices.Collect(maps.Keys(q.Plans))) {
		p, err := q.Plan(name)
		if err != nil {
			return err
		}
		amounts = append(amounts, float64(min(p.Turns, p.ProfileTurns, p.Sandboxes)), p.Spend)
	}
	if len(plansByUser(q)) < len(q.Users) {
		return fault.New(fault.Invalid, "quota.users names a user twice, since case does not tell users apart").Fix("keep one spelling")
	}
	for name, price := range q.Providers {
		if price.Credit > 0 && price.Hourly == 0 {
			return fault.New(fault.Invalid, "the provider %s has credit but no price, so its credit would never run down", name).
				Fix("set hourly under [quota.providers.%s]", name)
		}
		amounts = append(amounts, price.Hourly, price.Credit)
	}
	if slices.ContainsFunc(amounts, func(n float64) bool { return n < 0 || math.IsNaN(n) || math.IsInf(n, 0) }) {
		return fault.New(fault.Invalid, "a cap, a price or a threshold under [quota] is negative or not finite").Fix("correct it; for no cap, set a large one")
	}
	if _, ok := netrule.WebURL(q.Alerts.Webhook); q.Alerts.Webhook != "" && !ok {
		return fault.New(fault.Invalid, "quota.alerts.webhook is not an http or https URL").Fix("correct it or remove it")
	}
	return nil
}

func plansByUser(q *config.Quota) map[string]string {
	plans := map[string]string{}
	for user, name := range q.Users {
		plans[plan.UserName(user)] = name
	}
	return plans
}

// planOf returns nil for a user whom no caps bind.
func (m *Meter) planOf(user string) *api.Plan {
	name, listed := m.plans[user]
	if !listed {
		if user == plan.Operator.User {
			return nil
		}
		name = m.settings.DefaultPlan
	}
	p, _ := m.settings.Plan(name) // Open has checked it
	return &p
}

func dailyCap(p *api.Plan, setting, format string, args ...any) error {
	return fault.New(fault.Exhausted, format, args...).
		Fix("wait until midnight UTC, or ask the operator for another plan or to raise quota.plans.%s.%s", p.Name, setting)
}

// CheckSpend fails once a user has spent what their plan allows in a day.
func (m *Meter) CheckSpend(user string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.checkSpend(user)
}

func (m *Meter) checkSpend(user string) error {
	if p, spent := m.planOf(user), m.total(userDay{dayOf(m.Now()), user}).dollars; p != nil && spent >= p.Spend {
		return dailyCap(p, "spend", "%s has spent $%.2f today, and the %s plan allows $%.2f", user, spent, p.Name, p.Spend)
	}
	return nil
}

// AdmitTurn counts a turn or refuses it, inside the transaction that records it.
func (m *Meter) AdmitTurn(tx *store.Tx, user, profile string) error {
	if err := m.CheckSpend(user); err != nil {
		return err
	}
	now := m.Now()
	if p := m.planOf(user); p != nil {
		all, inProfile, err := tx.TurnsOn(dayOf(now), user, profile)
		switch {
		case err != nil:
			return err
		case all >= p.Turns:
			return dailyCap(p, "turns", "%s has used the %d turns a day of the %s plan", user, p.Turns, p.Name)
		case inProfile >= p.ProfileTurns:
			return dailyCap(p, "profile_turns", "%s has used the %d turns a day that the %s plan allows in the profile %q", user, p.ProfileTurns, p.Name, profile)
		}
	}
	return tx.AddUsage(store.Usage{Day: dayOf(now), User: user, Kind: api.UsageTurn, Name: profile, Count: 1}, now)
}
