package quota

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
)

// Report returns usage up to this moment.
func (m *Meter) Report(ctx context.Context, caller plan.Caller, query api.UsageQuery) (api.UsageReport, error) {
	query.User = plan.UserName(query.User)
	user := cmp.Or(query.User, caller.User)
	if !caller.Admin && (query.All || user != caller.User) {
		return api.UsageReport{}, fault.New(fault.Denied, "only an admin may see other users' usage").Fix("leave out --all and --user")
	}
	if err := m.Flush(ctx); err != nil {
		return api.UsageReport{}, err
	}
	whose := user
	if query.All {
		whose = query.User
	}
	items, err := m.Store.UsageSince(ctx, dayOf(m.Now().UTC().AddDate(0, 0, 1-query.Days)), whose)
	report := api.UsageReport{Days: []api.DailyUsage{}, Plan: m.planOf(user)}
	for i, u := range items {
		if i == 0 || u.Day != items[i-1].Day || u.User != items[i-1].User {
			report.Days = append(report.Days, api.DailyUsage{Day: u.Day, User: u.User})
		}
		day := &report.Days[len(report.Days)-1]
		day.Items = append(day.Items, u.UsageItem)
		day.InputTokens += u.InputTokens
		day.OutputTokens += u.OutputTokens
		day.SandboxSeconds += u.Seconds
		day.Dollars += u.Dollars
		switch u.Kind {
		case api.UsageTurn:
			day.Turns += u.Count
		case api.UsageSearch:
			day.Searches += u.Count
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if report.Sandboxes = len(m.running[user]); caller.Admin {
		report.Credits = m.credits()
	}
	return report, err
}

// credits needs m.mu held.
func (m *Meter) credits() (all []api.Credit) {
	for _, name := range slices.Sorted(maps.Keys(m.settings.Providers)) {
		if declared := m.settings.Providers[name].Credit; declared > 0 {
			all = append(all, api.Credit{Provider: name, Declared: declared, Remaining: declared - m.used[name]})
		}
	}
	return all
}
