package server

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// e2bHost gives the E2B door the limits, the metrics and the audit log of every other route.
type e2bHost struct{ *Server }

func (s e2bHost) Enter(user string, long bool, cancel context.CancelCauseFunc) (leave func(), err error) {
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

func (e2bHost) Status(kind fault.Kind) int { return statusOf(kind) }

func (s e2bHost) Record(entry api.AuditEntry, audited bool, took time.Duration, err error) {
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
