package kubernetes

import (
	"encoding/json"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestPoliciesMustDenyEverything(t *testing.T) {
	const (
		deny   = `{"spec": {"policyTypes": ["Ingress", "Egress"]}}`
		none   = "no NetworkPolicy"
		opened = "NetworkPolicy extra"
	)
	opening := func(selector string) string {
		return deny + `, {"metadata": {"name": "extra"}, "spec": {"podSelector": {` + selector + `}, "policyTypes": ["Egress"], "egress": [{}]}}`
	}
	term := func(key, operator string) string {
		return `"matchExpressions": [{"key": "` + key + `", "operator": "` + operator + `", "values": ["sandbox"]}]`
	}
	for policies, want := range map[string]string{
		deny: "",
		`{"spec": {"policyTypes": ["Ingress"]}}, {"spec": {"policyTypes": ["Egress"]}}`: "",
		``:                                       none,
		`{"spec": {"policyTypes": ["Ingress"]}}`: none,
		`{"spec": {"podSelector": {` + term(labelSession, "DoesNotExist") + `}, "policyTypes": ["Ingress", "Egress"]}}`: none,
		deny + `, {"metadata": {"name": "extra"}, "spec": {"policyTypes": ["Ingress"], "ingress": [{}]}}`:               opened,

		opening(``): opened,
		opening(`"matchLabels": {"airlock.run/role": "canary"}`): "",
		opening(`"matchLabels": {"airlock.run/phase": "setup"}`): opened,
		opening(term(labelRole, "In")):                           opened,
		opening(term(labelRole, "NotIn")):                        "",
		opening(term("team", "NotIn")):                           opened,
		opening(term("team", "Exists")):                          "",
		opening(term("team", "DoesNotExist")):                    opened,
	} {
		var parsed []kubeapi.NetworkPolicy
		testenv.Check(t, json.Unmarshal([]byte("["+policies+"]"), &parsed))
		if err := denyAll(parsed, map[string]string{labelRole: roleSandbox}, "boxes"); want != "" {
			testenv.WantFault(t, err, fault.Unsupported, want)
		} else if err != nil {
			t.Errorf("%s: %v", policies, err)
		}
	}
}
