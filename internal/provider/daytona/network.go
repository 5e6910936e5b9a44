package daytona

import (
	"encoding/json"
	"fmt"
)

// rules are a network policy. Nil ones leave the network open.
type rules struct {
	BlockAll     bool             `json:"block_all"`
	AllowCIDRs   []string         `json:"allow_cidrs,omitempty"`
	AllowDomains []string         `json:"allow_domains,omitempty"`
	Proxy        *json.RawMessage `json:"outbound_proxy,omitempty"`
}

func (r *rules) closed() bool {
	return r != nil && r.BlockAll && len(r.AllowCIDRs)+len(r.AllowDomains) == 0 && r.Proxy == nil
}

// networkPolicy tells what was asked for from what is in force, which may follow later or never.
type networkPolicy struct {
	Desired *rules `json:"desired"`
	Applied *rules `json:"applied"`
	Error   string `json:"error"`
}

func (p networkPolicy) flaw() string {
	switch {
	case !p.Desired.closed():
		return "its network is not blocked"
	case p.Error != "":
		return fmt.Sprintf("its network policy could not be applied: %.200q", p.Error)
	}
	return ""
}
