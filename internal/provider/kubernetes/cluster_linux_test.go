package kubernetes

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubetest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

const (
	chart      = "../../../deploy/helm/airlock"
	glibcImage = "127.0.0.1:5000/glibc:test"
)

// shared is the cluster of all the tests. Each has a namespace of its own in it.
var shared struct {
	once    sync.Once
	cluster *kubetest.Cluster
}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // the tests mostly wait for the kubelet
	code := m.Run()
	if shared.cluster != nil {
		if err := shared.cluster.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stop the cluster:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// namespace is a test's part of the cluster.
type namespace struct {
	*kubetest.Cluster
	t    *testing.T
	name string
}

// install installs the chart for a test, which then runs beside the others. Nothing enforces its policies.
func install(t *testing.T, values ...string) namespace {
	t.Helper()
	if missing := kubetest.Missing(); missing != "" {
		testenv.Missing(t, "%s", missing)
	}
	t.Parallel()
	shared.once.Do(func() {
		programs := []string{testenv.Guest(t), testenv.Airlock(t)}
		archive := imagetest.Glibc(t, imagetest.Dir("testbed", 0o755), imagetest.File("testbed/built", 0o755, "by the image\n"))
		glibc, err := tarball.ImageFromPath(strings.TrimPrefix(archive, "docker-archive:"), nil)
		testenv.Check(t, err)
		shared.cluster, err = kubetest.Start()
		testenv.Check(t, err)
		testenv.Check(t, shared.cluster.ImportAirlock(programs...))
		testenv.Check(t, shared.cluster.Import(glibcImage, glibc))
	})
	if shared.cluster == nil {
		t.Fatal("the cluster did not start")
	}
	n := namespace{Cluster: shared.cluster, t: t, name: strings.ToLower(t.Name())}
	testenv.Check(t, n.Install(chart, n.release(), n.name, append([]string{"server.enabled=false"}, values...)...))
	return n
}

// enforced is install in a namespace whose policies hold.
func enforced(t *testing.T, values ...string) namespace {
	t.Helper()
	n := install(t, values...)
	n.Enforce(n.name)
	return n
}

func (n namespace) release() string { return "r-" + strings.TrimPrefix(n.name, "test") }

func (n namespace) kubectl(args ...string) string {
	n.t.Helper()
	printed, err := n.Kubectl(append([]string{"--namespace", n.name}, args...)...)
	testenv.Check(n.t, err)
	return printed
}

// pods returns the pods with some labels that are not being deleted.
func (n namespace) pods(labels string) (live []kubeapi.Pod) {
	n.t.Helper()
	pods, err := n.Client.In[kubeapi.Pod](n.name, "pods").List(n.t.Context(), kubeapi.Selector{Labels: labels})
	testenv.Check(n.t, err)
	for _, pod := range pods {
		if !pod.Deleting() {
			live = append(live, pod)
		}
	}
	return live
}

func (n namespace) pod(labels string) kubeapi.Pod {
	n.t.Helper()
	pods := n.pods(labels)
	if len(pods) != 1 {
		n.t.Fatalf("%d pods have the labels %s, want one", len(pods), labels)
	}
	return pods[0]
}

// open returns the providers of the namespace, with options that change has had its way with.
func (n namespace) open(change func(*Options)) providertest.Open {
	return func(t testing.TB, installation string) provider.Provider {
		options := Options{
			Installation: installation, Log: log.Default(), Kubeconfig: n.Kubeconfig, Namespace: n.name, GuestImage: kubetest.AirlockImage,
			RequestPercent: 1, ScheduleTimeout: time.Minute, StartTimeout: 3 * time.Minute, PolicyTimeout: time.Minute,
		}
		if change != nil {
			change(&options)
		}
		p, err := New(options)
		testenv.Check(t, err)
		return p
	}
}

func (n namespace) fixture(change func(*Options)) *providertest.Fixture {
	return providertest.NewFixture(n.t, n.open(change), providertest.Options{Image: kubetest.BusyboxImage})
}
