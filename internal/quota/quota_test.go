package quota

import (
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/store"
)

// fixture is a meter on a real store, with a clock that starts at 23:00 UTC in another zone.
type fixture struct {
	*Meter
	t       *testing.T
	elapsed atomic.Int64
}

func settingsOf(t *testing.T, toml string) *config.Config {
	settings := config.Default(true)
	if err := config.DecodeTOML("test", []byte(toml), &settings); err != nil {
		t.Fatal(err)
	}
	return &settings
}

func newFixture(t *testing.T, toml string) *fixture {
	db, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	f := &fixture{t: t, Meter: &Meter{Store: db, Log: slog.New(slog.DiscardHandler)}}
	start := time.Date(2030, 5, 1, 23, 0, 0, 0, time.UTC).In(time.FixedZone("east", 9*3600))
	f.Now = func() time.Time { return start.Add(time.Duration(f.elapsed.Load())) }
	f.restart(toml)
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) restart(toml string) {
	options := f.Options
	options.Config = settingsOf(f.t, toml)
	var err error
	f.Meter, err = Open(f.t.Context(), options)
	f.check(err)
}

func (f *fixture) pass(d time.Duration) { f.elapsed.Add(int64(d)) }

// turns returns how many of n are admitted.
func (f *fixture) turns(n int, user, profile string) (admitted int) {
	f.check(f.Store.Write(f.t.Context(), func(tx *store.Tx) error {
		for range n {
			if err := f.AdmitTurn(tx, user, profile); err == nil {
				admitted++
			} else if !fault.Is(err, fault.Exhausted) {
				return err
			}
		}
		return nil
	}))
	return admitted
}

func (f *fixture) report() api.UsageReport {
	report, err := f.Report(f.t.Context(), plan.Operator, api.UsageQuery{All: true, Days: 30})
	f.check(err)
	return report
}

func TestTurnCaps(t *testing.T) {
	f := newFixture(t, "[quota.users]\nother = 'pro'\nBarred = 'none'\n[quota.plans.none]\nturns = 0")
	for _, c := range []struct {
		user, profile string
		want          int
	}{
		{"member", "a", 30}, {"member", "b", 30}, {"member", "c", 30}, {"member", "d", 30}, {"member", "e", 0},
		{"other", "a", 200}, {"other", "b", 100}, {"barred", "a", 0}, {"local", "a", 310},
	} {
		if got := f.turns(310, c.user, c.profile); got != c.want {
			t.Errorf("%s had %d turns in %s, want %d", c.user, got, c.profile, c.want)
		}
	}
	own, err := f.Report(t.Context(), plan.Caller{User: "member"}, api.UsageQuery{User: "Member", Days: 1})
	if err != nil || len(own.Days) != 1 {
		t.Errorf("a name in another case has the usage %+v, %v", own, err)
	}
	f.pass(time.Hour - time.Second)
	before := f.turns(1, "member", "a")
	f.pass(time.Second)
	if after := f.turns(31, "member", "a"); before != 0 || after != 30 {
		t.Errorf("%d turns just before midnight UTC and %d at it", before, after)
	}
}

func TestACheckThatFailsRefuses(t *testing.T) {
	f := newFixture(t, "")
	err := f.Store.Write(t.Context(), func(tx *store.Tx) error {
		if _, err := tx.Exec(`DROP TABLE usage`); err != nil {
			return nil
		}
		return f.AdmitTurn(tx, "member", "a")
	})
	if err == nil {
		t.Error("a turn was admitted that could not be counted")
	}
}

func TestSandboxTimeIsPricedCappedAndSplitAtMidnight(t *testing.T) {
	const settings = "[quota.plans.free]\nsandboxes = 2\nspend = 3\n[quota.providers.cloud]\nhourly = 2"
	f := newFixture(t, settings)
	stops := 0
	start := func(provider string) (*Sandbox, error) {
		s := &Sandbox{User: "member", Provider: provider, Stop: func() { stops++ }}
		return s, f.AdmitSandbox(s)
	}
	_, err := start("cloud")
	f.check(err)
	free, err := start("native")
	f.check(err)
	if _, err := start("native"); !fault.Is(err, fault.Exhausted) {
		t.Errorf("a third sandbox: %v", err)
	}

	f.pass(3 * time.Hour)
	days := f.report().Days
	if len(days) != 2 || days[0].Day != "2030-05-01" || days[0].SandboxSeconds != 2*3600 || days[0].Dollars != 2 || days[1].Dollars != 4 {
		t.Errorf("got %+v", days)
	}
	if f.stopOverspent(); stops != 1 {
		t.Errorf("%d sandboxes were stopped past the spend cap, want only the one that costs money", stops)
	}
	free.Release()

	f.pass(6 * time.Minute)
	f.restart(settings)
	if _, err := start("native"); err == nil || !strings.Contains(err.Error(), "$4.00") {
		t.Errorf("after a restart, past the spend cap: %v", err)
	}
	f.check(f.AdmitSandbox(&Sandbox{User: "member", Provider: "cloud", Adopted: true}))
	if got := f.report().Days[1].Dollars; math.Abs(got-4.2) > 1e-9 {
		t.Errorf("with the time between two servers, the day cost $%v", got)
	}
}

func TestAlertsAreRaisedOnceAndDeliveredDespiteFailures(t *testing.T) {
	delivered := make(chan api.Alert, 10)
	var calls atomic.Int32
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var alert api.Alert
		if calls.Add(1) == 1 || json.NewDecoder(r.Body).Decode(&alert) != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		delivered <- alert
	}))
	defer hook.Close()
	settings := "[quota.alerts]\nwebhook = '" + hook.URL + "'\n[quota.providers.e2b]\ncredit = 25.1\n"
	f := newFixture(t, settings)
	raised := func(spend, credit int) {
		t.Helper()
		f.check(f.Flush(t.Context()))
		if got := f.Alerts(); got[api.AlertSpend] != spend || got[api.AlertCredit] != credit {
			t.Fatalf("got %v, want %d about spend and %d about credit", got, spend, credit)
		}
	}
	spend := func(dollars float64) { f.AddModel("member", api.ModelUsage{Model: "m", Calls: 1, Dollars: dollars}) }

	spend(2)
	raised(0, 0)
	spend(0.01)
	raised(1, 0)
	box := &Sandbox{User: "other", Provider: "e2b"} // at the built-in price
	f.check(f.AdmitSandbox(box))
	f.pass(40 * time.Minute)
	box.Release()
	spend(5)
	raised(1, 1)

	f.restart(settings)
	spend(5)
	raised(0, 0)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	first, second := <-delivered, <-delivered
	stop()
	running.Wait()
	if first.Kind == second.Kind || first.User+second.User != "member" || first.Provider+second.Provider != "e2b" {
		t.Errorf("delivered %+v and %+v", first, second)
	}

	f.pass(time.Hour)
	spend(3)
	raised(1, 0)
	f.restart(settings + "credit_since = 2030-05-02")
	if credits := f.report().Credits; len(credits) != 1 || credits[0].Remaining != 25.1 {
		t.Errorf("after a top-up: %+v", credits)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for toml, want := range map[string]string{
		"[quota.users]\nada = 'gold'":              `no plan "gold"`,
		"[quota.users]\nada = 'pro'\nAda = 'free'": "twice",
		"[quota.plans.free]\nspend = nan":          "not finite",
		"[quota.plans.x]\nturns = -1":              "negative",
		"[quota.providers.cloud]\ncredit = 10":     "no price",
		"[quota.alerts]\nwebhook = 'host/path'":    "not an http",
	} {
		if err := CheckSettings(&settingsOf(t, toml).Quota); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", toml, err)
		}
	}
}
