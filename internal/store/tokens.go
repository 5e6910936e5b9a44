package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/airlock-run/airlock/api"
)

// Token is a token's row.
type Token struct {
	api.Token
	Hash []byte
}

// PutToken inserts a token, or records that it was revoked.
func (tx *Tx) PutToken(t Token) error {
	_, err := tx.Exec(`INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET revoked_at = excluded.revoked_at`,
		t.ID, t.Hash, t.User, t.Admin, t.CreatedAt.UnixMilli(), optionalMillis(t.ExpiresAt), optionalMillis(t.RevokedAt))
	return err
}

// Tokens returns every token, oldest first.
func (s *Store) Tokens(ctx context.Context) ([]Token, error) {
	return s.query(ctx, func(rows *sql.Rows) (t Token, err error) {
		var created, expires, revoked sql.NullInt64
		err = rows.Scan(&t.ID, &t.Hash, &t.User, &t.Admin, &created, &expires, &revoked)
		t.CreatedAt, t.ExpiresAt, t.RevokedAt = optionalTime(created), optionalTime(expires), optionalTime(revoked)
		return t, err
	}, `SELECT id, hash, user, admin, created_at, expires_at, revoked_at FROM tokens ORDER BY created_at, id`)
}

func optionalMillis(t time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: t.UnixMilli(), Valid: !t.IsZero()}
}

func optionalTime(millis sql.NullInt64) time.Time {
	if !millis.Valid {
		return time.Time{}
	}
	return time.UnixMilli(millis.Int64)
}
