package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/redact"
)

// withCredentialRules allows the host of each of a request's credentials that no rule names, in
// the first phase that the session has. The rule is then held to the ceilings like any other.
func withCredentialRules(profile config.Profile, request api.CreateRequest) (api.CreateRequest, error) {
	named, err := netrule.ParseAll(slices.Concat(profile.Setup.Allow, profile.Agent.Allow, request.Setup.Allow, request.Agent.Allow))
	if err != nil {
		return request, nil // merge says which phase's rule it is
	}
	first := &request.Agent.Allow
	if len(request.Setup.Commands)+len(profile.Setup.Commands) > 0 {
		first = &request.Setup.Allow
	}
	for _, credential := range request.Credentials {
		_, implied, err := netrule.ParseCredentialHost(credential.Host)
		if err != nil {
			return request, fmt.Errorf("credential %s: %w", credential.Name, err)
		}
		if host, _ := implied.Host(); !slices.ContainsFunc(named, func(rule netrule.Rule) bool { return rule.MatchesHost(host) }) {
			*first = append(slices.Clip(*first), implied.String())
		}
	}
	return request, nil
}

// CheckCredential fails for a value that the gateway could not send, or could not find in a reply.
func CheckCredential(name, value string) error {
	switch {
	case value == "":
		return invalid("the credential %s has no value", name).Fix("set that variable")
	case len(value) < redact.MinLength:
		return invalid("the credential %s is shorter than %d characters, so it cannot be masked in replies", name, redact.MinLength).Fix("check its value")
	case strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c == 0x7f }):
		return invalid("the credential %s has a line break or a control character, so it cannot be sent in a header", name).Fix("check its value")
	}
	return CheckEnv(map[string]string{name: value})
}

// Needs lists, without values, the credentials and the model keys that a session's gateway uses.
func (plan *Plan) Needs() []api.Credential {
	needs := slices.Clone(plan.Credentials)
	for _, model := range plan.Models {
		needs = append(needs, model.Credential())
	}
	return needs
}

// SourceOf returns where the server finds one of a plan's Needs, if that is its profile's and not the caller's.
func (p *Planner) SourceOf(plan *Plan, need api.Credential) (config.Source, bool) {
	profile := p.config.Profiles[plan.Profile]
	for _, credential := range profile.Credentials {
		if scope, _, err := netrule.ParseCredentialHost(credential.Host); err == nil && credential.Name == need.Name && scope.String() == need.Host {
			return credential.From, true
		}
	}
	for _, model := range plan.Models {
		// The key must not follow a stored plan to an upstream that the profile no longer has.
		if own, ok := profileRoute(profile, model.Protocol); ok && model.FromProfile && model.Credential() == need && own.Upstream == model.Upstream {
			return own.From, true
		}
	}
	return "", false
}

// ChangeRules returns a plan's allow and deny rules as they are after a change that the caller may make.
func (p *Planner) ChangeRules(caller Caller, plan *Plan, change api.EgressChange) (allow, deny []netrule.Rule, err error) {
	removed, err := netrule.ParseAll(change.Remove)
	if err != nil {
		return nil, nil, err
	}
	fixed, err := netrule.ParseAll(p.config.Profiles[plan.Profile].Agent.Deny)
	if err != nil {
		return nil, nil, err
	}
	for _, rule := range removed {
		if !slices.Contains(plan.Agent.Allow, rule) && !slices.Contains(plan.Deny, rule) {
			return nil, nil, fault.New(fault.NotFound, "the session has no rule %q", rule).Fix("write it as `airlock egress` shows it, or add a deny rule")
		}
		if !caller.Operator && slices.Contains(fixed, rule) {
			return nil, nil, beyond(plan.Profile, "remove its deny rule "+rule.String())
		}
	}
	if err := p.CheckAgentRules(caller, plan.Profile, change.Allow); err != nil {
		return nil, nil, err
	}
	changed := func(rules []netrule.Rule, added []string) ([]netrule.Rule, error) {
		var texts []string
		for _, rule := range rules {
			if !slices.Contains(removed, rule) {
				texts = append(texts, rule.String())
			}
		}
		if len(texts)+len(added) > maxListLength {
			return nil, fault.New(fault.TooLarge, "a session may have %d rules of each kind", maxListLength).Fix("use wildcards")
		}
		return netrule.ParseAll(append(texts, added...))
	}
	if allow, err = changed(plan.Agent.Allow, change.Allow); err != nil {
		return nil, nil, err
	}
	deny, err = changed(plan.Deny, change.Deny)
	return allow, deny, err
}
