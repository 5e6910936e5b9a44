// Package quota is the one meter of all that users consume. It holds them to
// their plans, and alerts the operator. Totals are kept in memory and written
// behind, so metering adds no commit to anything that a user waits for.
package quota

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/store"
)

const (
	// flushEvery is the most sandbox time that can go unrecorded, or past a spend cap.
	flushEvery = 5 * time.Second
	// flushPause keeps a burst of model calls to a few commits.
	flushPause = 100 * time.Millisecond
	// maxModels bounds the names in one user's day, since sandboxes choose them.
	maxModels = 100
)

// Options are the parts that a Meter works with.
type Options struct {
	Config    *config.Config
	Store     *store.Store
	Log       *slog.Logger
	Transport http.RoundTripper // to the webhook
	Now       func() time.Time
}

// Meter counts usage and enforces caps. Its methods are safe for concurrent use, and call nothing back under a lock.
type Meter struct {
	Options
	settings  *config.Quota
	plans     map[string]string // by user
	unmetered time.Duration     // between the previous server's last flush and this one's start
	opened    time.Time
	spending  chan struct{} // asks for a flush
	alerting  chan struct{} // asks for deliveries

	flushing sync.Mutex
	raised   map[string]bool // alerts known to be stored; guarded by flushing

	mu      sync.Mutex
	pending map[item]api.UsageItem // not yet in the store
	days    map[userDay]*dayTotal  // stored or not
	used    map[string]float64     // of each provider's credit, stored or not
	running map[string]map[*Sandbox]struct{}
	alerts  map[api.AlertKind]int
}

type userDay struct{ day, user string }

type item struct {
	userDay
	kind api.UsageKind
	name string
}

type dayTotal struct {
	dollars float64
	models  map[string]bool
}

func dayOf(moment time.Time) string { return moment.UTC().Format(time.DateOnly) }

// Open checks the settings and loads today's totals. Call Run, and Flush last of all.
func Open(ctx context.Context, o Options) (*Meter, error) {
	m := &Meter{
		Options: o, settings: &o.Config.Quota, plans: plansByUser(&o.Config.Quota), opened: o.Now(),
		spending: make(chan struct{}, 1), alerting: make(chan struct{}, 1), raised: map[string]bool{},
		pending: map[item]api.UsageItem{}, days: map[userDay]*dayTotal{}, used: map[string]float64{},
		running: map[string]map[*Sandbox]struct{}{}, alerts: map[api.AlertKind]int{api.AlertSpend: 0, api.AlertCredit: 0},
	}
	if err := CheckSettings(m.settings); err != nil {
		return nil, err
	}
	today, err := m.Store.UsageSince(ctx, dayOf(m.opened), "")
	if err != nil {
		return nil, err
	}
	for _, u := range today {
		m.total(userDay{u.Day, u.User}).dollars += u.Dollars
	}
	for name, price := range m.settings.Providers {
		if price.Credit > 0 {
			if m.used[name], err = m.Store.SpentOnProvider(ctx, name, price.CreditSince.String()); err != nil {
				return nil, err
			}
		}
	}
	last, err := m.Store.LastMetered(ctx)
	// A sandbox stops itself once it has had no server for the grace period.
	m.unmetered = max(0, min(m.opened.Sub(last), o.Config.Pool.Grace.Std()))
	return m, err
}

// total needs m.mu held.
func (m *Meter) total(key userDay) *dayTotal {
	if m.days[key] == nil {
		m.days[key] = &dayTotal{models: map[string]bool{}}
	}
	return m.days[key]
}

// add needs m.mu held.
func (m *Meter) add(key userDay, usage api.UsageItem) {
	m.total(key).dollars += usage.Dollars
	m.hold(item{key, usage.Kind, usage.Name}, usage)
}

// hold keeps usage for the next flush. m.mu is held.
func (m *Meter) hold(key item, usage api.UsageItem) {
	held := m.pending[key]
	usage.Count += held.Count
	usage.InputTokens += held.InputTokens
	usage.OutputTokens += held.OutputTokens
	usage.Seconds += held.Seconds
	usage.Dollars += held.Dollars
	m.pending[key] = usage
}

// AddModel meters calls of a model, which its route has priced.
func (m *Meter) AddModel(user string, usage api.ModelUsage) {
	defer nudge(m.spending)
	m.mu.Lock()
	defer m.mu.Unlock()
	key := userDay{dayOf(m.Now()), user}
	if models := m.total(key).models; len(models) < maxModels {
		models[usage.Model] = true
	} else if !models[usage.Model] {
		usage.Model = "other"
	}
	m.add(key, api.UsageItem{
		Kind: api.UsageModel, Name: usage.Model, Count: usage.Calls, Dollars: usage.Dollars,
		InputTokens: usage.InputTokens + usage.CacheReadTokens + usage.CacheWriteTokens, OutputTokens: usage.OutputTokens,
	})
}

// AdmitSearch meters one web search, or refuses it.
func (m *Meter) AdmitSearch(user string) error {
	defer nudge(m.spending)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkSpend(user); err != nil {
		return err
	}
	m.add(userDay{dayOf(m.Now()), user}, api.UsageItem{Kind: api.UsageSearch, Count: 1, Dollars: m.settings.SearchPrice})
	return nil
}

func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Run writes usage behind, stops what has run past a spend cap and delivers alerts, until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	var deliveries sync.WaitGroup
	defer deliveries.Wait()
	if m.settings.Alerts.Webhook != "" {
		deliveries.Go(func() { m.deliverAlerts(ctx) })
	}
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-m.spending:
			time.Sleep(flushPause)
		}
		if err := m.Flush(ctx); err != nil && ctx.Err() == nil {
			m.Log.Warn("usage is kept in memory until it can be written", "error", fault.Describe(err))
		}
		m.stopOverspent()
	}
}

// Flush brings the store up to date, and raises the alerts that are due.
func (m *Meter) Flush(ctx context.Context) error {
	m.flushing.Lock()
	defer m.flushing.Unlock()
	now := m.Now()
	batch, due := m.takePending(now)
	if len(batch)+len(due) == 0 {
		return nil
	}
	var fresh []api.Alert
	err := m.Store.Write(ctx, func(tx *store.Tx) error {
		for key, usage := range batch {
			if err := tx.AddUsage(store.Usage{Day: key.day, User: key.user, UsageItem: usage}, now); err != nil {
				return err
			}
		}
		for _, alert := range due {
			if added, err := tx.AddAlert(alert, m.settings.Alerts.Webhook != ""); err != nil {
				return err
			} else if added {
				fresh = append(fresh, alert)
			}
		}
		return nil
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		for key, usage := range batch {
			m.hold(key, usage)
		}
		return fmt.Errorf("record usage: %w", err)
	}
	m.announce(due, fresh)
	for key := range m.days {
		if key.day < dayOf(now.Add(-time.Hour)) {
			delete(m.days, key)
			delete(m.raised, spendAlertID(key))
		}
	}
	return nil
}

func (m *Meter) takePending(now time.Time) (batch map[item]api.UsageItem, due []api.Alert) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, sandboxes := range m.running {
		for s := range sandboxes {
			s.accrue(now)
		}
	}
	batch, m.pending = m.pending, map[item]api.UsageItem{}
	return batch, m.dueAlerts(now)
}
