package store

import (
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestOneWorkerClaimsATurnAndFencesOffTheLast(t *testing.T) {
	s, err := Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	write := func(apply func(*Tx) error) error { return s.Write(t.Context(), apply) }
	later := time.Now().Add(time.Minute)
	first := Turn{ID: "t", Owner: "member", Lease: 1, LeaseUntil: time.Now(), Record: []byte("{}")}
	if err := write(func(tx *Tx) error { return tx.AddTurn(first, time.Now()) }); err != nil {
		t.Fatal(err)
	}

	var claims atomic.Int32
	var workers sync.WaitGroup
	for range 20 {
		workers.Go(func() {
			if write(func(tx *Tx) error { return tx.ClaimTurn(first, later) }) == nil {
				claims.Add(1)
			}
		})
	}
	if workers.Wait(); claims.Load() != 1 {
		t.Errorf("%d workers claimed one turn", claims.Load())
	}
	for what, apply := range map[string]func(*Tx) error{
		"write": func(tx *Tx) error { return tx.UpdateTurn(first) },
		"renew": func(tx *Tx) error { return tx.RenewTurn("t", 1, later) },
	} {
		if err := write(apply); !errors.Is(err, ErrLeaseLost) {
			t.Errorf("the first worker could still %s: %v", what, err)
		}
	}

	seen, _, _ := s.Turn(t.Context(), "t")
	err = write(func(tx *Tx) error {
		return errors.Join(tx.RenewTurn("t", 2, later.Add(time.Second)), tx.ClaimTurn(seen, later))
	})
	if !errors.Is(err, ErrLeaseLost) {
		t.Errorf("a lease that had been renewed was claimed: %v", err)
	}
}
