package plan

import (
	"slices"

	"github.com/airlock-run/airlock/internal/netrule"
)

// Reach says all that a session may reach, in terms of its profile.
type Reach struct {
	Only  bool // Allow takes the place of the profile's own allow rules
	Allow []string
	Deny  []string // left out where Allow covers it
}

// SetReach replaces a plan's rules. The profile's ceiling and its deny rules still hold.
func (p *Planner) SetReach(caller Caller, plan *Plan, reach Reach) error {
	if len(reach.Allow)+len(reach.Deny) > maxListLength {
		return invalid("a session may have %d rules", maxListLength).Fix("use wildcards")
	}
	profile, err := p.config.Profile(plan.Profile)
	if err != nil {
		return err
	}
	if err := p.CheckAgentRules(caller, plan.Profile, reach.Allow); err != nil {
		return err
	}
	var rules [4][]netrule.Rule
	for i, texts := range [][]string{reach.Allow, reach.Deny, profile.Agent.Allow, profile.Agent.Deny} {
		if rules[i], err = netrule.ParseAll(texts); err != nil {
			return err
		}
	}
	allow, deny, usual, forbidden := rules[0], rules[1], rules[2], rules[3]
	deny = slices.DeleteFunc(deny, func(denied netrule.Rule) bool {
		return slices.ContainsFunc(allow, func(allowed netrule.Rule) bool { return allowed.Covers(denied) })
	})
	if !reach.Only {
		allow = append(usual, allow...)
	}
	plan.Agent.Allow, plan.Deny = allow, slices.Concat(forbidden, deny)
	return nil
}
