package kubernetes

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubetest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// The per-user server, with a kubeconfig, goes through a crash, an eviction and a spell in the wrong namespace.
func TestAServerOutsideTheCluster(t *testing.T) {
	n := enforced(t)
	h := e2e.New(t)
	use := func(namespace string) {
		h.Configure(fmt.Sprintf("default_provider = 'kubernetes'\ndefault_image = %q\n[kubernetes]\nkubeconfig = %q\nnamespace = %q\nguest_image = %q\nrequest_percent = 1\npolicy_timeout = '2m'",
			kubetest.BusyboxImage, n.Kubeconfig, namespace, kubetest.AirlockImage))
	}
	use(n.name)
	sessionPods := labelSession + "=" + createFirst(t, h, "--empty")
	command := h.OK("exec", "s", "--detach", "--", "sh", "-c", "echo work >kept; echo started; sleep 600")
	pod := n.pod(sessionPods).Name

	h.KillServer()
	canaries := labelRole + "=" + roleCanary
	testenv.Same(t, 2, len(n.pods(canaries)))
	testenv.Eventually(t, "the pods of no session to end with their server", func() bool { return allFinished(n.pods(canaries)) })
	following := h.Start("logs", "s", command, "--follow")
	following.Await("started")
	h.OK("gc")
	testenv.Same(t, pod, n.pod("").Name)

	evict := n.Command("kubectl", "create", "--raw", "/api/v1/namespaces/"+n.name+"/pods/"+pod+"/eviction", "--filename=-")
	evict.Stdin = strings.NewReader(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "` + pod + `"}}`)
	testenv.Check(t, evict.Run())
	if result := following.Wait(); result.Code != api.ExitAirlock || !strings.Contains(result.Stderr, "the cluster evicted its pod") {
		t.Errorf("got %s, want Airlock's own error with the cause", result)
	}

	h.OK("stop")
	use("default")
	h.Fails(api.ExitAirlock, []string{"exec", "s", "--", "true"}, "is lost", "the cluster or account")
	h.OK("gc")
	h.OK("stop")
	use(n.name)
	testenv.Same(t, "work", h.Shell("s", "cat kept"))

	h.OK("rm", "--force", "s")
	testenv.Eventually(t, "the claim to go", func() bool { return n.kubectl("get", "persistentvolumeclaims", "--output=name") == "" })
}

func allFinished(pods []kubeapi.Pod) bool {
	return !slices.ContainsFunc(pods, func(pod kubeapi.Pod) bool { return !finished(&pod) })
}
