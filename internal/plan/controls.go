package plan

import (
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

var waivable = []api.ControlName{api.ControlCPU, api.ControlMemory, api.ControlPids, api.ControlDisk}

// requiredControls returns those that someone set by hand and, under serve, all that are not waived.
func (p *Planner) requiredControls(profile, request api.Limits) (required []api.ControlName) {
	explicit := map[api.ControlName]bool{
		api.ControlCPU:    profile.CPUs != 0 || request.CPUs != 0,
		api.ControlMemory: profile.Memory != 0 || request.Memory != 0,
		api.ControlPids:   profile.Pids != 0 || request.Pids != 0,
		api.ControlDisk:   profile.Disk != 0 || request.Disk != 0,
	}
	for _, name := range waivable {
		if explicit[name] || p.requiredByDefault(name) {
			required = append(required, name)
		}
	}
	return required
}

func (p *Planner) requiredByDefault(name api.ControlName) bool {
	return p.config.Shared && !slices.Contains(p.config.Waive, string(name))
}

// CheckControls fails if a provider lacks a control that the plan requires.
func (p *Planner) CheckControls(plan *Plan, offered []api.Control) error {
	for _, name := range plan.Required {
		control := api.Control{State: api.Absent, Detail: "it reports no such control", Fix: "choose another provider"}
		if i := slices.IndexFunc(offered, func(c api.Control) bool { return c.Name == name }); i >= 0 {
			control = offered[i]
		}
		if control.State != api.Absent {
			continue
		}
		otherwise := "or leave that limit unset"
		if p.requiredByDefault(name) {
			otherwise = `or have the operator add "` + string(name) + `" to the setting waive (AIRLOCK_WAIVE)`
		}
		return fault.New(fault.Unsupported, "the provider %s cannot limit %s here: %s", plan.Provider, name, control.Detail).
			Fix("%s, %s", control.Fix, otherwise)
	}
	return nil
}
