package session

import (
	"slices"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
)

// Tends reports whether this server looks after an owner's sessions, turns and caches. The per-user
// server leaves those of serve's users as it finds them, since it lacks the file, the flags and the
// environment that serve judges them by. Only an explicit park or removal changes them.
func (m *Manager) Tends(owner string) bool { return m.config.Shared || owner == plan.Operator.User }

func (m *Manager) tended() []*Session {
	return slices.DeleteFunc(m.all(), func(s *Session) bool { return !m.Tends(s.owner) })
}

func (s *Session) checkTended() error {
	if s.m.Tends(s.owner) {
		return nil
	}
	return fault.New(fault.Conflict, "session %s belongs to %s, a user of `airlock serve`, which is not running", s.id, s.owner).
		Fix("start `airlock serve` again, with its usual settings")
}
