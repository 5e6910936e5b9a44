// Package kubernetes runs each sandbox as a pod, over a PersistentVolumeClaim.
//
// Every pod starts with no session, its guest in the lobby. It becomes a sandbox,
// by a change of labels, only once it has shown that its network is cut off. The
// server reaches the guest through the API server's exec, so a pod needs no network at all.
package kubernetes

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
)

const (
	// DefaultImage is for sessions that name none.
	DefaultImage = "debian:stable-slim"
	// closeLimit keeps a server's exit prompt. What is left then, the next server's sweep removes.
	closeLimit = time.Second
)

// Options configures a Provider.
type Options struct {
	Installation string
	Log          *log.Logger // for what goes wrong in the background

	Kubeconfig, Context string // if empty, found as kubectl finds them
	Namespace           string // if empty, the context's

	GuestImage   string // has airlock-guest on its PATH
	PullSecrets  []string
	RuntimeClass string
	StorageClass string
	NodeSelector []string // each KEY=VALUE
	Tolerations  []string // each KEY[=VALUE][:EFFECT]
	// RequestPercent is how much of its CPU and memory limits a pod reserves on its node.
	RequestPercent int

	ScheduleTimeout time.Duration // for a pod to get a node
	StartTimeout    time.Duration // for it to run, image pulls included
	PolicyTimeout   time.Duration // for its network to be cut off

	Warm []Warm
}

// Provider implements provider.Provider.
type Provider struct {
	options   Options
	placement kubeapi.PodSpec // what the options add to every pod
	client    *kubeapi.Client
	namespace string
	pods      kubeapi.Collection[kubeapi.Pod]
	claims    kubeapi.Collection[kubeapi.Claim]

	closing    context.Context
	close      context.CancelFunc
	cleaning   context.Context // outlasts closing by closeLimit
	background sync.WaitGroup

	mu       sync.Mutex
	answered bool                    // the cluster has let us in
	held     map[string]bool         // pods and claims of no session that this process is using
	canary   *task[*canary]          // nil until one is needed
	images   map[string]*task[image] // by reference and by ID
	offers   map[shape]chan *warmPod // the keys never go
	reserved map[string]*warmPod     // by the volume that its claim has become
	endings  map[string]string       // why a sandbox's last pod ended
}

var _ provider.Provider = (*Provider)(nil)

// New returns a provider, which begins to make its warm pods. It does not wait for the cluster.
func New(options Options) (*Provider, error) {
	placement, err := options.Check()
	if err != nil {
		return nil, err
	}
	if options.GuestImage == "" {
		return nil, fault.New(fault.Unsupported, "the provider kubernetes needs an image that holds airlock-guest").
			Fix("set kubernetes.guest_image to Airlock's image of this version")
	}
	client, err := kubeapi.Open(options.Kubeconfig, options.Context)
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(options.Namespace, client.Namespace)
	p := &Provider{
		options: options, placement: placement, client: client, namespace: namespace,
		pods:   client.In[kubeapi.Pod](namespace, "pods"),
		claims: client.In[kubeapi.Claim](namespace, "persistentvolumeclaims"),
		held:   map[string]bool{}, images: map[string]*task[image]{}, offers: map[shape]chan *warmPod{},
		reserved: map[string]*warmPod{}, endings: map[string]string{},
	}
	p.closing, p.close = context.WithCancel(context.Background())
	var stopCleaning context.CancelFunc
	p.cleaning, stopCleaning = context.WithCancel(context.Background())
	context.AfterFunc(p.closing, func() { time.AfterFunc(closeLimit, stopCleaning) })
	for _, warm := range options.Warm {
		p.background.Go(func() { p.keepWarm(warm) })
	}
	return p, nil
}

// Close implements provider.Provider. It deletes the warm pods and the canary.
func (p *Provider) Close() error {
	p.close()
	p.background.Wait()
	p.client.Close()
	return nil
}

// Capabilities implements provider.Provider. That the network is cut off is checked for each pod.
func (p *Provider) Capabilities(ctx context.Context) (provider.Capabilities, error) {
	p.mu.Lock()
	answered := p.answered
	p.mu.Unlock()
	if !answered {
		if _, err := p.pods.List(ctx, p.ours(labelRole, roleCanary)); err != nil {
			return provider.Capabilities{}, p.explain(err, "list pods")
		}
		p.update(func() { p.answered = true })
	}
	isolation := "a restricted pod on its node's kernel, with its network shown to be cut off"
	if class := p.options.RuntimeClass; class != "" {
		isolation = "a restricted pod of the RuntimeClass " + class + ", with its network shown to be cut off"
	}
	return provider.Capabilities{DefaultImage: DefaultImage, Controls: []api.Control{
		{Name: api.ControlIsolation, State: api.Enforced, Detail: isolation},
		{Name: api.ControlCPU, State: api.Enforced, Detail: "the container's limit"},
		{Name: api.ControlMemory, State: api.Enforced, Detail: "the container's limit"},
		{Name: api.ControlPids, State: api.Absent, Detail: "Kubernetes has a pid limit for each node's pods, and none that a pod can set", Fix: "set podPidsLimit on the nodes' kubelets"},
		{Name: api.ControlDisk, State: api.Monitored, Detail: "the guest measures it, within the size of the claim"},
	}}, nil
}

func (p *Provider) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// The chart's network policies select by labelManager and labelRole.
const (
	labelManager      = "app.kubernetes.io/managed-by"
	labelInstallation = "airlock.run/installation"
	labelRole         = "airlock.run/role"
	labelName         = "airlock.run/name"    // of the sandbox or the volume; the object's own until it is one
	labelSandbox      = "airlock.run/sandbox" // on a claim: its latest sandbox, which stays when the pod goes
	labelSession      = "airlock.run/session"
	labelPhase        = "airlock.run/phase"

	noteCreated        = "airlock.run/created"
	noteSandboxCreated = "airlock.run/sandbox-created"

	roleSandbox = "sandbox"
	roleCanary  = "canary"
	roleVolume  = "volume"
)

// newObject names a pod or a claim, and keeps it out of List until it is released.
func (p *Provider) newObject(role string) kubeapi.Meta {
	name := provider.NamePrefix(p.options.Installation) + role + "-" + strings.ToLower(rand.Text()[:10])
	p.update(func() { p.held[name] = true })
	return kubeapi.Meta{
		Name:        name,
		Labels:      map[string]string{labelManager: "airlock", labelInstallation: p.options.Installation, labelRole: role, labelName: name},
		Annotations: map[string]string{noteCreated: timestamp(time.Now())},
	}
}

func (p *Provider) release(name string) { p.update(func() { delete(p.held, name) }) }

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// ours selects this installation's objects with a label.
func (p *Provider) ours(label, value string) kubeapi.Selector {
	return kubeapi.Selector{Labels: fmt.Sprintf("%s=%s,%s=%s", labelInstallation, p.options.Installation, label, value)}
}

// List implements provider.Provider. Warm pods, canaries and their like are
// listed only if an earlier server left them, so that the sweep takes just those.
func (p *Provider) List(ctx context.Context) ([]provider.Resource, error) {
	all := kubeapi.Selector{Labels: labelInstallation + "=" + p.options.Installation}
	pods, podsErr := p.pods.List(ctx, all)
	claims, claimsErr := p.claims.List(ctx, all)
	if err := cmp.Or(podsErr, claimsErr); err != nil {
		return nil, p.explain(err, "list pods and claims")
	}
	var resources []provider.Resource
	listed := map[string]bool{}
	add := func(kind provider.Kind, name string, labels provider.Labels, state provider.RunState) {
		if name != "" && !p.held[name] && !listed[name] {
			listed[name], resources = true, append(resources, provider.Resource{Kind: kind, Name: name, Labels: labels, State: state})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pod := range pods {
		if !pod.Deleting() {
			add(provider.KindSandbox, pod.Labels[labelName], labelsOf(pod.Meta, noteCreated), stateOf(&pod))
		}
	}
	for _, claim := range claims {
		if !claim.Deleting() {
			add(provider.KindVolume, claim.Labels[labelName], provider.Labels{Created: labelsOf(claim.Meta, noteCreated).Created}, "")
			add(provider.KindSandbox, claim.Labels[labelSandbox], labelsOf(claim.Meta, noteSandboxCreated), provider.Stopped)
		}
	}
	return resources, nil
}

func labelsOf(meta kubeapi.Meta, createdNote string) provider.Labels {
	created, _ := time.Parse(time.RFC3339Nano, meta.Annotations[createdNote])
	return provider.Labels{Session: meta.Labels[labelSession], Phase: api.Phase(meta.Labels[labelPhase]), Created: created}
}

// task is work that many may wait for, and that goes on if they leave.
type task[T any] struct {
	done  chan struct{}
	value T
	err   error
}

func (p *Provider) begin[T any](work func(context.Context) (T, error)) *task[T] {
	t := &task[T]{done: make(chan struct{})}
	p.background.Go(func() {
		defer close(t.done)
		t.value, t.err = work(p.closing)
	})
	return t
}

func (t *task[T]) wait(ctx context.Context) (none T, _ error) {
	select {
	case <-t.done:
		return t.value, t.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// spent reports whether there is no task, or it failed, or its value is stale.
func (t *task[T]) spent(stale func(T) bool) bool {
	if t == nil {
		return true
	}
	select {
	case <-t.done:
		return t.err != nil || stale(t.value)
	default:
		return false
	}
}
