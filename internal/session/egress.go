package session

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/gateway/model"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sandbox"
)

// network is what a session's gates need that lives only in memory.
type network struct {
	credentials  []api.Credential // with their values; model keys too
	setupSecrets []string         // until the agent phase begins
	meter        *model.Meter
}

func (n *network) value(need api.Credential) string {
	for _, held := range n.credentials {
		if held.Name == need.Name && held.Host == need.Host {
			return held.Value
		}
	}
	return ""
}

// openGate returns the way out for a new connection to a phase's sandbox. The caller has the turn.
func (s *Session) openGate(ctx context.Context, phase api.Phase) (*gateway.Gate, gateway.Policy, error) {
	if err := s.loadTraffic(ctx); err != nil {
		return nil, gateway.Policy{}, err
	}
	policy, err := s.policy(phase)
	if err != nil {
		return nil, policy, err
	}
	if missing := s.missingCredentials(); len(missing) > 0 {
		s.emit(api.EventNotice, "the server has restarted and no longer holds %s; supply each with `airlock egress %s --credential NAME`", strings.Join(missing, ", "), s.id)
	}
	return s.m.gateway.Open(policy, s.logDecision), policy, nil
}

// policy returns what one phase's sandbox may reach.
func (s *Session) policy(phase api.Phase) (gateway.Policy, error) {
	var planned plan.Plan
	var held network
	s.update(func() {
		if phase == api.PhaseAgent {
			s.network.setupSecrets = nil
		}
		if s.network.meter == nil && len(s.rec.Plan.Models) > 0 {
			s.network.meter = model.NewMeter(s.m.config.Prices, s.rec.Plan.Budget, api.Dollars(s.rec.Spend), s.charge)
		}
		planned, held = s.rec.Plan, s.network
	})
	valueOf := func(need api.Credential) string {
		value := held.value(need)
		if source, ok := s.m.planner.SourceOf(&planned, need); ok && value == "" {
			var err error
			if value, err = source.Read(); err != nil {
				s.emit(api.EventNotice, "%s cannot be used: %s", need.Name, fault.Describe(err))
			}
		}
		return value
	}

	policy := gateway.Policy{
		Phase: phase, Allow: planned.Agent.Allow, Deny: planned.Deny, Hosts: planned.Hosts,
		Secrets: held.setupSecrets, Key: sandbox.Derive(s.m.db.Key, "gateway", s.id),
	}
	for _, credential := range planned.Credentials {
		credential.Value = valueOf(credential)
		policy.Credentials = append(policy.Credentials, credential)
	}
	if phase == api.PhaseSetup {
		policy.Public, policy.Allow = planned.Setup.Public, planned.Setup.Allow
		return policy, nil
	}

	policy.Services = map[string]gateway.Service{}
	for _, m := range planned.Models {
		host := model.Host(m.Protocol)
		m.Key = valueOf(m.Credential())
		route, err := model.New(model.Options{
			ModelRoute: m.ModelRoute, Transport: s.m.gateway.Transport(), Meter: held.meter,
			Admit:   func() error { return s.m.quota.CheckSpend(s.owner) },
			Refused: func(err error) { s.logRefusal(host, err) },
		})
		if err != nil {
			return policy, err
		}
		policy.Services[host] = route.Service()
	}
	return policy, nil
}

// missingCredentials names the values that only a client can supply, and that the server does not hold.
func (s *Session) missingCredentials() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == api.StateSetupFailed || s.state == api.StateClosed {
		return nil
	}
	for _, need := range s.rec.Plan.Needs() {
		if _, own := s.m.planner.SourceOf(&s.rec.Plan, need); !own && s.network.value(need) == "" && !slices.Contains(names, need.Name) {
			names = append(names, need.Name)
		}
	}
	return names
}

// SupplyCredentials gives the session new values for the credentials and model keys that its caller gave it.
func (s *Session) SupplyCredentials(ctx context.Context, values map[string]string) error {
	return s.locked(ctx, func(ctx context.Context) error {
		_, rec := s.view()
		var supplied []api.Credential
		for _, name := range slices.Sorted(maps.Keys(values)) {
			before := len(supplied)
			for _, need := range rec.Plan.Needs() {
				if _, own := s.m.planner.SourceOf(&rec.Plan, need); !own && need.Name == name {
					need.Value = strings.TrimSpace(values[name])
					supplied = append(supplied, need)
				}
			}
			if len(supplied) == before {
				return fault.New(fault.NotFound, "session %s was given no credential %.80q", s.id, name).Fix("create a session with --credential NAME@HOST")
			}
			if err := plan.CheckCredential(name, supplied[before].Value); err != nil {
				return err
			}
		}
		s.update(func() {
			kept := slices.DeleteFunc(slices.Clone(s.network.credentials), func(held api.Credential) bool {
				return slices.ContainsFunc(supplied, func(c api.Credential) bool { return c.Name == held.Name && c.Host == held.Host })
			})
			s.network.credentials = slices.Concat(kept, supplied)
		})
		return s.applyPolicy(ctx)
	})
}

// ChangeEgress changes what the agent phase may reach, at once and for good. It never wakes the session.
func (s *Session) ChangeEgress(ctx context.Context, caller plan.Caller, change api.EgressChange) error {
	return s.changeRules(ctx, func(p *plan.Plan) (err error) {
		if caller.Operator && s.bound() {
			if err := p.Except(change); err != nil {
				return err
			}
		}
		p.Agent.Allow, p.Deny, err = s.m.planner.ChangeRules(caller, p, change)
		return cmp.Or(err, s.m.planner.SetBudget(caller, p, change.Budget))
	})
}

// SetReach is ChangeEgress for a caller who states all the rules anew.
func (s *Session) SetReach(ctx context.Context, caller plan.Caller, reach plan.Reach) error {
	return s.changeRules(ctx, func(p *plan.Plan) error { return s.m.planner.SetReach(caller, p, reach) })
}

func (s *Session) changeRules(ctx context.Context, change func(*plan.Plan) error) error {
	if err := s.checkTended(); err != nil {
		return err
	}
	return s.locked(ctx, func(ctx context.Context) error {
		_, rec := s.view()
		if err := change(&rec.Plan); err != nil {
			return err
		}
		allow, deny := rec.Plan.Agent.Allow, rec.Plan.Deny
		s.update(func() {
			set := func(p *plan.Plan) *plan.Plan {
				p.Agent.Allow, p.Deny, p.Budget, p.Exceptions = allow, deny, rec.Plan.Budget, rec.Plan.Exceptions
				return p
			}
			if set(&s.rec.Plan); s.rec.Granted != nil { // or the next restart would undo the change
				s.rec.Granted = set(new(*s.rec.Granted))
				_, s.rec.Cuts = s.m.planner.Confine(*s.rec.Granted)
			}
			if s.network.meter != nil {
				s.network.meter.SetBudget(rec.Plan.Budget)
			}
		})
		s.emit(api.EventEgressChanged, "allow %q, deny %q, budget %v", ruleTexts(allow), ruleTexts(deny), rec.Plan.Budget)
		return errors.Join(s.applyPolicy(ctx), s.save(ctx))
	})
}

// applyPolicy brings the live sandbox, if there is one, up to date. The caller has the turn.
func (s *Session) applyPolicy(ctx context.Context) error {
	b := s.liveBox()
	if b == nil {
		return nil
	}
	policy, err := s.policy(api.PhaseAgent)
	if err != nil {
		return err
	}
	b.gate.Update(policy)

	// The rules hold from here on. The guest only has to learn of a CA or a port that they now need.
	ctx, cancel := sandbox.Patiently(ctx)
	defer cancel()
	egressEnv, err := b.gate.Enable(ctx, b.Guest, b.anyPort)
	if err != nil {
		return err
	}
	_, rec := s.view()
	b.laterEnv.Store(new(environment(&rec, api.PhaseAgent, egressEnv)))
	return nil
}

func ruleTexts(rules []netrule.Rule) []string {
	texts := make([]string, len(rules))
	for i, rule := range rules {
		texts[i] = rule.String()
	}
	return texts
}
