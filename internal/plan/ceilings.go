package plan

import (
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/netrule"
)

// checkCeilings holds a caller who is not the operator to the profile.
func (p *Planner) checkCeilings(name string, profile config.Profile, request api.CreateRequest) error {
	image, _ := imageref.Parse(request.Image) // merge has checked it, unless it is empty
	secretSetup := usesProfileSecrets(profile, request)
	for _, check := range []struct {
		refused bool
		what    string
	}{
		{len(request.Mounts) > 0, "mount the server's paths"},
		{len(request.Hosts) > 0, "choose how names resolve"},
		{image.Local() && p.images == nil, "use an image on the server's disk"},
		{request.Setup.Root && !profile.Setup.Root && !profile.Root, "run setup as root"},
		{secretSetup && (request.Image != "" || request.Provider != "" || request.Workdir != ""), "change the image, provider or workdir under its secrets"},
		{request.Limits.CPUs > profile.Limits.CPUs, "have more CPUs than it sets"},
		{request.Limits.Memory > profile.Limits.Memory, "have more than " + profile.Limits.Memory.String() + " of memory"},
		{request.Limits.Pids > profile.Limits.Pids, "have more processes than it sets"},
		{request.Limits.Disk > profile.Limits.Disk, "have more than " + profile.Limits.Disk.String() + " of disk"},
		{request.Setup.Timeout > profile.Setup.Timeout, "run setup for more than " + profile.Setup.Timeout.String()},
		{request.Retention.TTL > p.config.Retention.TTL, "set a TTL of more than " + p.config.Retention.TTL.String()},
	} {
		if check.refused {
			return beyond(name, check.what)
		}
	}

	setupCeiling := profile.Setup.Allow
	if !secretSetup && !profile.Setup.Restricted {
		setupCeiling = append(slices.Clip(setupCeiling), "*", "0.0.0.0/0", "::/0")
	}
	if err := checkRules(name, "setup", request.Setup.Allow, setupCeiling); err != nil {
		return err
	}
	return p.CheckAgentRules(Caller{}, name, request.Agent.Allow)
}

// CheckAgentRules fails if a caller may not open a profile's agent phase to these rules.
func (p *Planner) CheckAgentRules(caller Caller, profileName string, rules []string) error {
	if caller.Operator {
		return nil
	}
	profile, err := p.config.Profile(profileName)
	if err != nil {
		return err
	}
	return checkRules(profileName, "the agent phase", rules, slices.Concat(profile.Agent.Allow, profile.Agent.MayAllow))
}

func checkRules(profile, phase string, asked, ceiling []string) error {
	rules, err := netrule.ParseAll(asked)
	if err != nil || len(rules) == 0 {
		return err
	}
	allowed, err := netrule.ParseAll(ceiling)
	if err != nil {
		return err
	}
	for _, rule := range rules {
		// Only a rule that names a private address reaches one, so only such a rule can grant it.
		grants := func(limit netrule.Rule) bool { return limit.Covers(rule) && (limit.Private() || !rule.Private()) }
		if !slices.ContainsFunc(allowed, grants) {
			return beyond(profile, "open "+phase+" to "+rule.String())
		}
	}
	return nil
}

func beyond(profile, what string) error {
	return fault.New(fault.Denied, "the profile %q does not let callers %s", profile, what).
		Fix("leave that out, choose another profile, or ask the operator to change this one")
}
