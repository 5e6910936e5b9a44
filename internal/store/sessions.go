package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/airlock-run/airlock/api"
)

// maxEvents bounds one session's log. The first keptEvents, which tell of its setup, never leave it.
const (
	maxEvents  = 10_000
	keptEvents = 100
)

// Session is a session's row. Package session owns the record's shape.
type Session struct {
	ID         string
	Owner      string
	Name       string
	RequestKey string
	State      api.State
	CreatedAt  time.Time
	Record     json.RawMessage
}

// PutSession inserts a session or updates its state and record.
func (tx *Tx) PutSession(s Session) error {
	_, err := tx.Exec(`
		INSERT INTO sessions VALUES (?, ?, nullif(?, ''), nullif(?, ''), ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET state = excluded.state, record = excluded.record`,
		s.ID, s.Owner, s.Name, s.RequestKey, string(s.State), s.CreatedAt.UnixNano(), string(s.Record))
	return err
}

// DeleteSession removes a session and everything that refers to it.
func (tx *Tx) DeleteSession(id string) error {
	_, err := tx.Exec(`DELETE FROM sessions WHERE id = ?`, id)
	return err
}

// Sessions returns every session.
func (s *Store) Sessions(ctx context.Context) ([]Session, error) {
	return s.query(ctx, func(rows *sql.Rows) (row Session, err error) {
		var created int64
		err = rows.Scan(&row.ID, &row.Owner, &row.Name, &row.RequestKey, &row.State, &created, (*[]byte)(&row.Record))
		row.CreatedAt = time.Unix(0, created)
		return row, err
	}, `SELECT id, owner, coalesce(name, ''), coalesce(request_key, ''), state, created_at, record FROM sessions`)
}

// AddEvent appends to a session's log.
func (tx *Tx) AddEvent(e api.Event) error {
	_, err := tx.Exec(`INSERT INTO events VALUES (?, ?, ?, ?, ?)`, e.Session, e.Seq, e.Time.UnixNano(), string(e.Type), e.Message)
	if err == nil && e.Seq > maxEvents {
		_, err = tx.Exec(`DELETE FROM events WHERE session = ? AND seq = ?`, e.Session, e.Seq-maxEvents+keptEvents)
	}
	return err
}

// Events returns a session's events after the one numbered after.
func (s *Store) Events(ctx context.Context, session string, after int64) ([]api.Event, error) {
	return s.query(ctx, func(rows *sql.Rows) (e api.Event, err error) {
		var at int64
		err = rows.Scan(&e.Seq, &at, &e.Type, &e.Message)
		e.Session, e.Time = session, time.Unix(0, at)
		return e, err
	}, `SELECT seq, time, type, message FROM events WHERE session = ? AND seq > ? ORDER BY seq`, session, after)
}

// PutSetupLog stores what a session's setup printed.
func (tx *Tx) PutSetupLog(session string, output []byte) error {
	_, err := tx.Exec(`INSERT OR REPLACE INTO setup_logs VALUES (?, coalesce(?, x''))`, session, output)
	return err
}

// SetupLog returns what a session's setup printed, which may be nothing.
func (s *Store) SetupLog(ctx context.Context, session string) (output []byte, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT output FROM setup_logs WHERE session = ?`, session).Scan(&output)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return output, s.explain(err)
}
