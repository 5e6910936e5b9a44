package store

import (
	"context"
	"encoding/json"
)

// Reusable is a kind of thing that outlives the session that made it. The JSON of T is a stored format.
type Reusable[T any] string

// Put inserts a record or replaces the one of its name.
func (kind Reusable[T]) Put(tx *Tx, name string, record T) error {
	encoded, err := json.Marshal(record)
	if err == nil {
		_, err = tx.Exec(`INSERT OR REPLACE INTO reusables VALUES (?, ?, ?)`, string(kind), name, string(encoded))
	}
	return err
}

// Delete removes a record, if there is one.
func (kind Reusable[T]) Delete(tx *Tx, name string) error {
	_, err := tx.Exec(`DELETE FROM reusables WHERE kind = ? AND name = ?`, string(kind), name)
	return err
}

// All returns every record of the kind.
func (kind Reusable[T]) All(ctx context.Context, s *Store) ([]T, error) {
	return s.query(ctx, scanJSON[T], `SELECT record FROM reusables WHERE kind = ?`, string(kind))
}

// Has reports whether there is a record of a name.
func (kind Reusable[T]) Has(ctx context.Context, s *Store, name string) (bool, error) {
	found, err := s.query(ctx, scanJSON[T], `SELECT record FROM reusables WHERE kind = ? AND name = ?`, string(kind), name)
	return len(found) > 0, err
}
