package session

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/store"
)

const (
	// trafficDelay is how long a decision waits for a commit to share. A crash loses that much of the log.
	trafficDelay = time.Second
	// maxModels bounds the rows of a session's spend. Further models share the last.
	maxModels = 32
)

// traffic is a session's log of egress decisions. Its lock is taken under any other.
type traffic struct {
	mu      sync.Mutex
	log     *gateway.Log // nil until it is read from the store
	unsaved bool
}

func (s *Session) loadTraffic(ctx context.Context) error {
	t := &s.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.log != nil {
		return nil
	}
	stored, err := s.m.db.EgressLog(ctx, s.id)
	if err != nil {
		return err
	}
	return json.Unmarshal(stored, &t.log)
}

func (s *Session) logDecision(decision api.EgressDecision) {
	t := &s.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.log.Add(decision); !t.unsaved {
		t.unsaved = true
		time.AfterFunc(trafficDelay, s.saveInBackground)
	}
}

func (s *Session) logRefusal(host string, err error) {
	s.logDecision(api.EgressDecision{Phase: api.PhaseAgent, Verdict: api.Denied, Host: host, Reason: fault.Describe(err), Count: 1, Last: time.Now()})
}

func (s *Session) saveInBackground() {
	s.m.inflight.spawn(func(ctx context.Context) {
		if err := s.save(ctx); err != nil {
			s.m.log.Printf("save the traffic of session %s: %s", s.id, fault.Describe(err))
		}
	})
}

// writeTraffic adds the log to a commit, if it has changed.
func (s *Session) writeTraffic() func(*store.Tx) error {
	t := &s.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.unsaved {
		return func(*store.Tx) error { return nil }
	}
	t.unsaved = false
	encoded, _ := json.Marshal(t.log) // a Log always encodes
	return func(tx *store.Tx) error { return tx.PutEgressLog(s.id, encoded) }
}

// Egress returns the session's rules and what its sandboxes tried to reach. It never wakes it.
func (s *Session) Egress(ctx context.Context) (api.Egress, error) {
	if err := s.loadTraffic(ctx); err != nil {
		return api.Egress{}, err
	}
	_, rec := s.view()
	var own []api.ModelRoute
	for _, m := range rec.Plan.Models {
		if !m.FromProfile {
			own = append(own, m.ModelRoute)
		}
	}
	s.traffic.mu.Lock()
	defer s.traffic.mu.Unlock()
	return api.Egress{
		Allow: ruleTexts(rec.Plan.Agent.Allow), Deny: ruleTexts(rec.Plan.Deny), Models: own,
		Decisions: append([]api.EgressDecision{}, s.traffic.log.Decisions...), Omitted: s.traffic.log.Omitted,
	}, nil
}

// charge adds a model call to what the session has spent.
func (s *Session) charge(call api.ModelUsage) {
	s.m.quota.AddModel(s.owner, call)
	s.update(func() {
		spend := slices.Clone(s.rec.Spend)
		i := slices.IndexFunc(spend, func(row api.ModelUsage) bool { return row.Model == call.Model })
		switch {
		case i >= 0:
		case len(spend) < maxModels:
			i, spend = len(spend), append(spend, api.ModelUsage{Model: call.Model})
		default:
			i = maxModels - 1
			spend[i].Model = "others"
		}
		spend[i].Add(call)
		s.rec.Spend = spend
	})
	s.saveInBackground()
}
