package quota

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/store"
)

const (
	webhookTimeout = 10 * time.Second
	firstRetry     = time.Second
	longestRetry   = 5 * time.Minute
	giveUpAfter    = 24 * time.Hour
)

func spendAlertID(key userDay) string { return "spend/" + key.day + "/" + key.user }

// dueAlerts needs both locks held.
func (m *Meter) dueAlerts(now time.Time) (due []api.Alert) {
	limits := m.settings.Alerts
	for key, total := range m.days {
		if total.dollars > limits.UserSpend && !m.raised[spendAlertID(key)] {
			due = append(due, api.Alert{
				ID: spendAlertID(key), Kind: api.AlertSpend, Time: now, User: key.user, Dollars: total.dollars, Threshold: limits.UserSpend,
				Text: fmt.Sprintf("%s has spent $%.2f on %s, more than $%.2f", key.user, total.dollars, key.day, limits.UserSpend),
			})
		}
	}
	for _, credit := range m.credits() {
		// Declaring new credit makes a new id, and so arms the alert again.
		id := fmt.Sprintf("credit/%s/%g/%s", credit.Provider, credit.Declared, m.settings.Providers[credit.Provider].CreditSince)
		if credit.Remaining < limits.Credit && !m.raised[id] {
			due = append(due, api.Alert{
				ID: id, Kind: api.AlertCredit, Time: now, Provider: credit.Provider, Dollars: credit.Remaining, Threshold: limits.Credit,
				Text: fmt.Sprintf("$%.2f is left of the $%.2f prepaid to %s, less than $%.2f", credit.Remaining, credit.Declared, credit.Provider, limits.Credit),
			})
		}
	}
	return due
}

// announce tells of those stored alerts that no server had raised before. Both locks are held.
func (m *Meter) announce(stored, fresh []api.Alert) {
	for _, alert := range stored {
		m.raised[alert.ID] = true
	}
	for _, alert := range fresh {
		m.Log.Warn("[alert] "+alert.Text, "kind", alert.Kind)
		m.alerts[alert.Kind]++
		nudge(m.alerting)
	}
}

// Alerts counts the alerts that this server has raised.
func (m *Meter) Alerts() map[api.AlertKind]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.alerts)
}

func (m *Meter) deliverAlerts(ctx context.Context) {
	for pause := firstRetry; ; {
		var retry <-chan time.Time
		if err := m.deliverPending(ctx); err == nil {
			pause = firstRetry
		} else if ctx.Err() == nil {
			m.Log.Warn("the alert webhook failed, and will be called again", "error", err)
			retry, pause = time.After(pause), min(2*pause, longestRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-m.alerting:
		case <-retry:
		}
	}
}

func (m *Meter) deliverPending(ctx context.Context) error {
	alerts, failure := m.Store.PendingAlerts(ctx)
	for _, alert := range alerts {
		err := m.post(ctx, alert)
		if err == nil || m.Now().Sub(alert.Time) > giveUpAfter {
			err = m.Store.Write(context.WithoutCancel(ctx), func(tx *store.Tx) error { return tx.SettleAlert(alert.ID) })
		}
		if err != nil {
			failure = err
		}
	}
	return failure
}

func (m *Meter) post(ctx context.Context, alert api.Alert) error {
	body, err := json.Marshal(alert)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.settings.Alerts.Webhook, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	client := http.Client{
		Transport: m.Transport, Timeout: webhookTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // without the URL, which is often a secret
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}
