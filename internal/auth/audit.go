package auth

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/store"
)

const (
	keptEntries = 1_000_000
	maxPending  = 4096 // past it, Record waits for the disk
	maxField    = 256
	flushDelay  = 50 * time.Millisecond
)

// Audit is the log of who did what. Entries reach the disk in batches, within
// flushDelay, so that a command does not wait for a commit.
type Audit struct {
	store *store.Store
	log   *slog.Logger

	flushing sync.Mutex // keeps batches in order; taken before mu
	mu       sync.Mutex
	pending  []api.AuditEntry
}

// NewAudit returns the audit log of a store. Call Flush before closing the store.
func NewAudit(db *store.Store, log *slog.Logger) *Audit { return &Audit{store: db, log: log} }

// Record appends an entry, stamped with the time.
func (a *Audit) Record(entry api.AuditEntry) {
	entry.Time, entry.Session, entry.Detail = time.Now(), clip(entry.Session), clip(entry.Detail)
	a.mu.Lock()
	a.pending = append(a.pending, entry)
	waiting := len(a.pending)
	a.mu.Unlock()
	switch {
	case waiting == 1:
		time.AfterFunc(flushDelay, a.Flush)
	case waiting >= maxPending:
		a.Flush()
	}
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxField)], "\uFFFD") }

// Flush writes what has been recorded. Entries that the store refuses go to the server's log instead.
func (a *Audit) Flush() {
	a.flushing.Lock()
	defer a.flushing.Unlock()
	a.mu.Lock()
	batch := a.pending
	a.pending = nil
	a.mu.Unlock()
	if len(batch) == 0 {
		return
	}
	if err := a.store.Write(context.Background(), func(tx *store.Tx) error { return tx.AddAudit(batch, keptEntries) }); err != nil {
		for _, entry := range batch {
			a.log.Error("an audit entry was not stored", "entry", entry, "error", err)
		}
	}
}

// Read returns the entries that match, newest first.
func (a *Audit) Read(ctx context.Context, query api.AuditQuery) ([]api.AuditEntry, error) {
	a.Flush()
	query.User = plan.UserName(query.User)
	return a.store.Audit(ctx, query)
}
