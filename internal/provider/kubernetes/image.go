package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/pod"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// tagLife is how long a tag is taken to name the same image.
const tagLife = time.Hour

// image is what a pod of an image reported. The server needs no access to registries.
type image struct {
	provider.Image
	etc  map[string]string // files to put over the image's own
	seen time.Time
}

// ResolveImage implements provider.Provider.
func (p *Provider) ResolveImage(ctx context.Context, text string, status func(string)) (provider.Image, error) {
	ref, err := imageref.Parse(text)
	if err != nil {
		return provider.Image{}, err
	}
	if ref.Kind != imageref.Registry {
		return provider.Image{}, fault.New(fault.Unsupported, "a cluster cannot run the image %s, which is on the server's machine", ref).
			Fix("name one in a registry, such as --image %s", DefaultImage)
	}
	p.currentCanary() // a sandbox will follow
	found, err := p.image(ctx, ref.String(), func(i image) bool { return ref.Digest == "" && time.Since(i.seen) > tagLife }, status)
	return found.Image, err
}

func (p *Provider) image(ctx context.Context, ref string, stale func(image) bool, status func(string)) (image, error) {
	p.mu.Lock()
	t := p.images[ref]
	fresh := t.spent(stale)
	if fresh {
		t = p.begin(func(ctx context.Context) (image, error) { return p.inspect(ctx, ref) })
		p.images[ref] = t
	}
	p.mu.Unlock()
	if fresh && status != nil {
		status("pulling " + ref + " in the cluster")
	}
	found, err := t.wait(ctx)
	p.update(func() {
		if err == nil && p.images[found.ID] == nil {
			p.images[found.ID] = t
		} else if p.images[ref] == t && t.spent(stale) {
			delete(p.images, ref)
		}
	})
	return found, err
}

// inspect has the cluster pull an image, and the guest describe it.
func (p *Provider) inspect(ctx context.Context, ref string) (image, error) {
	spec := p.imagePod(ref, helperLimits)
	spec.Containers[0].ImagePullPolicy = "" // the cluster's rule: ask the registry again only for :latest
	l, err := p.launch(ctx, roleSandbox, spec)
	if err != nil {
		return image{}, err
	}
	defer p.discardPod(l)
	reply, err := l.ask(ctx, pod.Request{Describe: true})
	if err != nil {
		return image{}, fmt.Errorf("read image %s: %w", ref, err)
	}
	etc := rootfs.Etc(func(name string) string { return reply.Etc[name] }, reply.Shell)
	for _, name := range []string{"hosts", "hostname", "resolv.conf"} { // the kubelet covers these
		delete(etc, name)
	}
	id := pinned(ref, mainStatus(&l.started).ImageID)
	return image{ID: id, Env: slices.DeleteFunc(reply.Env, isInjected), NoRoot: noRoot, etc: etc, seen: time.Now()}, nil
}

const noRoot = "Pod Security's restricted level allows no root; build what needs it into the image"

// pinned returns the digest that the node reports, if every node could pull that. An
// image that was loaded onto the nodes has none, and stays known by its tag.
func pinned(ref, reported string) string {
	asked, _ := imageref.Parse(ref)
	got, err := imageref.Parse(strings.TrimPrefix(reported, "docker-pullable://"))
	if err == nil && asked.Digest == "" && got.Digest != "" && got.Repository == asked.Repository {
		return got.String()
	}
	return ref
}

// isInjected reports whether a variable comes from the cluster and not the image.
func isInjected(assignment string) bool {
	name, _, _ := strings.Cut(assignment, "=")
	return name == "HOSTNAME" || name == "HOME" || strings.HasPrefix(name, "KUBERNETES_SERVICE_") || strings.HasPrefix(name, "KUBERNETES_PORT")
}
