package kubernetes

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubetest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestConformance(t *testing.T) {
	providertest.Run(t, enforced(t).open(nil), providertest.Options{Image: glibcImage, Programs: []string{"bash", "python3", "git"}})
}

func TestAnUnenforcedPolicyIsRefused(t *testing.T) {
	n := install(t)
	f := n.fixture(func(o *Options) { o.PolicyTimeout = 3 * time.Second })
	spec := f.Spec(t)
	_, err := f.Create(t.Context(), spec)
	testenv.WantFault(t, err, fault.Unsupported, "could still reach", "nothing was run", "network plugin")
	if left := n.pods(labelRole + "=" + roleSandbox); len(left) > 0 {
		t.Errorf("the pod %s is left", left[0].Name)
	}

	// A pod that cannot reach a canary that nobody can reach has shown nothing.
	n.kubectl("delete", "networkpolicy", n.release()+"-canary")
	n.Enforce(n.name)
	for _, canary := range n.pods(labelRole + "=" + roleCanary) {
		testenv.Eventually(t, "the canary to be cut off", func() bool { return n.Isolated(canary.Status.PodIPs[0].IP) })
	}
	_, err = f.Create(t.Context(), spec)
	testenv.WantFault(t, err, fault.Unsupported, "cannot tell whether", "canary")
}

func TestASandboxIsCutOffAndHoldsNothing(t *testing.T) {
	n := enforced(t)
	f := n.fixture(nil)
	spec := f.Spec(t)
	s := f.Start(t, spec)

	pod, canary := n.pod(labelName+"="+spec.Name), n.pods(labelRole + "=" + roleCanary)[0]
	connect := func(seconds int) string {
		return fmt.Sprintf(`nc -w %d %s 7421 </dev/null`, seconds, canary.Status.PodIPs[0].IP)
	}
	s.Refuses(t, connect(1))
	s.Want(t, `test ! -e /var/run/secrets; test ! -e /run/secrets; hostname; cat /etc/resolv.conf`, "airlock\nnameserver 127.0.0.1")
	s.Want(t, `stat -c '%u %a' /workspace ~ /tmp`, "1000 755\n1000 755\n1000 1777")
	s.Want(t, `stat -c %a `+guestPath, "111")
	s.Want(t, guestPath+` pod halt; sleep 0.7; echo alive`, "alive")
	if described := n.kubectl("get", "pod", pod.Name, "--output=yaml"); strings.Contains(described, spec.Verifier) {
		t.Error("the pod's spec holds its verifier")
	}
	// The same command passes without the filter, so it was the filter that stopped it.
	testenv.Check(t, n.Lapse(pod.Status.PodIPs[0].IP))
	s.Want(t, connect(100), "")

	// The canary is replaced if it goes, and a start changes no file's mode.
	s.Want(t, `echo key >private; chmod 600 private`, "")
	n.kubectl("delete", "pod", canary.Name, "--wait=false")
	testenv.Check(t, f.Stop(t.Context(), spec.Name))
	if left := n.pods(labelName + "=" + spec.Name); len(left) > 0 {
		t.Error("a stopped sandbox still has its pod")
	}
	f.Attach(t, spec).Want(t, `stat -c %a private`, "600")
}

func TestAnImagesOwnFilesAndVariables(t *testing.T) {
	f := providertest.NewFixture(t, enforced(t).open(nil), providertest.Options{Image: glibcImage})
	if env := f.Image.Env; len(env) != 2 || !slices.Contains(env, "IMAGE=glibc") {
		t.Errorf("the image's environment is %q, want its PATH and IMAGE", env)
	}
	spec := f.Spec(t)
	spec.Workdir, spec.Seed = "/testbed", true
	s := f.Start(t, spec)
	s.Want(t, `pwd; cat built; stat -c '%u %a' built; rm built; whoami; grep -c nobody /etc/passwd`, "/testbed\nby the image\n1000 755\nuser\n1")
	s.Want(t, `touch new`, "")
	f.Start(t, spec).Want(t, `ls -A`, "new")
}

func TestWarmPods(t *testing.T) {
	n := enforced(t)
	limits := api.Limits{CPUs: 2, Memory: 1 << 30, Pids: 1024, Disk: 1 << 30}
	f := n.fixture(func(o *Options) {
		o.Warm = []Warm{{Image: kubetest.BusyboxImage, Workdir: api.WorkspaceDir, Limits: limits}}
	})
	verifier := f.Spec(t).Verifier
	// take makes a volume once a pod is on offer, and returns that pod's name too.
	take := func() (spec provider.Spec, warm string) {
		p := f.Provider.(*Provider)
		offers := p.offered(shapeOf(f.Image.ID, api.WorkspaceDir, false, limits))
		w := <-offers
		go func() { offers <- w }()
		spec = provider.Spec{
			Name: f.Name(), Volume: f.Name(), Labels: provider.Labels{Session: "s", Phase: api.PhaseSetup},
			Image: f.Image, Workdir: api.WorkspaceDir, Limits: limits, Verifier: verifier,
		}
		before, err := f.List(t.Context())
		testenv.Check(t, err)
		if slices.ContainsFunc(before, func(r provider.Resource) bool { return r.Name == w.pod || r.Name == w.claim }) {
			t.Errorf("the sweep would take a warm pod or its claim: %+v", before)
		}
		testenv.Check(t, f.CreateVolume(t.Context(), provider.VolumeSpec{Name: spec.Volume, Size: limits.Disk, For: spec}))
		return spec, w.pod
	}

	spec, warm := take()
	f.Start(t, spec).Want(t, `ls -A . ~; echo setup >kept; echo secret >/tmp/left`, ".:\n\n/home/user:")
	if got := n.pod(labelName + "=" + spec.Name).Name; got != warm {
		t.Errorf("the sandbox is the pod %s, want the warm %s", got, warm)
	}
	raw, err := f.Connect(t.Context(), spec)
	testenv.Check(t, err)
	if _, err := link.Connect(t.Context(), raw, "another token", nil); err == nil {
		t.Error("a pod that was warm admitted the wrong token")
	}

	// Its claim is now an ordinary volume, for the next phase and the next server.
	testenv.Check(t, f.Remove(t.Context(), spec.Name))
	f.Reopen(t)
	spec.Name, spec.Labels.Phase = f.Name(), api.PhaseAgent
	f.Start(t, spec).Want(t, `cat kept; test ! -e /tmp/left`, "setup")

	// A sandbox that turns out not to fit gets the claim, but not the pod.
	other, warm := take()
	other.Limits.Memory = 256 << 20
	f.Start(t, other).Want(t, `ls -A`, "")
	if pod := n.pod(labelName + "=" + other.Name); pod.Name == warm || pod.Spec.Containers[0].Resources.Limits["memory"] != "268435456" {
		t.Errorf("got the pod %s with %+v", pod.Name, pod.Spec.Containers[0].Resources)
	}

	// A warm pod that dies after it was taken costs only time.
	last, warm := take()
	n.kubectl("delete", "pod", warm)
	f.Start(t, last).Want(t, `echo ok`, "ok")
}

func TestFailuresToStartAreSaidPlainly(t *testing.T) {
	n := enforced(t)
	f := n.fixture(nil)
	// create tries a sandbox through a second provider of the installation.
	create := func(t *testing.T, change func(*Options), spec provider.Spec) error {
		p := n.open(change)(t, f.Installation).(*Provider)
		defer p.Close()
		p.images, p.canary = maps.Clone(f.Provider.(*Provider).images), f.Provider.(*Provider).currentCanary()
		testenv.Check(t, p.CreateVolume(t.Context(), provider.VolumeSpec{Name: spec.Volume, Size: spec.Limits.Disk}))
		_, err := p.Create(t.Context(), spec)
		return err
	}
	spec := f.Spec(t)
	impatient := func(o *Options) { o.ScheduleTimeout = 10 * time.Second }

	t.Run("Image", func(t *testing.T) {
		_, err := f.ResolveImage(t.Context(), "127.0.0.1:5000/missing:1", nil)
		testenv.WantFault(t, err, fault.Unavailable, "cannot pull image 127.0.0.1:5000/missing:1", "connection refused", "pull_secrets")
		_, err = f.ResolveImage(t.Context(), "host", nil)
		testenv.WantFault(t, err, fault.Unsupported, "--image")
	})
	t.Run("GuestImage", func(t *testing.T) {
		err := create(t, func(o *Options) { o.GuestImage = kubetest.BusyboxImage }, spec)
		testenv.WantFault(t, err, fault.Unsupported, "airlock-guest", "guest_image")
	})
	t.Run("Waiting", func(t *testing.T) {
		t.Run("Unschedulable", func(t *testing.T) {
			t.Parallel()
			huge := spec
			huge.Limits.Memory = 1 << 50
			testenv.WantFault(t, create(t, impatient, huge), fault.Exhausted, "no node took", "Insufficient memory; ask for less")
		})
		t.Run("NodeSelector", func(t *testing.T) {
			t.Parallel()
			err := create(t, func(o *Options) { impatient(o); o.NodeSelector = []string{"pool=sandboxes"} }, spec)
			testenv.WantFault(t, err, fault.Exhausted, "didn't match", "node_selector")
		})
		t.Run("StorageClass", func(t *testing.T) {
			t.Parallel()
			unbound := spec
			unbound.Volume = f.Name()
			err := create(t, func(o *Options) { impatient(o); o.StorageClass = "absent" }, unbound)
			testenv.WantFault(t, err, fault.Unavailable, "no volume", `"absent" not found`, "storage_class")
		})
	})
	t.Run("RuntimeClass", func(t *testing.T) {
		testenv.WantFault(t, create(t, func(o *Options) { o.RuntimeClass = "absent" }, spec), fault.Unsupported, `"absent" not found`, "runtime_class")
	})
	t.Run("Namespace", func(t *testing.T) {
		p := n.open(func(o *Options) { o.Namespace = "absent" })(t, f.Installation)
		defer p.Close()
		_, err := p.ResolveImage(t.Context(), kubetest.BusyboxImage, nil)
		testenv.WantFault(t, err, fault.Unsupported, "no namespace absent")
	})
	t.Run("Permission", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "config")
		testenv.Check(t, os.WriteFile(path, fmt.Appendf(nil, "current-context: c\ncontexts: [{name: c, context: {cluster: test, user: u}}]\nusers: [{name: u, user: {token: %s}}]\n",
			n.kubectl("create", "token", "default")), 0o600))
		p := n.open(func(o *Options) { o.Kubeconfig = path + ":" + n.Kubeconfig })(t, f.Installation)
		defer p.Close()
		_, err := p.Capabilities(t.Context())
		testenv.WantFault(t, err, fault.Unsupported, "may not list pods", "Role")
	})
	t.Run("PolicyThatAllowsMore", func(t *testing.T) {
		testenv.Check(t, n.Create(`# YAML
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: allow-dns, namespace: `+n.name+`},
  spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}}`))
		testenv.WantFault(t, create(t, nil, spec), fault.Unsupported, "NetworkPolicy allow-dns", "nothing was run")
	})
	t.Run("Quota", func(t *testing.T) {
		n.kubectl("create", "quota", "small", "--hard=pods=1")
		n.kubectl("wait", "quota/small", "--for=jsonpath={.status.used.pods}")
		testenv.WantFault(t, create(t, nil, spec), fault.Exhausted, "is at its quota", "limited: pods=1")
	})
	testenv.Eventually(t, "the failed pods to go", func() bool { return len(n.pods(labelRole+"="+roleSandbox)) == 0 })
}
