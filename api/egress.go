package api

import (
	"strconv"
	"strings"
	"time"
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
		rule = "'" + strings.ReplaceAll(rule, "'", `'\''`) + "'"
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
