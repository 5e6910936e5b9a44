package kubernetes

import (
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/pod"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
)

const answerLimit = 30 * time.Second

// lobby is a running pod that belongs to no session. Nothing but the guest has run in it.
type lobby struct {
	*conn
	started kubeapi.Pod // as it was when it began to run

	asking sync.Mutex
}

// launch makes a pod and connects to its guest. The caller discards or binds it.
func (p *Provider) launch(ctx context.Context, role string, spec kubeapi.PodSpec) (_ *lobby, err error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	meta := p.newObject(role)
	defer func() {
		if err != nil {
			p.background.Go(func() { p.discard(p.pods, meta.Name) })
		}
	}()
	// The cluster would finish an abandoned call unseen, perhaps after our cleanup.
	if err := p.pods.Create(p.cleaning, kubeapi.Pod{Meta: meta, Spec: spec}); err != nil {
		return nil, p.explain(err, "create a pod")
	}
	running, err := p.awaitRunning(ctx, meta.Name, spec)
	if err != nil {
		return nil, err
	}
	c, err := p.dial(ctx, meta.Name, spec.Containers[0].Command[0])
	if err != nil {
		return nil, err
	}
	return &lobby{conn: c, started: running}, nil
}

// discard deletes a pod or a claim that no session has had. If that fails, the sweep sees it.
func (p *Provider) discard[T any](objects kubeapi.Collection[T], name string) {
	_ = objects.Delete(p.cleaning, name)
	p.release(name)
}

func (p *Provider) discardPod(l *lobby) {
	_ = l.Close()
	p.discard(p.pods, l.pod)
}

func (p *Provider) awaitRunning(ctx context.Context, name string, spec kubeapi.PodSpec) (last kubeapi.Pod, _ error) {
	waiting, cancel := context.WithTimeout(ctx, p.options.StartTimeout)
	defer cancel()
	unscheduled := time.AfterFunc(p.options.ScheduleTimeout, cancel)
	defer unscheduled.Stop()

	started := time.Now()
	var failure error
	err := p.pods.Await(waiting, name, func(current *kubeapi.Pod, gone bool) bool {
		if current != nil {
			last = *current
		}
		if condition(&last, "PodScheduled").Status == "True" {
			unscheduled.Stop()
		}
		failure = startFailure(&last, gone)
		return failure != nil || len(last.Status.PodIPs) > 0 && mainStatus(&last).State.Running != nil
	})
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		return last, p.explainDelay(ctx, &last, name, spec, time.Since(started))
	}
	return last, cmp.Or(failure, p.explain(err, "watch a pod"))
}

// ask makes one exchange. Any failure ends the connection, and with it the pod.
func (l *lobby) ask(ctx context.Context, request pod.Request) (pod.Reply, error) {
	l.asking.Lock()
	defer l.asking.Unlock()
	limited, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	defer context.AfterFunc(limited, func() { _ = l.Close() })()
	reply, err := pod.Ask(l.conn, request)
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil:
		err = fault.New(fault.Unavailable, "the guest in pod %s did not answer: %w", l.pod, err).
			Fix("check that kubernetes.guest_image is of this server's version, and try again")
	case reply.Error != "":
		err = fault.New(fault.Unsupported, "in pod %s: %.500s", l.pod, reply.Error)
	}
	if err != nil {
		_ = l.Close()
	}
	return reply, err
}

// endNotice is how long the cluster may take to say why a pod's processes have gone.
const endNotice = 3 * time.Second

// conn is a stream to a pod's guest that ends when the pod does, and says why.
type conn struct {
	net.Conn
	pod string

	unwatch context.CancelFunc
	ended   chan struct{} // closed when the watch has ended
	reason  string        // set before that, if the pod's end was seen
}

// dial starts a relay beside the guest, with the guest's program.
func (p *Provider) dial(ctx context.Context, name, program string) (*conn, error) {
	stream, err := p.client.Exec(ctx, p.namespace, name, mainContainer, program, "relay", pod.Address)
	if err != nil {
		return nil, p.explain(err, "exec in pod %s", name)
	}
	watching, unwatch := context.WithCancel(p.closing)
	c := &conn{Conn: stream, pod: name, unwatch: unwatch, ended: make(chan struct{})}
	p.background.Go(func() {
		defer close(c.ended)
		_ = p.pods.Await(watching, name, func(current *kubeapi.Pod, gone bool) bool {
			if c.reason = ending(current, gone); c.reason == "" {
				return false
			}
			if current != nil && current.Labels[labelName] != name {
				p.noteEnding(current.Labels[labelName], c.reason)
			}
			_ = stream.Close() // a node that has died closes nothing
			return true
		})
	})
	return c, nil
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil {
		return n, nil
	}
	select {
	case <-c.ended:
		if c.reason != "" {
			err = fault.New(fault.Unavailable, "%s", c.reason)
		}
	case <-time.After(endNotice):
	}
	return n, err
}

func (c *conn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}

// over reports whether the connection has been closed or its pod has ended.
func (c *conn) over() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}
