package gateway

import (
	"time"

	"github.com/airlock-run/airlock/api"
)

// maxEntries bounds each phase's entries of each verdict, so that a flood of one kind hides no other.
const maxEntries = 250

// Log counts decisions by destination, within a bound. Its JSON is a stored
// format. It is not safe for concurrent use.
type Log struct {
	Decisions []api.EgressDecision `json:"decisions"`
	Omitted   int64                `json:"omitted,omitempty"`
}

// Add counts a decision.
func (l *Log) Add(d api.EgressDecision) {
	alike := 0
	for i := range l.Decisions {
		known := &l.Decisions[i]
		if known.Phase != d.Phase || known.Verdict != d.Verdict {
			continue
		}
		if alike++; known.Host == d.Host && identity(*known) == identity(d) {
			known.Count, known.Last = known.Count+d.Count, d.Last
			return
		}
	}
	if alike < maxEntries {
		l.Decisions = append(l.Decisions, d)
	} else {
		l.Omitted += d.Count
	}
}

func identity(d api.EgressDecision) api.EgressDecision {
	d.Count, d.Last = 0, time.Time{}
	return d
}
