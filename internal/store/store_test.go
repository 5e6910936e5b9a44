package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

func openAt(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func sessionRow(id string) Session {
	return Session{ID: id, Owner: "o", State: api.StateReady, CreatedAt: time.Now(), Record: []byte("{}")}
}

func TestAFailedWriteSpoilsNoOtherInItsBatch(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd name?#", "airlock.db")
	s := openAt(t, path)
	refused := errors.New("refused")
	var writers sync.WaitGroup
	for i := range 100 {
		writers.Go(func() {
			var want error
			if i%2 == 1 {
				want = refused
			}
			err := s.Write(t.Context(), func(tx *Tx) error { return errors.Join(tx.PutSession(sessionRow(strconv.Itoa(i))), want) })
			if !errors.Is(err, want) {
				t.Errorf("write %d: got %v, want %v", i, err, want)
			}
		})
	}
	writers.Wait()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}

	reopened := openAt(t, path)
	defer reopened.Close()
	rows, err := reopened.Sessions(t.Context())
	if err != nil || len(rows) != 50 {
		t.Errorf("got %d sessions, %v; want 50", len(rows), err)
	}
	if reopened.Installation != s.Installation || !bytes.Equal(reopened.Key, s.Key) {
		t.Error("the installation changed its identity")
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the database is not private: %v, %v", info, err)
	}
}

func TestEventLogIsBoundedAndKeepsItsStart(t *testing.T) {
	s := openAt(t, filepath.Join(t.TempDir(), "db"))
	defer s.Close()
	err := s.Write(t.Context(), func(tx *Tx) error {
		err := tx.PutSession(sessionRow("a"))
		for seq := int64(1); err == nil && seq <= maxEvents+50; seq++ {
			err = tx.AddEvent(api.Event{Session: "a", Seq: seq, Type: api.EventNotice})
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	events, err := s.Events(t.Context(), "a", 0)
	if err != nil || len(events) != maxEvents || events[0].Seq != 1 || events[maxEvents-1].Seq != maxEvents+50 {
		t.Errorf("got %d events, %v", len(events), err)
	}
}

func TestUnreadableDatabasesAreLeftAlone(t *testing.T) {
	damaged := filepath.Join(t.TempDir(), "db")
	junk := bytes.Repeat([]byte("junk"), 4096)
	if err := os.WriteFile(damaged, junk, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), damaged); err == nil || !strings.Contains(fault.Describe(err), "restore it") {
		t.Errorf("a damaged database gave %v", err)
	}
	if after, _ := os.ReadFile(damaged); !bytes.Equal(after, junk) {
		t.Error("the damaged database was changed")
	}

	newer := filepath.Join(t.TempDir(), "db")
	s := openAt(t, newer)
	err := s.Write(t.Context(), func(tx *Tx) error {
		return tx.run(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`)
	})
	if err = errors.Join(err, s.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), newer); !fault.Is(err, fault.Unsupported) {
		t.Errorf("a newer database gave %v", err)
	}
}
