package kubernetes

import (
	"context"
	"slices"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
)

// laterLabels change when a pod becomes a sandbox, after it has been checked.
var laterLabels = []string{labelName, labelSession, labelPhase}

// checkPolicies requires that the namespace's policies deny a pod everything. The canary shows
// that policies are enforced, but not that none of them opens a way to elsewhere, such as to DNS.
func (p *Provider) checkPolicies(ctx context.Context, labels map[string]string) error {
	policies, err := kubeapi.PoliciesIn(p.client, p.namespace).List(ctx, kubeapi.Selector{})
	if err != nil {
		return p.explain(err, "list network policies")
	}
	return denyAll(policies, labels, p.namespace)
}

func denyAll(policies []kubeapi.NetworkPolicy, labels map[string]string, namespace string) error {
	denied := map[string]bool{}
	for _, policy := range policies {
		terms := policy.Spec.PodSelector.Terms()
		lasting := slices.DeleteFunc(slices.Clone(terms), func(t kubeapi.Term) bool { return slices.Contains(laterLabels, t.Key) })
		if slices.ContainsFunc(lasting, func(t kubeapi.Term) bool { return t.Excludes(labels) }) {
			continue
		}
		rules := map[string]int{"Ingress": len(policy.Spec.Ingress), "Egress": len(policy.Spec.Egress)}
		for _, direction := range policy.Spec.PolicyTypes {
			if rules[direction] > 0 {
				return fault.New(fault.Unsupported, "the NetworkPolicy %s in namespace %s gives sandboxes a way past the gateway, so nothing was run", policy.Name, namespace).
					Fix("remove it, or keep its podSelector from matching %s=%s", labelRole, roleSandbox)
			}
			denied[direction] = denied[direction] || len(lasting) == len(terms)
		}
	}
	if !denied["Ingress"] || !denied["Egress"] {
		return fault.New(fault.Unsupported, "no NetworkPolicy in namespace %s denies sandboxes all ingress and egress, so nothing was run", namespace).
			Fix("install the Helm chart, with server.enabled=false if the server runs elsewhere")
	}
	return nil
}
