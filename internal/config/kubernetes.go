package config

import (
	"time"

	"github.com/airlock-run/airlock/api"
)

// Kubernetes configures the provider kubernetes.
type Kubernetes struct {
	Kubeconfig string `toml:"kubeconfig" doc:"A kubeconfig file. Unset, it is the one that kubectl uses, or else the service account of the server's pod."`
	Context    string `toml:"context" doc:"The kubeconfig's context. Unset, it is the current one; set it, or sessions seem lost when that changes."`
	Namespace  string `toml:"namespace" env:"AIRLOCK_KUBERNETES_NAMESPACE" doc:"Where pods and claims go. Unset, it is the context's."`

	GuestImage   string   `toml:"guest_image" env:"AIRLOCK_KUBERNETES_GUEST_IMAGE" doc:"An image with this version's airlock-guest on its PATH. Required."`
	PullSecrets  []string `toml:"pull_secrets" env:"AIRLOCK_KUBERNETES_PULL_SECRETS" doc:"Secrets in that namespace with which nodes pull images."`
	RuntimeClass string   `toml:"runtime_class" env:"AIRLOCK_KUBERNETES_RUNTIME_CLASS" doc:"The RuntimeClass of sandboxes, such as gvisor or kata. Unset, they share their node's kernel."`
	StorageClass string   `toml:"storage_class" env:"AIRLOCK_KUBERNETES_STORAGE_CLASS" doc:"The class of workspaces' claims. Unset, it is the cluster's default."`
	NodeSelector []string `toml:"node_selector" env:"AIRLOCK_KUBERNETES_NODE_SELECTOR" doc:"Labels that a sandbox's node must have, each as KEY=VALUE."`
	Tolerations  []string `toml:"tolerations" env:"AIRLOCK_KUBERNETES_TOLERATIONS" doc:"Taints that it may have, each as KEY[=VALUE][:EFFECT]."`

	RequestPercent int `toml:"request_percent" env:"AIRLOCK_KUBERNETES_REQUEST_PERCENT" doc:"How much of its CPU and memory limits a pod reserves on its node. At 100 no node is overcommitted."`
	WarmPods       int `toml:"warm_pods" env:"AIRLOCK_KUBERNETES_WARM_PODS" doc:"Pods, each with a claim, to keep ready for each profile that uses this provider."`

	ScheduleTimeout api.Duration `toml:"schedule_timeout" doc:"How long a pod may wait for a node and a volume. Raise it where nodes are added on demand."`
	StartTimeout    api.Duration `toml:"start_timeout" doc:"How long it may take to run, image pulls included."`
	PolicyTimeout   api.Duration `toml:"policy_timeout" doc:"How long the cluster may take to cut it off from the network, before it is refused."`
}

func defaultKubernetes() Kubernetes {
	return Kubernetes{
		RequestPercent:  10,
		ScheduleTimeout: api.Duration(2 * time.Minute), StartTimeout: api.Duration(10 * time.Minute), PolicyTimeout: api.Duration(20 * time.Second),
	}
}
