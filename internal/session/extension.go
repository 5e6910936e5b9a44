package session

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// HelperTag starts the tag of a process that a higher layer keeps in the sandbox, such
// as an interpreter. Started through a Lease, it does not keep the session from being idle.
const HelperTag = "helper-"

// Busy shows the session as running until end is called, for work that a helper does.
func (s *Session) Busy() (end func()) { return s.beginCommand() }

// Local returns the session's one value of type T, which starts as zero. It lets a
// higher layer keep state in memory for just as long as the session is there.
func (s *Session) Local[T any]() *T {
	value, ok := s.locals.Load((*T)(nil))
	if !ok {
		value, _ = s.locals.LoadOrStore((*T)(nil), new(T))
	}
	return value.(*T)
}

// Note names a value that a higher layer stores with a session. The JSON of T is a stored format.
type Note[T any] string

// Get returns the session's note, or zero if it has none.
func (n Note[T]) Get(s *Session) (value T, err error) {
	_, rec := s.view()
	if encoded, ok := rec.Notes[string(n)]; ok {
		if err := json.Unmarshal(encoded, &value); err != nil {
			return value, fmt.Errorf("read the %s of session %s: %w", string(n), s.id, err)
		}
	}
	return value, nil
}

// Notes holds a session's notes.
type Notes map[string]json.RawMessage

// Of returns notes that hold just this value, for a new session.
func (n Note[T]) Of(value T) (Notes, error) {
	encoded, err := json.Marshal(value)
	return Notes{string(n): encoded}, err
}

// Set replaces the session's note, and returns once that is durable.
func (n Note[T]) Set(ctx context.Context, s *Session, value T) error {
	changed, err := n.Of(value)
	if err != nil {
		return err
	}
	s.update(func() {
		notes := Notes{}
		maps.Copy(notes, s.rec.Notes)
		maps.Copy(notes, changed)
		s.rec.Notes = notes
	})
	return s.save(ctx)
}

// Noted returns the sessions, of every owner, that have the note.
func (n Note[T]) Noted(m *Manager) []*Session {
	return slices.DeleteFunc(m.all(), func(s *Session) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.rec.Notes[string(n)] == nil
	})
}
