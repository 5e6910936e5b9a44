package store

import (
	"context"
	"database/sql"
	"errors"
)

// PutEgressLog stores the JSON of what a session's gateway decided.
func (tx *Tx) PutEgressLog(session string, log []byte) error {
	_, err := tx.Exec(`INSERT OR REPLACE INTO egress_logs VALUES (?, ?)`, session, string(log))
	return err
}

// EgressLog returns what PutEgressLog stored, or an empty object.
func (s *Store) EgressLog(ctx context.Context, session string) (log []byte, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT log FROM egress_logs WHERE session = ?`, session).Scan(&log)
	if errors.Is(err, sql.ErrNoRows) {
		return []byte("{}"), nil
	}
	return log, s.explain(err)
}
