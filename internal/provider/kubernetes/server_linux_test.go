package kubernetes

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubetest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// createFirst creates the session s and returns its id. Every test's first pods start at
// once, which on a busy machine takes longer than h.OK waits.
func createFirst(t *testing.T, h *e2e.Home, flags ...string) string {
	t.Helper()
	cmd := h.Command(append([]string{"create", "--name", "s"}, flags...)...)
	cmd.Stderr = t.Output()
	id, err := cmd.Output()
	testenv.Check(t, err)
	return strings.TrimSpace(string(id))
}

// The server runs in the cluster as the chart installs it, with only its Role, and a user's command line calls it.
func TestTheChartsServer(t *testing.T) {
	repository := strings.TrimSuffix(kubetest.AirlockImage, ":test")
	n := enforced(t, "server.enabled=true", "image.repository="+repository, "image.tag=test", "waive={pids}",
		"images={"+kubetest.BusyboxImage+"}", "sandboxes.requestPercent=1", "sandboxes.warmPods=1",
		fmt.Sprintf("settings=[profiles.default]\nhosts.'mock.test' = '%s'\nagent.allow = ['mock.test']", kubetest.NodeIP))
	server := n
	server.name = n.release()
	serverPod := server.name + "-0"
	operator := func(args ...string) string {
		return server.kubectl(append([]string{"exec", serverPod, "--", "airlock"}, args...)...)
	}
	server.kubectl("rollout", "status", "statefulset/"+server.name, "--timeout=3m")
	address, err := n.Forward(server.kubectl("get", "service", server.name, "--output=jsonpath={.spec.clusterIP}:{.spec.ports[0].port}"))
	testenv.Check(t, err)
	h := e2e.New(t)
	h.OK("remote", "add", "team", "http://"+address, "--token", operator("token", "create", "--user", "member"))
	h.Env = append(h.Env, "AIRLOCK_REMOTE=team", "TOKEN=s3cr3t-value")
	awaitService := func() { testenv.Eventually(t, "the Service to answer", func() bool { return h.Run("ls").Code == 0 }) }
	awaitService()

	h.Write("given", "by the user\n")
	id := createFirst(t, h, "--secret", "TOKEN", "--setup", `echo ${#TOKEN} >built`)
	sessionPods := labelSession + "=" + id
	wantFiles := func(h *e2e.Home) {
		testenv.Same(t, "by the user\n12", h.Shell("s", `cat given built; test -z "$TOKEN"`))
	}
	wantFiles(h)

	t.Run("OnlyTheGatewayLeadsOut", func(t *testing.T) {
		listener, err := n.Listen()
		testenv.Check(t, err)
		mock := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "hello")
		})}}
		mock.Start()
		defer mock.Close()
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		testenv.Same(t, "hello", h.For(t).Shell("s", "wget -qO- http://mock.test:"+port))
		h.For(t).Fails(1, []string{"exec", "s", "--", "nc", "-w", "1", kubetest.NodeIP, port}, "timed out")
	})

	t.Run("Restart", func(t *testing.T) {
		h := h.For(t)
		command := h.OK("exec", "s", "--detach", "--", "sh", "-c", `echo before; until test -e /tmp/go; do sleep 0.2; done; echo after`)
		before := n.pod(sessionPods).Name
		n.kubectl("label", "namespace", server.name, "pod-security.kubernetes.io/enforce=restricted") // which must admit the next server
		server.kubectl("delete", "pod", serverPod)
		awaitService()
		h.Shell("s", "touch /tmp/go")
		testenv.Same(t, "before\nafter", h.OK("logs", "s", command, "--follow"))
		testenv.Same(t, before, n.pod(sessionPods).Name)
	})

	t.Run("PodDeletedInMidCommand", func(t *testing.T) {
		h := h.For(t)
		running := h.Start("exec", "s", "--", "sh", "-c", "echo partial >written; echo started; sleep 600")
		running.Await("started")
		n.kubectl("delete", "pod", n.pod(sessionPods).Name, "--wait=false")
		if result := running.Wait(); result.Code != api.ExitAirlock || !strings.Contains(result.Stderr, "its pod was deleted") {
			t.Errorf("got %s, want Airlock's own error with the cause", result)
		} else {
			t.Log(result.Stderr)
		}
		testenv.Same(t, "partial", h.Shell("s", "cat written"))
		if events := h.OK("events", "s"); !strings.Contains(events, "its pod was deleted") {
			t.Errorf("no event gives the cause:\n%s", events)
		}
	})

	t.Run("ParkKeepsOnlyTheClaim", func(t *testing.T) {
		h := h.For(t)
		h.OK("park", "s")
		testenv.Same(t, 0, len(n.pods(sessionPods)))
		operator("gc")
		if diff := h.OK("diff", "s"); !strings.Contains(diff, "+partial") {
			t.Errorf("the diff lacks the agent's file:\n%s", diff)
		}
		wantFiles(h)
	})

	t.Run("LostClaimIsNoEmptyWorkspace", func(t *testing.T) {
		h := h.For(t)
		h.OK("park", "s")
		n.kubectl("delete", "persistentvolumeclaim", "--selector", sessionPods)
		t.Log(h.Fails(api.ExitAirlock, []string{"exec", "s", "--", "true"}, "workspace").Stderr)
		h.OK("rm", "--force", "s")
	})

	t.Run("WarmPodServesASession", func(t *testing.T) {
		h := h.For(t)
		// Nothing outside the server shows when a pod is on offer, so a session may come too early for it.
		testenv.Eventually(t, "a session to get a pod that is older than it", func() bool {
			waiting := n.pods(labelRole + "=" + roleSandbox)
			id := h.OK("create", "--empty")
			got := n.pod(labelSession + "=" + id).Name
			h.OK("rm", "--force", id)
			return len(waiting) == 1 && waiting[0].Name == got
		})
	})

	server.kubectl("scale", "statefulset/"+server.name, "--replicas=0")
	testenv.Eventually(t, "a server that stops to take its warm pods and canaries along", func() bool { return allFinished(n.pods("")) })
}
