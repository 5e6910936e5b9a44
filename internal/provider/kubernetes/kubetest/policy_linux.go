package kubetest

import (
	"fmt"
	"os/exec"
	"slices"

	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
)

// Enforce stands in for a network plugin in one namespace; elsewhere policies are
// accepted and ignored. It cuts off the pods that policies leave no egress at all.
// As with real plugins, a new pod is unfiltered for a moment.
func (c *Cluster) Enforce(namespace string) {
	policies := kubeapi.PoliciesIn(c.Client, namespace)
	c.background.Go(func() {
		filtered := map[string]bool{}
		_ = c.Client.In[kubeapi.Pod](namespace, "pods").Watch(c.ctx, kubeapi.Selector{}, func(pod *kubeapi.Pod, gone bool) bool {
			if pod == nil || gone || len(pod.Status.PodIPs) == 0 || filtered[pod.Name] {
				return false
			}
			// Addresses are not reused in a cluster's life, so none is ever let go.
			address := pod.Status.PodIPs[0].IP
			if current, err := policies.List(c.ctx, kubeapi.Selector{}); err == nil && isolates(current, pod.Labels) && c.isolate(address) == nil {
				filtered[pod.Name] = true
			}
			return false
		})
	})
}

func isolates(policies []kubeapi.NetworkPolicy, labels map[string]string) (isolated bool) {
	for _, policy := range policies {
		excluded := slices.ContainsFunc(policy.Spec.PodSelector.Terms(), func(t kubeapi.Term) bool { return t.Excludes(labels) })
		if excluded || !slices.Contains(policy.Spec.PolicyTypes, "Egress") {
			continue
		}
		if len(policy.Spec.Egress) > 0 {
			return false
		}
		isolated = true
	}
	return isolated
}

func (c *Cluster) isolate(address string) error {
	return c.nft("add element ip enforcer isolated { " + address + " }")
}

// Isolated reports whether the pod at an address is being filtered.
func (c *Cluster) Isolated(address string) bool {
	return c.nft("get element ip enforcer isolated { "+address+" }") == nil
}

// Lapse stops filtering the pod at an address, as a plugin that fails might.
func (c *Cluster) Lapse(address string) error {
	return c.nft("delete element ip enforcer isolated { " + address + " }")
}

func (c *Cluster) nft(command string) error {
	_, err := output(exec.Command("nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", c.init.Pid), "nft", command))
	return err
}
