// Package kubetest runs a real single-node Kubernetes cluster, for tests and
// benchmarks. It has its own directory, cgroups and namespaces, needs no registry,
// and changes no setting of the host. Its network has no way out.
package kubetest

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/testenv"
)

const (
	patience = 3 * time.Minute
	// volumes is how many claims a cluster can bind in its life.
	volumes = 96
)

//go:embed boot.sh
var bootScript string

// Cluster is a running cluster.
type Cluster struct {
	Kubeconfig string // the path of an administrator's
	Client     *kubeapi.Client

	dir, cgroup string
	init        *testenv.Init

	ctx        context.Context // ends with Stop
	cancel     context.CancelFunc
	background sync.WaitGroup
}

// Missing names something that Start needs and this machine lacks, or returns "".
func Missing() string {
	if os.Geteuid() != 0 {
		return "root"
	}
	for program := range strings.FieldsSeq(`kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl
		etcd helm containerd ctr runc busybox ip iptables nft nsenter`) {
		if _, err := exec.LookPath(program); err != nil {
			return program + " on PATH"
		}
	}
	if pluginDir() == "" {
		return "the CNI plugins"
	}
	return ""
}

func pluginDir() string {
	kubelet, _ := exec.LookPath("kubelet")
	for _, dir := range []string{filepath.Join(kubelet, "../../lib/cni"), "/opt/cni/bin", "/usr/lib/cni"} {
		if _, err := os.Stat(filepath.Join(dir, "ptp")); err == nil {
			return dir
		}
	}
	return ""
}

// Start returns a cluster that can run pods, and has BusyboxImage and a default storage class.
func Start() (_ *Cluster, err error) {
	c := &Cluster{cgroup: "airlock-cluster-" + strings.ToLower(rand.Text()[:8])}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if c.dir, err = os.MkdirTemp("", "cluster-"); err != nil { // short enough for the paths of sockets
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start a cluster: %w\n%s", err, c.logs()), c.Stop())
		}
	}()
	if err := errors.Join(c.makeCgroups(), c.writeCertificate()); err != nil {
		return nil, err
	}
	proceed, err := c.boot()
	if err != nil {
		return nil, err
	}
	defer proceed.Close()
	if err := c.connect(); err != nil {
		return nil, err
	}
	if err := c.await("the API server", func() error {
		_, err := c.Client.At[struct{}]("/api/v1/namespaces/kube-system/configmaps").List(c.ctx, kubeapi.Selector{})
		if err == nil { // kubectl is too heavy to ask from the start
			_, err = c.Kubectl("get", "--raw", "/readyz")
		}
		return err
	}); err != nil {
		return nil, err
	}
	if _, err := io.WriteString(proceed, "\n"); err != nil {
		return nil, err
	}
	if err := errors.Join(c.await("containerd", c.importBusybox), c.addVolumes()); err != nil {
		return nil, err
	}
	return c, c.await("the node", c.schedulable)
}

func (c *Cluster) boot() (proceed io.WriteCloser, err error) {
	log, err := os.Create(filepath.Join(c.dir, "boot.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("sh", "-c", bootScript, "sh", c.cgroup, pluginDir(), BusyboxImage)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.dir, []string{"PATH=" + os.Getenv("PATH")}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUTS}
	if proceed, err = cmd.StdinPipe(); err == nil {
		c.init, err = testenv.StartInit(cmd)
	}
	return proceed, err
}

// makeCgroups makes the kubelet's root in every hierarchy.
func (c *Cluster) makeCgroups() error {
	roots, _ := filepath.Glob("/sys/fs/cgroup/*/cgroup.procs")
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		roots = []string{"/sys/fs/cgroup/cgroup.procs"}
	}
	for _, procs := range roots {
		root := filepath.Dir(procs)
		err := os.MkdirAll(filepath.Join(root, c.cgroup), 0o755)
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if all, missing := os.ReadFile(filepath.Join(root, file)); err == nil && missing == nil {
				err = os.WriteFile(filepath.Join(root, c.cgroup, file), all, 0)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) await(what string, try func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-c.init.Exited:
			return errors.New("a daemon ended")
		case <-time.After(100 * time.Millisecond):
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
	}
}

func (c *Cluster) schedulable() error {
	type node struct {
		Spec   struct{ Taints []struct{ Key string } }
		Status struct{ Conditions []kubeapi.Condition }
	}
	nodes, err := c.Client.At[node]("/api/v1/nodes").List(c.ctx, kubeapi.Selector{})
	if err != nil || len(nodes) == 0 || len(nodes[0].Spec.Taints) > 0 {
		return errors.Join(err, fmt.Errorf("the nodes are %+v", nodes))
	}
	return c.awaitAccount("default")
}

// awaitAccount waits for what a namespace needs before it takes pods.
func (c *Cluster) awaitAccount(namespace string) error {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	return c.Client.In[struct{}](namespace, "serviceaccounts").Await(ctx, "default", func(_ *struct{}, gone bool) bool { return !gone })
}

// addVolumes stands in for a provisioner, with a stock of local volumes.
func (c *Cluster) addVolumes() error {
	manifests := bytes.NewBufferString(`# YAML
{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: kubernetes.io/no-provisioner,
  metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
	for i := range volumes {
		path := filepath.Join(c.dir, "volumes", fmt.Sprint(i))
		if err := os.MkdirAll(path, 0o755); err != nil {
			return err
		}
		fmt.Fprintf(manifests, `
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: local-%d}, spec: {
  storageClassName: local, capacity: {storage: 100Gi}, accessModes: [ReadWriteOnce], local: {path: %q},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}`, i, path)
	}
	return c.Create(manifests.String())
}

// Command returns a command of kubectl or helm that works on the cluster, and on nothing of the user's.
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.ctx, program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "KUBECONFIG=" + c.Kubeconfig}
	return cmd
}

// Kubectl runs kubectl, and returns what it printed.
func (c *Cluster) Kubectl(args ...string) (string, error) {
	return output(c.Command("kubectl", args...))
}

// Create adds the objects that a YAML text describes.
func (c *Cluster) Create(manifests string) error {
	cmd := c.Command("kubectl", "create", "--validate=false", "--filename=-")
	cmd.Stdin = strings.NewReader(manifests)
	_, err := output(cmd)
	return err
}

// Install installs a chart whose sandboxes go to the given namespace, and waits until that takes pods.
func (c *Cluster) Install(chart, release, sandboxes string, values ...string) error {
	args := []string{"install", release, chart, "--namespace", release, "--create-namespace", "--set", "sandboxes.namespace=" + sandboxes}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	if _, err := output(c.Command("helm", args...)); err != nil {
		return err
	}
	return c.awaitAccount(sandboxes)
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	printed, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd, err, stderr.Bytes())
	}
	return strings.TrimSpace(string(printed)), err
}

// logs returns the end of each daemon's log.
func (c *Cluster) logs() string {
	var all strings.Builder
	paths, _ := filepath.Glob(filepath.Join(c.dir, "*.log"))
	for _, path := range paths {
		log, _ := os.ReadFile(path)
		fmt.Fprintf(&all, "== %s\n%s\n", filepath.Base(path), log[max(0, len(log)-1500):])
	}
	return all.String()
}

// Stop ends the cluster with its pods, and removes all that it kept.
func (c *Cluster) Stop() error {
	c.cancel()
	if c.init != nil {
		c.init.Kill()
	}
	if c.Client != nil {
		c.Client.Close()
	}
	c.background.Wait()
	return errors.Join(os.RemoveAll(c.dir), testenv.RemoveCgroups(c.cgroup))
}
