package kubernetes

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	// proofLife is how long a waiting pod goes before it shows again that it is cut off.
	proofLife = time.Minute
	// refillDelay leaves the node to the session that has just taken a pod.
	refillDelay             = 100 * time.Millisecond
	firstRetry, latestRetry = time.Second, 2 * time.Minute
)

// Warm asks for one pod to be kept running for the next session that fits it.
type Warm struct {
	Image   string // the default if empty
	Workdir string
	Seed    bool
	Limits  api.Limits
}

// warmPod is a pod that is cut off, over an empty claim of its own.
type warmPod struct {
	*lobby
	shape shape
	claim string
	taken chan struct{} // closed when its reservation ends
}

func (p *Provider) keepWarm(wanted Warm) {
	if wanted.Image == "" {
		wanted.Image = DefaultImage
	}
	for retry := firstRetry; ; {
		pause := refillDelay
		if err := p.offerWarm(p.closing, wanted); err == nil {
			retry = firstRetry
		} else if pause, retry = retry, min(2*retry, latestRetry); p.closing.Err() == nil {
			p.options.Log.Printf("keep a pod warm: %s", fault.Describe(err))
		}
		if sleep.For(p.closing, pause) != nil {
			return
		}
	}
}

// offerWarm makes a pod, and returns when it has been taken or is no longer fit.
func (p *Provider) offerWarm(ctx context.Context, wanted Warm) (err error) {
	resolved, err := p.ResolveImage(ctx, wanted.Image, nil)
	if err != nil {
		return err
	}
	claim := p.newObject(roleVolume)
	w := &warmPod{shape: shapeOf(resolved.ID, wanted.Workdir, wanted.Seed, wanted.Limits), claim: claim.Name}
	if err = p.createClaim(claim, wanted.Limits.Disk); err == nil {
		w.lobby, err = p.launchSandbox(ctx, w.shape, w.claim)
	}
	for err == nil && resolved.ID == w.shape.image {
		select {
		case p.offered(w.shape) <- w:
			return nil
		case <-w.ended:
			err = fault.New(fault.Unavailable, "%s", w.reason)
		case <-time.After(proofLife):
			if err = p.fence(ctx, w.lobby); err == nil {
				resolved, err = p.ResolveImage(ctx, wanted.Image, nil)
			}
		}
	}
	p.discardWarm(w)
	return err
}

func (p *Provider) discardWarm(w *warmPod) {
	if w.lobby != nil {
		p.discardPod(w.lobby)
	}
	p.discard(p.claims, w.claim)
}

func (p *Provider) offered(s shape) chan *warmPod {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.offers[s] == nil {
		p.offers[s] = make(chan *warmPod)
	}
	return p.offers[s]
}

// takeWarm returns nil unless a pod is ready now.
func (p *Provider) takeWarm(spec provider.VolumeSpec) *warmPod {
	first := spec.For
	first.Limits.Disk = spec.Size
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case w := <-p.offers[shapeOf(first.Image.ID, first.Workdir, first.Seed, first.Limits)]:
		return w
	default:
		return nil
	}
}

// reserve keeps a pod for the Create that should follow at once.
func (p *Provider) reserve(volume string, w *warmPod) {
	w.taken = make(chan struct{})
	p.update(func() { p.reserved[volume] = w })
	p.background.Go(func() {
		select {
		case <-w.taken:
			return
		case <-w.ended:
		case <-time.After(proofLife):
		}
		if p.takeReserved(volume) != nil {
			p.discardPod(w.lobby)
		}
	})
}

func (p *Provider) takeReserved(volume string) *warmPod {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.reserved[volume]
	if w != nil {
		delete(p.reserved, volume)
		close(w.taken)
	}
	return w
}
