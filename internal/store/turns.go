package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// ErrLeaseLost refuses a write by a worker whose turn has been claimed by another, or removed.
var ErrLeaseLost = errors.New("the turn is no longer this worker's")

// Turn is a turn's row. Package turn owns the shapes of its record and its steps.
type Turn struct {
	ID, Owner, Session string
	Lease              int
	LeaseUntil         time.Time // zero once it has ended
	Record             json.RawMessage
}

const turnColumns = `id, owner, coalesce(session, ''), lease, coalesce(lease_until, 0), record`

func scanTurn(rows *sql.Rows) (t Turn, err error) {
	var until int64
	if err = rows.Scan(&t.ID, &t.Owner, &t.Session, &t.Lease, &until, (*[]byte)(&t.Record)); until != 0 {
		t.LeaseUntil = time.UnixMilli(until)
	}
	return t, err
}

// AddTurn inserts a turn, unless its session has one under way.
func (tx *Tx) AddTurn(t Turn, created time.Time) error {
	if t.Session != "" {
		var other string
		err := tx.QueryRow(`SELECT id FROM turns WHERE session = ? AND lease_until IS NOT NULL`, t.Session).Scan(&other)
		if err == nil {
			return fault.New(fault.Conflict, "session %s is in the middle of turn %s", t.Session, other).
				Fix("wait for it, or run `airlock turn cancel %s`", other)
		} else if !errors.Is(err, sql.ErrNoRows) {
			return err
		}
	}
	_, err := tx.Exec(`INSERT INTO turns VALUES (NULL, ?, ?, nullif(?, ''), ?, ?, ?, ?)`,
		t.ID, t.Owner, t.Session, t.Lease, t.LeaseUntil.UnixMilli(), created.UnixMilli(), string(t.Record))
	return err
}

// UpdateTurn writes a turn's record and the end of its lease, if the lease is still t's.
func (tx *Tx) UpdateTurn(t Turn) error {
	until := sql.NullInt64{Int64: t.LeaseUntil.UnixMilli(), Valid: !t.LeaseUntil.IsZero()}
	return held(tx.Exec(`UPDATE turns SET record = ?, lease_until = ? WHERE id = ? AND lease = ?`, string(t.Record), until, t.ID, t.Lease))
}

// RenewTurn extends a lease on a turn that has not ended.
func (tx *Tx) RenewTurn(id string, lease int, until time.Time) error {
	return held(tx.Exec(`UPDATE turns SET lease_until = iif(lease_until IS NULL, NULL, ?) WHERE id = ? AND lease = ?`, until.UnixMilli(), id, lease))
}

// ClaimTurn takes the next lease on a turn, if the turn is still as it was seen.
func (tx *Tx) ClaimTurn(seen Turn, until time.Time) error {
	return held(tx.Exec(`UPDATE turns SET lease = lease + 1, lease_until = ? WHERE id = ? AND lease = ? AND lease_until = ?`,
		until.UnixMilli(), seen.ID, seen.Lease, seen.LeaseUntil.UnixMilli()))
}

func held(result sql.Result, err error) error {
	if changed, err := changedAny(result, err); changed || err != nil {
		return err
	}
	return ErrLeaseLost
}

// AddTurnStep appends to a turn's steps.
func (tx *Tx) AddTurnStep(turn string, seq int, step json.RawMessage) error {
	_, err := tx.Exec(`INSERT INTO turn_steps VALUES (?, ?, ?)`, turn, seq, string(step))
	return err
}

// DeleteTurnsBefore removes old turns that have ended: an owner's or, without one, everyone's. Those of a session go only with it.
func (tx *Tx) DeleteTurnsBefore(cutoff time.Time, owner string) error {
	_, err := tx.Exec(`DELETE FROM turns WHERE session IS NULL AND lease_until IS NULL AND created_at < ? AND ? IN ('', owner)`, cutoff.UnixMilli(), owner)
	return err
}

// Turn returns the turn with an id, if there is one.
func (s *Store) Turn(ctx context.Context, id string) (_ Turn, found bool, _ error) {
	turns, err := s.query(ctx, scanTurn, `SELECT `+turnColumns+` FROM turns WHERE id = ?`, id)
	if len(turns) == 0 {
		return Turn{}, false, err
	}
	return turns[0], true, err
}

// Turns returns a session's turns or, without a session, an owner's: newest first, and older than before if that is set.
func (s *Store) Turns(ctx context.Context, owner, session, before string, limit int) ([]Turn, error) {
	column, value := "owner", owner
	if session != "" {
		column, value = "session", session
	}
	return s.query(ctx, scanTurn, `SELECT `+turnColumns+` FROM turns WHERE `+column+` = ?1
		AND (?2 = '' OR seq < (SELECT seq FROM turns WHERE id = ?2)) ORDER BY seq DESC LIMIT ?3`, value, before, limit)
}

// TurnsUnderWay returns the turns that have not ended.
func (s *Store) TurnsUnderWay(ctx context.Context) ([]Turn, error) {
	return s.query(ctx, scanTurn, `SELECT `+turnColumns+` FROM turns INDEXED BY turns_under_way WHERE lease_until IS NOT NULL`)
}

// TurnSteps returns a turn's steps after the one numbered after.
func (s *Store) TurnSteps[Step any](ctx context.Context, turn string, after int) ([]Step, error) {
	return s.query(ctx, scanJSON[Step], `SELECT step FROM turn_steps WHERE turn = ? AND seq > ? ORDER BY seq`, turn, after)
}
