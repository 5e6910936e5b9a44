package store

import (
	"context"
	"database/sql"
)

// AddProvider records that a provider may hold resources of this installation.
func (tx *Tx) AddProvider(name string) error {
	_, err := tx.Exec(`INSERT OR IGNORE INTO providers VALUES (?)`, name)
	return err
}

// Providers lists the providers that AddProvider recorded.
func (s *Store) Providers(ctx context.Context) ([]string, error) {
	return s.query(ctx, func(rows *sql.Rows) (name string, err error) {
		err = rows.Scan(&name)
		return name, err
	}, `SELECT name FROM providers ORDER BY name`)
}
