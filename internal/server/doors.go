package server

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// doorHost gives the E2B door and the console the limits, the metrics and the audit log of every other route.
type doorHost struct{ *Server }

func (s doorHost) Enter(user string, long bool, cancel context.CancelCauseFunc) (leave func(), err error) {
	done, err := s.limits.admit(user)
	if err != nil {
		return nil, later{err}
	}
	if !s.traffic.enter() {
		done()
		return nil, errDraining
	}
	finish := func() {}
	if long {
		finish = s.traffic.resumable(cancel)
	}
	return func() { finish(); s.traffic.leave(); done() }, nil
}

func (doorHost) Status(kind fault.Kind) int { return statusOf(kind) }

func (s doorHost) Record(entry api.AuditEntry, audited bool, took time.Duration, err error) {
	entry.Outcome = outcome(err)
	s.metrics.observeCall(entry.Action, entry.Outcome, took)
	if entry.Outcome == string(fault.Internal) {
		s.log.Error("a call failed", "route", entry.Action, "session", entry.Session, "error", err)
	}
	// A flood must not push the rest out of the log.
	if _, flood := err.(later); entry.User != "" && !flood && (audited || fault.Is(err, fault.Denied)) { //nolint:errorlint // Enter returns it bare
		s.audit.Record(entry)
	}
}
