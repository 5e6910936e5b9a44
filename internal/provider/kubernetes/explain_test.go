package kubernetes

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/testenv"
)

// These endings cannot be brought about on a shared node, or on every kernel.
func TestEndingsAreSaidPlainly(t *testing.T) {
	exited := func(how string) string {
		return `{"containerStatuses": [{"name": "sidecar"}, {"name": "sandbox", "state": {"terminated": ` + how + `}}]}`
	}
	for status, want := range map[string]string{
		`{"phase": "Running"}`: "",
		`{"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory. "}`: "its node evicted its pod: The node was low on resource: memory",
		`{"phase": "Failed", "reason": "NodeShutdown"}`:                                                 "its node gave up its pod: NodeShutdown",
		exited(`{"reason": "OOMKilled", "exitCode": 137}`):                                              "its pod ran out of memory",
		exited(`{"exitCode": 2, "message": "one\n\u001b[2Jtwo"}`):                                       "its guest ended with status 2: one [2Jtwo",
	} {
		var pod kubeapi.Pod
		testenv.Check(t, json.Unmarshal([]byte(status), &pod.Status))
		testenv.Same(t, want, ending(&pod, false))
	}
}

func TestATagIsPinnedOnlyToItsOwnRepositorysDigest(t *testing.T) {
	const digest = "@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	for reported, want := range map[string]string{
		"registry.test/app" + digest:                   "registry.test/app" + digest,
		"docker-pullable://registry.test/app" + digest: "registry.test/app" + digest,
		"registry.test/other" + digest:                 "registry.test/app:1",
		digest[1:]:                                     "registry.test/app:1",
		"":                                             "registry.test/app:1",
	} {
		testenv.Same(t, want, pinned("registry.test/app:1", reported))
	}
}

func TestOptionsPlaceAPodOrAreRefused(t *testing.T) {
	good := Options{
		RequestPercent: 10, ScheduleTimeout: time.Second, StartTimeout: time.Second, PolicyTimeout: time.Second,
		NodeSelector: []string{" pool = agents "}, Tolerations: []string{"spot", "agents=yes:NoSchedule"}, PullSecrets: []string{"login"},
	}
	testenv.Same(t, kubeapi.PodSpec{
		NodeSelector:     map[string]string{"pool": "agents"},
		Tolerations:      []kubeapi.Toleration{{Key: "spot", Operator: "Exists"}, {Key: "agents", Operator: "Equal", Value: "yes", Effect: "NoSchedule"}},
		ImagePullSecrets: []kubeapi.Named{{Name: "login"}},
	}, testenv.Must(good.Check()))
	for name, spoil := range map[string]func(*Options){
		"request_percent": func(o *Options) { o.RequestPercent = 101 },
		"timeout":         func(o *Options) { o.PolicyTimeout = 0 },
		"node_selector":   func(o *Options) { o.NodeSelector = []string{"pool"} },
		"tolerations":     func(o *Options) { o.Tolerations = []string{"spot:Never"} },
	} {
		bad := good
		spoil(&bad)
		_, err := bad.Check()
		testenv.WantFault(t, err, fault.Invalid, name)
	}
}
