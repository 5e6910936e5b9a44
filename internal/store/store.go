// Package store is the installation's SQLite database. Every write is durable
// when it returns, and writes that arrive together share one commit.
package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"

	"github.com/airlock-run/airlock/internal/fault"
)

//go:embed migrations/*.sql
var migrations embed.FS

const maxReaders = 4

// Store is an open database.
type Store struct {
	// Installation tells this home's sandboxes from any other's.
	Installation string
	// Key is the root of the tokens by which guests know this server.
	Key []byte

	path   string
	db     *sql.DB // for reading; every write goes through Write
	writer *writer
}

// Open opens the database at path, making or migrating it if need be.
func Open(ctx context.Context, path string) (s *Store, err error) {
	err = withReserve(path, func() (err error) {
		s, err = open(ctx, path)
		return err
	})
	return s, err
}

func open(ctx context.Context, path string) (_ *Store, err error) {
	// SQLite gives its journal files the mode of the database.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), touchPrivate(path)); err != nil {
			return nil, fault.New(fault.Unavailable, "make the database: %w", err).Fix("set AIRLOCK_HOME to a directory that you can write to")
		}
	}
	options := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(5000)", "journal_mode(wal)", "synchronous(full)", "foreign_keys(on)", "secure_delete(fast)"},
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(maxReaders + 1)
	db.SetMaxIdleConns(maxReaders + 1)
	s := &Store{path: path, db: db}
	defer func() {
		if err != nil {
			err = errors.Join(s.explain(err), s.Close())
		}
	}()
	if err := s.migrate(ctx); err != nil {
		return nil, err
	}
	if s.writer, err = newWriter(ctx, db); err != nil {
		return nil, err
	}
	return s, s.identify(ctx)
}

func touchPrivate(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	migrator, err := goose.NewProvider(goose.DialectSQLite3, s.db, files)
	if err != nil {
		return err
	}
	current, newest, err := migrator.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > newest {
		return fault.New(fault.Unsupported, "%s has format %d, and this airlock reads up to %d", s.path, current, newest).
			Fix("use the newer airlock that wrote it")
	}
	if current < newest {
		_, err = migrator.Up(ctx)
	}
	return err
}

func (s *Store) identify(ctx context.Context) error {
	const read = `SELECT id, key FROM installation`
	if err := s.db.QueryRowContext(ctx, read).Scan(&s.Installation, &s.Key); !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	return s.Write(ctx, func(tx *Tx) error {
		if _, err := tx.Exec(`INSERT INTO installation SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM installation)`,
			NewID()[:8], []byte(rand.Text())); err != nil {
			return err
		}
		return tx.QueryRow(read).Scan(&s.Installation, &s.Key)
	})
}

// NewID returns a random identifier of lower-case letters and digits.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error {
	var id string
	return s.explain(s.db.QueryRowContext(ctx, `SELECT id FROM installation`).Scan(&id))
}

// Close waits for the writes under way and closes the database.
func (s *Store) Close() error {
	if s.writer != nil {
		return errors.Join(s.writer.close(), s.db.Close())
	}
	return s.db.Close()
}

// explain adds the next step to the failures that an operator can mend.
func (s *Store) explain(err error) error {
	failure, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return err
	}
	switch failure.Code() & 0xff {
	case sqlitelib.SQLITE_BUSY, sqlitelib.SQLITE_LOCKED:
		return fault.New(fault.Unavailable, "the database %s is locked", s.path).Fix("close the program that holds it, then try again")
	case sqlitelib.SQLITE_FULL, sqlitelib.SQLITE_IOERR:
		return fault.New(fault.Exhausted, "the database %s cannot be written: %w", s.path, err).Fix("free some space on its disk, for instance with `airlock rm --force`, then try again")
	case sqlitelib.SQLITE_CORRUPT, sqlitelib.SQLITE_NOTADB:
		return fault.New(fault.Internal, "the database %s is damaged: %w", s.path, err).
			Fix("restore it from a backup or with sqlite3's .recover; the workspaces beside it are untouched")
	}
	return fmt.Errorf("database: %w", err)
}

// query runs a statement and reads each row with scan.
func (s *Store) query[T any](ctx context.Context, scan func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	rows, err := s.db.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, s.explain(err)
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return nil, s.explain(err)
		}
		all = append(all, item)
	}
	return all, s.explain(rows.Err())
}
