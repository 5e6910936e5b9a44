package session

import (
	"slices"

	"github.com/airlock-run/airlock/api"
)

// transitions lists where each state may lead. Removal, which leaves no state, may follow any.
var transitions = map[api.State][]api.State{
	api.StateProvisioning:  {api.StateSetup, api.StateReady, api.StateSetupFailed, api.StateCleanupFailed},
	api.StateSetup:         {api.StateProvisioning, api.StateSetupFailed}, // the agent's sandbox is provisioned next
	api.StateReady:         {api.StateRunning, api.StateFrozen, api.StateParked, api.StateLost, api.StateCleanupFailed},
	api.StateRunning:       {api.StateReady, api.StateFrozen, api.StateParked, api.StateLost, api.StateCleanupFailed},
	api.StateFrozen:        {api.StateReady, api.StateParked, api.StateLost, api.StateCleanupFailed},
	api.StateParked:        {api.StateReady, api.StateLost, api.StateClosed, api.StateCleanupFailed},
	api.StateLost:          {api.StateReady, api.StateParked, api.StateClosed, api.StateCleanupFailed}, // a disk may come back
	api.StateCleanupFailed: {api.StateReady, api.StateParked, api.StateLost},
	api.StateSetupFailed:   {api.StateCleanupFailed},
	api.StateClosed:        {api.StateCleanupFailed},
}

// moveTo changes the session's state. s.mu is held. A move that the table lacks
// is a bug; it is refused, since the table is what keeps a failed setup from the agent phase.
func (s *Session) moveTo(state api.State, reason string) {
	if state != s.state && !slices.Contains(transitions[s.state], state) {
		s.m.log.Printf("bug: session %s cannot go from %s to %s", s.id, s.state, state)
		return
	}
	s.state, s.rec.Reason = state, reason
}

// awake reports whether a state has a sandbox whose processes run.
func awake(state api.State) bool { return state == api.StateReady || state == api.StateRunning }

// creating reports whether a state comes before the agent phase and may yet reach it.
func creating(state api.State) bool { return state == api.StateProvisioning || state == api.StateSetup }
