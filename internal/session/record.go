package session

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/store"
)

// record is what outlives the server. Its JSON is a stored format: fields may be
// added, and any other change needs a migration. Its maps and slices are
// replaced, never changed in place, so a copy can be read without a lock.
type record struct {
	Plan      plan.Plan         `json:"plan"`
	Digest    string            `json:"digest,omitempty"` // of the order, to tell a retry from a reused idempotency key
	Labels    map[string]string `json:"labels,omitempty"`
	Retention api.Retention     `json:"retention"`

	// Granted is Plan as it was before a change of its profile cut it down, if one ever has.
	Granted *plan.Plan `json:"granted,omitempty"`
	Cuts    []string   `json:"cuts,omitempty"`

	Image    provider.Image `json:"image"`
	Controls []api.Control  `json:"controls"`
	Volume   string         `json:"volume,omitempty"`
	Layer    string         `json:"layer,omitempty"`
	Sandbox  string         `json:"sandbox,omitempty"`
	Exported exported       `json:"exported,omitzero"`
	Files    files          `json:"files,omitzero"`

	// Pristine is a time before the agent phase, and after its image's files were made.
	Pristine time.Time `json:"pristine,omitzero"`

	Term  Term  `json:"term,omitzero"`
	Notes Notes `json:"notes,omitempty"`

	Spend []api.ModelUsage `json:"spend,omitempty"`

	Reason   string       `json:"reason,omitempty"`
	Removing bool         `json:"removing,omitempty"` // removal failed halfway, and the sweep retries it
	Timings  []api.Timing `json:"timings,omitempty"`
	LastSeq  int64        `json:"last_seq"`
	UsedAt   time.Time    `json:"used_at"`
}

// view returns the session's state and a copy of its record.
func (s *Session) view() (api.State, record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.rec
}

// update changes the session in memory. Nothing of it is durable before save.
func (s *Session) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// save writes the record and the new events, and whatever also writes, in one
// commit. It carries on when ctx is cancelled: what has happened must be recorded.
func (s *Session) save(ctx context.Context, also ...func(*store.Tx) error) error {
	s.saving.Lock()
	defer s.saving.Unlock()

	s.mu.Lock()
	state, rec, events, removed := s.state, s.rec, slices.Clip(s.unsaved), s.removed
	s.mu.Unlock()
	if removed {
		return nil
	}
	encoded, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	also = append(also, s.writeTraffic())
	err = s.m.db.Write(context.WithoutCancel(ctx), func(tx *store.Tx) error {
		err := tx.PutSession(store.Session{
			ID: s.id, Owner: s.owner, Name: s.name, RequestKey: s.requestKey, State: state, CreatedAt: s.created, Record: encoded,
		})
		for i := 0; err == nil && i < len(events); i++ {
			err = tx.AddEvent(events[i])
		}
		for i := 0; err == nil && i < len(also); i++ {
			err = also[i](tx)
		}
		return err
	})
	if err != nil {
		return err
	}
	s.stored = true
	s.update(func() {
		s.unsaved = slices.Clone(s.unsaved[len(events):])
		s.announce()
	})
	return nil
}

// erase deletes the session's record and forgets the session.
func (s *Session) erase(ctx context.Context) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.stored { // else whatever kept it out of the database would keep it from going
		if err := s.m.db.WriteRemoval(context.WithoutCancel(ctx), func(tx *store.Tx) error { return tx.DeleteSession(s.id) }); err != nil {
			return err
		}
	}
	s.forget()
	return nil
}

func (s *Session) forget() {
	s.update(func() {
		s.removed = true
		s.awaitTerm(0)
		s.announce()
		s.reschedule()
	})
	s.m.unregister(s)
}
