package e2bapi

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
)

const allTraffic = "0.0.0.0/0"

// network is the part of a sandbox's network settings that we keep.
type network struct {
	AllowOut             []string `json:"allowOut,omitempty"`
	DenyOut              []string `json:"denyOut,omitempty"`
	AllowPublicTraffic   *bool    `json:"allowPublicTraffic,omitempty"`
	ExposeLocalhostPorts *bool    `json:"exposeLocalhostPorts,omitempty"`
	MaskRequestHost      string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts           []uint16 `json:"httpsPorts,omitempty"`
}

type networkRequest struct {
	network
	Rules map[string][]struct {
		Transform *json.RawMessage `json:"transform"`
	} `json:"rules"`
	EgressProxy *json.RawMessage `json:"egressProxy"`
	DNSServers  []string         `json:"dnsServers"`
}

func (r *networkRequest) check() error {
	const maxHost, maxPorts = 300, 1000
	for _, rules := range r.Rules {
		for _, rule := range rules {
			if rule.Transform != nil {
				return unsupported("rules that add headers", "use a profile's credentials, which the gateway adds")
			}
		}
	}
	switch {
	case r.EgressProxy != nil:
		return unsupported("a proxy for each sandbox", "have the operator set one for the server")
	case r.ExposeLocalhostPorts != nil && !*r.ExposeLocalhostPorts:
		return unsupported("ports that only the sandbox can reach", "keep them behind the traffic token with allowPublicTraffic: false, or listen on a Unix socket")
	case r.DNSServers != nil:
		return unsupported("a choice of DNS servers", "use a profile's hosts")
	case len(r.MaskRequestHost) > maxHost || strings.ContainsFunc(r.MaskRequestHost, func(c rune) bool { return c <= ' ' || c == '/' }):
		return fault.New(fault.Invalid, "maskRequestHost is not a host")
	case len(r.HTTPSPorts) > maxPorts:
		return fault.New(fault.TooLarge, "httpsPorts is over the limit of %d ports", maxPorts)
	}
	return nil
}

// reach translates E2B's rules, in which allowing wins and denying everything makes room for an allowlist.
func (s settings) reach() plan.Reach {
	deny := slices.DeleteFunc(slices.Clone(s.Network.DenyOut), func(rule string) bool { return rule == allTraffic })
	closed := len(deny) < len(s.Network.DenyOut) || s.Internet != nil && !*s.Internet
	return plan.Reach{Only: closed, Allow: s.Network.AllowOut, Deny: deny}
}

func updateNetwork(c *call) error {
	var request struct {
		networkRequest
		Internet *bool `json:"allow_internet_access"`
	}
	if err := cmp.Or(c.read(&request), request.check()); err != nil {
		return err
	}
	return c.sandbox.change(c.ctx, func(next *settings) error {
		next.Internet, next.Network.AllowOut, next.Network.DenyOut = request.Internet, request.AllowOut, request.DenyOut
		return c.sandbox.SetReach(c.ctx, c.caller(), next.reach())
	})
}
