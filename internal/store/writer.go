package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/airlock-run/airlock/internal/fault"
)

// Tx is a transaction under way. Its statements are prepared once and kept.
type Tx struct {
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
}

// Exec runs a statement that returns no rows.
func (tx *Tx) Exec(statement string, args ...any) (sql.Result, error) {
	stmt, ok := tx.prepared[statement]
	if !ok {
		var err error
		if stmt, err = tx.conn.PrepareContext(context.Background(), statement); err != nil {
			return nil, err
		}
		tx.prepared[statement] = stmt
	}
	return stmt.Exec(args...)
}

// QueryRow runs a statement that returns one row. The caller must call Scan.
func (tx *Tx) QueryRow(statement string, args ...any) *sql.Row {
	return tx.conn.QueryRowContext(context.Background(), statement, args...)
}

func (tx *Tx) run(statement string) error {
	_, err := tx.Exec(statement)
	return err
}

type write struct {
	apply func(*Tx) error
	err   error
	done  chan struct{}
}

// writer owns the one connection that writes.
type writer struct {
	tx      Tx
	queue   chan *write
	stop    chan struct{}
	stopped chan struct{}
}

func newWriter(ctx context.Context, db *sql.DB) (*writer, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	w := &writer{
		tx:      Tx{conn: conn, prepared: map[string]*sql.Stmt{}},
		queue:   make(chan *write),
		stop:    make(chan struct{}),
		stopped: make(chan struct{}),
	}
	go w.loop()
	return w, nil
}

// Write applies a change atomically and returns once it is on disk. If apply
// fails, nothing of it is kept. ctx covers only the wait for a turn, so the
// result is never in doubt. apply must be quick and must not call Write.
func (s *Store) Write(ctx context.Context, apply func(*Tx) error) error {
	job := &write{apply: apply, done: make(chan struct{})}
	select {
	case s.writer.queue <- job:
		<-job.done
		return s.explain(job.err)
	case <-s.writer.stop:
		return fault.New(fault.Unavailable, "the server is stopping").Fix("try again")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (w *writer) loop() {
	defer close(w.stopped)
	for {
		select {
		case first := <-w.queue:
			batch := w.gather(first)
			err := w.commit(batch)
			for _, job := range batch {
				if job.err == nil {
					job.err = err
				}
				close(job.done)
			}
		case <-w.stop:
			return
		}
	}
}

// gather takes the writes that queued up during the previous commit.
func (w *writer) gather(first *write) []*write {
	const maxBatch = 256
	batch := []*write{first}
	for len(batch) < maxBatch {
		select {
		case job := <-w.queue:
			batch = append(batch, job)
		default:
			return batch
		}
	}
	return batch
}

func (w *writer) commit(batch []*write) (err error) {
	tx := &w.tx
	if err := tx.run(`BEGIN IMMEDIATE`); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = tx.run(`ROLLBACK`) // some failures have rolled back already
		}
	}()
	for _, job := range batch {
		if err := tx.run(`SAVEPOINT job`); err != nil {
			return err
		}
		if job.err = job.apply(tx); job.err != nil && tx.run(`ROLLBACK TO job`) != nil {
			return job.err
		}
		if err := tx.run(`RELEASE job`); err != nil {
			return err
		}
	}
	return tx.run(`COMMIT`)
}

func (w *writer) close() error {
	close(w.stop)
	<-w.stopped
	var err error
	for _, stmt := range w.tx.prepared {
		err = errors.Join(err, stmt.Close())
	}
	return errors.Join(err, w.tx.conn.Close())
}
