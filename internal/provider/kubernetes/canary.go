package kubernetes

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/pod"
)

// recheckPause separates two looks at a network that is not yet as its policy says.
const recheckPause = 100 * time.Millisecond

// canary is a pod that listens, and a witness that may reach it. A sandbox's failure
// to connect means something only if the witness succeeds both before and after.
type canary struct {
	listener, witness *lobby
	addresses         []string
}

func (c *canary) dead() bool { return c.listener.over() || c.witness.over() }

// currentCanary starts a canary unless one is live or on its way.
func (p *Provider) currentCanary() *task[*canary] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.canary.spent((*canary).dead) {
		p.canary = p.begin(p.startCanary)
	}
	return p.canary
}

func (p *Provider) startCanary(ctx context.Context) (_ *canary, err error) {
	launch := func(ctx context.Context) (*lobby, error) { return p.launch(ctx, roleCanary, p.canaryPod()) }
	second := p.begin(launch)
	c := new(canary)
	c.listener, err = launch(ctx)
	if <-second.done; err == nil {
		err = second.err
	}
	if c.witness = second.value; err == nil {
		for _, address := range c.listener.started.Status.PodIPs {
			c.addresses = append(c.addresses, net.JoinHostPort(address.IP, strconv.Itoa(pod.CanaryPort)))
		}
		err = p.awaitReach(ctx, c.witness, c, true,
			fault.New(fault.Unsupported, "cannot tell whether sandboxes are cut off, since one canary pod cannot reach the other in namespace %s", p.namespace).
				Fix("let pods labelled %s=%s reach each other on TCP port %d, as the Helm chart's policies do", labelRole, roleCanary, pod.CanaryPort))
	}
	p.background.Go(func() {
		if err == nil {
			select {
			case <-c.listener.ended:
			case <-c.witness.ended:
			}
		}
		for _, l := range []*lobby{c.listener, c.witness} {
			if l != nil {
				p.discardPod(l)
			}
		}
	})
	return c, err
}

// awaitReach has a pod try the canary until the outcome is the wanted one, or else returns refusal.
func (p *Provider) awaitReach(ctx context.Context, from *lobby, c *canary, wanted bool, refusal error) error {
	for deadline := time.Now().Add(p.options.PolicyTimeout); ; time.Sleep(recheckPause) {
		reply, err := from.ask(ctx, pod.Request{Reach: c.addresses})
		if err != nil || reply.Reached == wanted {
			return err
		}
		if time.Now().After(deadline) {
			return refusal
		}
	}
}

// fence returns once the policies deny a pod everything, and it has failed to reach a live canary.
func (p *Provider) fence(ctx context.Context, l *lobby) error {
	if err := p.checkPolicies(ctx, l.started.Labels); err != nil {
		return err
	}
	const tries = 3
	for range tries {
		c, err := p.currentCanary().wait(ctx)
		if err != nil {
			return err
		}
		err = p.awaitReach(ctx, l, c, false,
			fault.New(fault.Unsupported, "the cluster does not cut sandboxes off from the network: after %s a pod in namespace %s could still reach another, so nothing was run", p.options.PolicyTimeout, p.namespace).
				Fix("use a network plugin that enforces NetworkPolicy; if it is only slow, raise kubernetes.policy_timeout"))
		if err != nil {
			return err
		}
		// The witness is shared, so no one caller's ctx may end it.
		if reply, _ := c.witness.ask(p.closing, pod.Request{Reach: c.addresses}); reply.Reached {
			return nil
		}
		_ = c.witness.Close()
		<-c.witness.ended
	}
	return fault.New(fault.Unavailable, "cannot tell whether the sandbox is cut off from the network, since the canary pods keep failing").
		Fix("see `kubectl get events --namespace %s`", p.namespace)
}
