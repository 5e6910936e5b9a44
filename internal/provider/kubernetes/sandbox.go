package kubernetes

import (
	"cmp"
	"context"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/pod"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// stopLimit is how long a node may take to confirm that a pod's processes have ended.
const stopLimit = 90 * time.Second

// Create implements provider.Provider.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	if spec.Root || spec.Commit || spec.Layer != "" || len(spec.Mounts) > 0 {
		return nil, fault.New(fault.Unsupported, "a pod can have no root user, root layer or host mount").Fix("build what is needed into the image")
	}
	if _, err := rootfs.CheckPaths(spec, nil); err != nil {
		return nil, err
	}
	if _, err := p.deletePods(ctx, spec.Name); err != nil {
		return nil, err
	}
	wanted := shapeOf(spec.Image.ID, spec.Workdir, spec.Seed, spec.Limits)
	if w := p.takeReserved(spec.Volume); w != nil {
		if w.shape != wanted {
			p.discardPod(w.lobby)
		} else if p.bind(ctx, w.lobby, w.claim, spec) == nil {
			return w.conn, nil
		}
	}
	claim, err := p.findClaim(ctx, labelName, spec.Volume)
	if claim == nil {
		return nil, cmp.Or(err, error(fault.New(fault.NotFound, "volume %s has no claim in namespace %s", spec.Volume, p.namespace)))
	}
	l, err := p.launchSandbox(ctx, wanted, claim.Name)
	if err == nil {
		err = p.bind(ctx, l, claim.Name, spec)
	}
	if err != nil {
		return nil, err
	}
	return l.conn, nil
}

// launchSandbox returns a pod that is cut off from the network.
func (p *Provider) launchSandbox(ctx context.Context, s shape, claim string) (*lobby, error) {
	p.currentCanary() // starts beside the pod
	found, err := p.image(ctx, s.image, func(image) bool { return false }, nil)
	if err != nil {
		return nil, err
	}
	l, err := p.launch(ctx, roleSandbox, p.sandboxPod(s, found.etc, claim))
	if err != nil {
		return nil, err
	}
	if err := p.fence(ctx, l); err != nil {
		p.discardPod(l)
		return nil, err
	}
	return l, nil
}

// bind makes a pod the sandbox of a spec, or else discards it.
func (p *Provider) bind(ctx context.Context, l *lobby, claim string, spec provider.Spec) error {
	var steps errgroup.Group
	steps.Go(func() error {
		_, err := l.ask(ctx, pod.Request{Verifier: spec.Verifier})
		return err
	})
	steps.Go(func() error {
		return p.pods.Relabel(p.cleaning, l.pod, sandboxLabels(labelName, spec.Name, spec.Labels), map[string]string{noteCreated: timestamp(spec.Labels.Created)})
	})
	steps.Go(func() error {
		return p.claims.Relabel(p.cleaning, claim, sandboxLabels(labelSandbox, spec.Name, spec.Labels), map[string]string{noteSandboxCreated: timestamp(spec.Labels.Created)})
	})
	if err := steps.Wait(); err != nil {
		p.discardPod(l)
		_ = p.forget(p.cleaning, claim) // what this misses, the sweep sees
		return p.explain(err, "label pod %s and its claim", l.pod)
	}
	p.update(func() {
		delete(p.held, l.pod)
		p.endings[spec.Name] = ""
	})
	return nil
}

func sandboxLabels(key, name string, labels provider.Labels) map[string]string {
	return map[string]string{key: name, labelSession: labels.Session, labelPhase: string(labels.Phase)}
}

// forget takes a sandbox's record off its claim.
func (p *Provider) forget(ctx context.Context, claim string) error {
	return p.claims.Relabel(ctx, claim, sandboxLabels(labelSandbox, "", provider.Labels{}), map[string]string{noteSandboxCreated: ""})
}

// noteEnding keeps the reason for Inspect, since a deleted pod takes it along.
func (p *Provider) noteEnding(sandbox, reason string) {
	p.update(func() {
		if _, live := p.endings[sandbox]; live {
			p.endings[sandbox] = reason
		}
	})
}

// Connect implements provider.Provider.
func (p *Provider) Connect(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	running, _, err := p.find(ctx, spec.Name)
	if err != nil {
		return nil, err
	}
	if running == "" {
		return p.Create(ctx, spec)
	}
	p.update(func() { p.endings[spec.Name] = "" })
	c, err := p.dial(ctx, running, guestPath)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Inspect implements provider.Provider. It reports no usage, which only an add-on of the cluster knows.
func (p *Provider) Inspect(ctx context.Context, name string) (provider.Status, error) {
	running, reason, err := p.find(ctx, name)
	if running != "" {
		return provider.Status{State: provider.Running}, nil
	}
	return provider.Status{State: provider.Stopped, Reason: reason}, err
}

// find returns the name of a sandbox's running pod, or else why it has none.
func (p *Provider) find(ctx context.Context, name string) (running, reason string, _ error) {
	pods, err := p.pods.List(ctx, p.ours(labelName, name))
	if err != nil {
		return "", "", p.explain(err, "list pods")
	}
	known := false
	for _, pod := range pods {
		if reason = ending(&pod, false); reason == "" {
			return pod.Name, "", nil
		}
		known = known || !pod.Deleting()
	}
	if !known {
		if claim, err := p.findClaim(ctx, labelSandbox, name); claim == nil {
			return "", "", cmp.Or(err, missing(name))
		}
	}
	p.update(func() { reason = cmp.Or(p.endings[name], reason, ending(nil, true)) })
	return "", reason, nil
}

func missing(name string) error { return fault.New(fault.NotFound, "there is no sandbox %s", name) }

// Stop implements provider.Provider. It deletes the pod; the claim remembers the sandbox.
func (p *Provider) Stop(ctx context.Context, name string) error {
	if found, err := p.deletePods(ctx, name); found || err != nil {
		return err
	}
	_, _, err := p.find(ctx, name)
	return err
}

// Remove implements provider.Provider.
func (p *Provider) Remove(ctx context.Context, name string) error {
	if _, err := p.deletePods(ctx, name); err != nil {
		return err
	}
	claim, err := p.findClaim(ctx, labelSandbox, name)
	if claim == nil {
		return err
	}
	return p.explain(p.forget(ctx, claim.Name), "label volume claim %s", claim.Name)
}

// deletePods returns once the node has confirmed that the sandbox has no process.
func (p *Provider) deletePods(ctx context.Context, sandbox string) (found bool, _ error) {
	p.update(func() { delete(p.endings, sandbox) })
	pods, err := p.pods.List(ctx, p.ours(labelName, sandbox))
	if err != nil {
		return false, p.explain(err, "list pods")
	}
	waiting, cancel := context.WithTimeout(ctx, stopLimit)
	defer cancel()
	for _, doomed := range pods {
		found = found || !doomed.Deleting()
		if err = p.pods.Delete(ctx, doomed.Name); err == nil && !finished(&doomed) {
			err = p.pods.Await(waiting, doomed.Name, func(current *kubeapi.Pod, gone bool) bool { return gone || finished(current) })
		}
		if err != nil && waiting.Err() != nil && ctx.Err() == nil {
			return found, fault.New(fault.Unavailable, "the node of pod %s has not confirmed its end in %s", doomed.Name, stopLimit).
				Fix("check the node; if it is gone for good, delete it or force the pod's deletion")
		} else if err != nil {
			return found, p.explain(err, "delete pod %s", doomed.Name)
		}
	}
	return found, nil
}
