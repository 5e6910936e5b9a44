//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubetest"
)

const (
	sandboxNamespace = "sandboxes"
	peerNamespace    = "default"
)

// cluster is a private single-node cluster.
type cluster struct {
	*rig
	*kubetest.Cluster
}

// measureKubernetes compares Airlock on a cluster with that cluster's own means.
func measureKubernetes(r *rig) {
	if missing := kubetest.Missing(); missing != "" {
		printRow("the provider kubernetes", "", "needs "+missing, "", "")
		return
	}
	c := cluster{r, must(kubetest.Start())}
	r.own.add(func() { check(c.Stop()) })
	check(c.ImportAirlock(filepath.Join(r.dir, "bin", "airlock-guest")))
	module := output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}"))
	check(c.Install(filepath.Join(module, "deploy", "helm", "airlock"), "bench", sandboxNamespace, "server.enabled=false"))
	c.Enforce(sandboxNamespace)

	cold := c.server(0)
	r.compare("on kubernetes: create to first result, no warm pod", 5, cold.firstResult(api.CreateRequest{}),
		contender{"a plain pod, by API", c.firstResult, 0})
	id, pod := cold.create(api.CreateRequest{}), c.plainPod()
	r.compare("on kubernetes: a further command", 31, whole(func() { cold.exec(id, "true") }),
		contender{"kubectl exec", whole(func() { must(c.Kubectl("exec", pod, "--", "true")) }), 20},
		contender{"the exec API", whole(func() { c.exec(pod) }), 0})
	cold.remove(id)
	c.remove(pod)

	warm := c.server(1).firstResult(api.CreateRequest{})
	c.awaitWarm()
	r.compare("on kubernetes: create to first result, warm pod", 9, func() time.Duration {
		defer c.awaitWarm()
		return warm()
	}, contender{"a plain pod, by API", c.firstResult, 5})
}

func (c cluster) server(warmPods int) *installation {
	return c.installWith(fmt.Sprintf(`default_provider = "kubernetes"
default_image = %q
[kubernetes]
kubeconfig = %q
namespace = %q
guest_image = %q
warm_pods = %d`, kubetest.BusyboxImage, c.Kubeconfig, sandboxNamespace, kubetest.AirlockImage, warmPods), nil)
}

// awaitWarm returns when a pod with a claim and no session runs, and has had time to show that it is cut off.
func (c cluster) awaitWarm() {
	free := kubeapi.Selector{Labels: "airlock.run/role=sandbox,!airlock.run/session", Fields: "status.phase=Running"}
	check(c.Client.In[kubeapi.Pod](sandboxNamespace, "pods").Watch(c.ctx, free, func(pod *kubeapi.Pod, gone bool) bool {
		return !gone && !pod.Deleting() && len(pod.Spec.Volumes) > 1
	}))
	time.Sleep(3 * time.Second)
}

func (c cluster) plainPods() kubeapi.Collection[kubeapi.Pod] {
	return c.Client.In[kubeapi.Pod](peerNamespace, "pods")
}

// plainPod starts a pod with one container, and no volume, init container or network check.
func (c cluster) plainPod() string {
	name := "plain-" + strings.ToLower(rand.Text()[:8])
	check(c.plainPods().Create(c.ctx, kubeapi.Pod{Name: name, Spec: kubeapi.PodSpec{
		RestartPolicy: "Never", TerminationGracePeriodSeconds: 1,
		SecurityContext: kubeapi.PodSecurity{RunAsUser: 1000, SeccompProfile: kubeapi.Profile{Type: "RuntimeDefault"}},
		Containers:      []kubeapi.Container{{Name: "main", Image: kubetest.BusyboxImage, Command: []string{"sleep", "86400"}}},
	}}))
	check(c.plainPods().Await(c.ctx, name, func(pod *kubeapi.Pod, gone bool) bool { return !gone && pod.Status.Phase == "Running" }))
	return name
}

// exec runs a command by API, as far as its output.
func (c cluster) exec(pod string) {
	stream := must(c.Client.Exec(c.ctx, peerNamespace, pod, "main", "echo"))
	defer stream.Close()
	must(io.ReadFull(stream, make([]byte, 1)))
}

func (c cluster) remove(pod string) {
	check(c.plainPods().Delete(c.ctx, pod))
	check(c.plainPods().Await(c.ctx, pod, func(_ *kubeapi.Pod, gone bool) bool { return gone }))
}

func (c cluster) firstResult() time.Duration {
	var pod string
	took := timed(func() {
		pod = c.plainPod()
		c.exec(pod)
	})
	c.remove(pod)
	return took
}
