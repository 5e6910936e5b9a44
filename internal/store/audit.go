package store

import (
	"context"
	"database/sql"
	"math"
	"time"

	"github.com/airlock-run/airlock/api"
)

// AddAudit appends to the audit log, and drops all but its newest keep entries.
func (tx *Tx) AddAudit(entries []api.AuditEntry, keep int) error {
	for _, e := range entries {
		if _, err := tx.Exec(`INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)`,
			e.Time.UnixMilli(), e.User, e.Token, e.Address, e.Action, e.Session, e.Detail, e.Outcome); err != nil {
			return err
		}
	}
	_, err := tx.Exec(`DELETE FROM audit WHERE seq <= (SELECT max(seq) FROM audit) - ?`, keep)
	return err
}

// Audit returns the entries that match, newest first.
func (s *Store) Audit(ctx context.Context, q api.AuditQuery) ([]api.AuditEntry, error) {
	if q.Before == 0 {
		q.Before = math.MaxInt64
	}
	return s.query(ctx, func(rows *sql.Rows) (e api.AuditEntry, err error) {
		var at int64
		err = rows.Scan(&e.Seq, &at, &e.User, &e.Token, &e.Address, &e.Action, &e.Session, &e.Detail, &e.Outcome)
		e.Time = time.UnixMilli(at)
		return e, err
	}, `SELECT seq, time, user, token, address, action, session, detail, outcome FROM audit
		WHERE seq < ?1 AND ?2 IN ('', user) AND ?3 IN ('', session) ORDER BY seq DESC LIMIT ?4`, q.Before, q.User, q.Session, q.Limit)
}
