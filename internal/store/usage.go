package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/airlock-run/airlock/api"
)

// Usage is one item of one user's day.
type Usage struct {
	Day, User string
	api.UsageItem
}

// AddUsage adds to an item's totals.
func (tx *Tx) AddUsage(u Usage, at time.Time) error {
	_, err := tx.Exec(`
		INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT DO UPDATE SET count = count + excluded.count, input_tokens = input_tokens + excluded.input_tokens,
			output_tokens = output_tokens + excluded.output_tokens, seconds = seconds + excluded.seconds,
			dollars = dollars + excluded.dollars, metered_at = excluded.metered_at`,
		u.Day, u.User, string(u.Kind), u.Name, u.Count, u.InputTokens, u.OutputTokens, u.Seconds, u.Dollars, at.UnixMilli())
	return err
}

// TurnsOn returns how many turns a user has started on a day, in all and in one profile.
func (tx *Tx) TurnsOn(day, user, profile string) (all, inProfile int, err error) {
	err = tx.QueryRow(`
		SELECT coalesce(sum(count), 0), coalesce(sum(count) FILTER (WHERE name = ?), 0)
		FROM usage WHERE day = ? AND user = ? AND kind = ?`, profile, day, user, string(api.UsageTurn)).Scan(&all, &inProfile)
	return all, inProfile, err
}

// UsageSince returns the items from a day on, in order of day and user. An empty user stands for all.
func (s *Store) UsageSince(ctx context.Context, day, user string) ([]Usage, error) {
	return s.query(ctx, func(rows *sql.Rows) (u Usage, err error) {
		err = rows.Scan(&u.Day, &u.User, &u.Kind, &u.Name, &u.Count, &u.InputTokens, &u.OutputTokens, &u.Seconds, &u.Dollars)
		return u, err
	}, `SELECT day, user, kind, name, count, input_tokens, output_tokens, seconds, dollars
		FROM usage WHERE day >= ?1 AND ?2 IN ('', user) ORDER BY day, user, kind, name`, day, user)
}

// SpentOnProvider returns what a provider's sandboxes have cost from a day on.
func (s *Store) SpentOnProvider(ctx context.Context, provider, day string) (dollars float64, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT total(dollars) FROM usage WHERE day >= ? AND kind = ? AND name = ?`,
		day, string(api.UsageSandbox), provider).Scan(&dollars)
	return dollars, s.explain(err)
}

// LastMetered returns when usage was last added, or the start of 1970.
func (s *Store) LastMetered(ctx context.Context) (time.Time, error) {
	var at int64
	err := s.db.QueryRowContext(ctx, `SELECT coalesce(max(metered_at), 0) FROM usage WHERE day = (SELECT max(day) FROM usage)`).Scan(&at)
	return time.UnixMilli(at), s.explain(err)
}

// AddAlert records an alert, unless one with its id was ever raised.
func (tx *Tx) AddAlert(alert api.Alert, pending bool) (added bool, err error) {
	body, err := json.Marshal(alert)
	if err != nil {
		return false, err
	}
	return changedAny(tx.Exec(`INSERT OR IGNORE INTO alerts VALUES (?, ?, ?)`, alert.ID, string(body), pending))
}

// SettleAlert records that an alert needs no more delivering.
func (tx *Tx) SettleAlert(id string) error {
	_, err := tx.Exec(`UPDATE alerts SET pending = 0 WHERE id = ?`, id)
	return err
}

// PendingAlerts returns the alerts that the webhook has yet to take.
func (s *Store) PendingAlerts(ctx context.Context) ([]api.Alert, error) {
	return s.query(ctx, scanJSON[api.Alert], `SELECT body FROM alerts WHERE pending`)
}

func scanJSON[T any](rows *sql.Rows) (value T, err error) {
	var encoded []byte
	if err := rows.Scan(&encoded); err != nil {
		return value, err
	}
	err = json.Unmarshal(encoded, &value)
	return value, err
}

func changedAny(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}
