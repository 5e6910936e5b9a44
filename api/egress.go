package api

import (
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/sh"
)

// Verdict is what became of an attempt to reach a host.
type Verdict string

// The verdicts.
const (
	Allowed     Verdict = "allowed"
	Denied      Verdict = "denied"
	Unreachable Verdict = "unreachable" // the rules allow it, but it could not be reached
)

// EgressDecision is what the gateway did about one destination, once or many times.
type EgressDecision struct {
	Phase   Phase     `json:"phase"`
	Verdict Verdict   `json:"verdict"`
	Host    string    `json:"host"`
	Port    uint16    `json:"port,omitempty" doc:"Absent if it got no further than looking up the name."`
	Request string    `json:"request,omitempty" doc:"The method and path, if the decision was about them."`
	Reason  string    `json:"reason,omitempty"`
	Rule    string    `json:"rule,omitempty" doc:"The narrowest rule that allows it, if one can."`
	Count   int64     `json:"count"`
	Last    time.Time `json:"last"`
}

// Flag returns the command-line flag that adds the decision's rule, quoted for a shell, or "".
func (d EgressDecision) Flag() string {
	flag, rule := "--allow ", d.Rule
	if d.Phase == PhaseSetup {
		flag = "--setup-allow "
	}
	if rule == "" {
		return ""
	}
	if strings.Trim(rule, "abcdefghijklmnopqrstuvwxyz0123456789.-_:/") != "" {
		rule = sh.Quote(rule)
	}
	return flag + rule
}

// Target returns the destination as a person would write it.
func (d EgressDecision) Target() string {
	target := d.Host
	if d.Port != 0 {
		if strings.Contains(target, ":") {
			target = "[" + target + "]"
		}
		target += ":" + strconv.Itoa(int(d.Port))
	}
	if method, path, ok := strings.Cut(d.Request, " "); ok {
		return method + " " + target + path
	}
	return target
}

// String says in one line what happened and, after a denial, how to allow it.
func (d EgressDecision) String() string {
	text := string(d.Verdict) + " " + d.Target()
	if d.Reason != "" {
		text += ": " + d.Reason
	}
	if d.Verdict == Denied && d.Rule != "" {
		text += "; allow it with " + d.Flag()
	}
	return text
}

// Egress is a session's rules, and what its sandboxes tried to reach.
type Egress struct {
	Allow     []string         `json:"allow" doc:"What the agent phase may reach."`
	Deny      []string         `json:"deny"`
	Models    []ModelRoute     `json:"models,omitempty" doc:"The model routes that use the caller's own key, without it."`
	Decisions []EgressDecision `json:"decisions" doc:"In the order in which each was first made."`
	Omitted   int64            `json:"omitted,omitempty" doc:"Decisions for which the log had no room."`
}

// EgressChange changes a session's rules. Connections that they no longer allow are closed.
type EgressChange struct {
	Remove []string `json:"remove,omitempty" maxItems:"1000" doc:"Allow or deny rules to take away, first."`
	Allow  []string `json:"allow,omitempty" maxItems:"1000"`
	Deny   []string `json:"deny,omitempty" maxItems:"1000"`
	Budget float64  `json:"budget,omitempty" doc:"A new budget for the model routes, in US dollars. What was spent counts towards it."`
}

// CredentialValues gives a session its credentials and model keys again, after a restart or to rotate them.
type CredentialValues struct {
	Values map[string]string `json:"values" doc:"By the name of the variable. They are never stored."`
}

// Refused returns the decisions that let nothing through.
func (e Egress) Refused() (refused []EgressDecision) {
	for _, d := range e.Decisions {
		if d.Verdict != Allowed {
			refused = append(refused, d)
		}
	}
	return refused
}
