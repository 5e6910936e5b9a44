package session

import (
	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// network is what a session's gates need that lives only in memory.
type network struct {
	credentials []api.Credential
}

// policy returns what one phase's sandbox may reach.
func (s *Session) policy(phase api.Phase) gateway.Policy {
	s.mu.Lock()
	defer s.mu.Unlock()
	plan := &s.rec.Plan
	policy := gateway.Policy{
		Phase: phase, Allow: plan.Agent.Allow, Deny: plan.Deny, Hosts: plan.Hosts,
		Credentials: s.network.credentials, Key: sandbox.Derive(s.m.db.Key, "gateway", s.id),
	}
	if phase == api.PhaseSetup {
		policy.Public, policy.Allow = plan.Setup.Public, plan.Setup.Allow
	}
	return policy
}
