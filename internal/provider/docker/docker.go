// Package docker runs sandboxes as containers of a Docker or Podman engine, local or remote.
//
// The server speaks to the guest over the container's standard input and output,
// which the engine carries. It opens no path or port that a container could influence.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
	"golang.org/x/sync/singleflight"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/trash"
)

// stepLimit bounds a call that must not be abandoned halfway, as the engine would finish it unseen.
const stepLimit = 2 * time.Minute

// Options configures a Provider.
type Options struct {
	Installation string
	Dir          string   // for workspaces that are bind mounts
	Guest        string   // the path of airlock-guest, built for the engine's architecture
	Private      []string // directories that no mount may show

	Host    string // the engine's address; if empty, found as the docker command finds it
	Runtime string // an OCI runtime of the engine, such as runsc; if empty, its default
	Volumes bool   // keep workspaces in the engine's volumes even where bind mounts would work
}

// Provider implements provider.Provider.
type Provider struct {
	options Options
	prefix  string
	host    string
	client  *client.Client
	trash   *trash.Bin

	rootInterval time.Duration

	closing    context.Context
	close      context.CancelFunc
	background sync.WaitGroup
	preparing  singleflight.Group // of images
	installing sync.Mutex         // the guest's volume; taken before mu

	mu         sync.Mutex
	engine     *engine              // nil until the engine has answered
	helpers    map[string]bool      // that this process is using
	usage      map[string]*sampling // by sandbox
	stoppedFor map[string]string    // why the provider itself stopped a sandbox
}

var (
	_ provider.Provider  = (*Provider)(nil)
	_ provider.Freezer   = (*Provider)(nil)
	_ provider.Committer = (*Provider)(nil)
)

// New returns a provider. It does not contact the engine.
func New(options Options) (*Provider, error) {
	p := &Provider{
		options: options, prefix: provider.NamePrefix(options.Installation), rootInterval: rootCheckInterval,
		helpers: map[string]bool{}, usage: map[string]*sampling{}, stoppedFor: map[string]string{},
	}
	bin := filepath.Join(options.Dir, "trash")
	err := errors.Join(os.MkdirAll(bin, 0o700), os.MkdirAll(p.bindDir(""), 0o700))
	if err != nil {
		return nil, err
	}
	if p.client, p.host, err = dial(options.Host); err != nil {
		return nil, err
	}
	p.trash = trash.Open(bin)
	p.closing, p.close = context.WithCancel(context.Background())
	return p, nil
}

// Close implements provider.Provider.
func (p *Provider) Close() error {
	p.close()
	p.background.Wait()
	p.trash.Close()
	return p.client.Close()
}

// explain gives an engine's error its kind. doing completes "cannot ...".
func (p *Provider) explain(err error, doing string, args ...any) error {
	doing = fmt.Sprintf(doing, args...)
	_, known := errors.AsType[*fault.Error](err)
	switch {
	case err == nil || known || errors.Is(err, context.Canceled):
		return err
	case client.IsErrConnectionFailed(err):
		return fault.New(fault.Unavailable, "cannot reach the Docker engine at %s: %w", p.host, err).
			Fix("start it and check that the server's user may use it, or set docker.host")
	case errdefs.IsNotFound(err):
		return fault.New(fault.NotFound, "cannot %s: %w", doing, err)
	case errdefs.IsConflict(err):
		return fault.New(fault.Conflict, "cannot %s: %w", doing, err)
	}
	return fault.New(fault.Unavailable, "cannot %s: %w", doing, err).Fix("read the Docker engine's log")
}

func unlessMissing(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), stepLimit)
}

// checkName keeps every call to this installation's own resources.
func (p *Provider) checkName(name string) error {
	foreign := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' }
	if !strings.HasPrefix(name, p.prefix) || strings.ContainsFunc(name, foreign) {
		return fault.New(fault.Invalid, "%q is not a name of this installation", name)
	}
	return nil
}

const (
	labelInstallation = "airlock.installation"
	labelKind         = "airlock.kind"
	labelName         = "airlock.name" // of the resource that the engine's object is part of
	labelSession      = "airlock.session"
	labelPhase        = "airlock.phase"
	labelCreated      = "airlock.created"
)

// Kinds that the provider keeps for itself, and does not list.
const (
	kindBase  provider.Kind = "base"
	kindGuest provider.Kind = "guest"
)

// labels sets every key, because containers and images inherit each other's.
func (p *Provider) labels(kind provider.Kind, name string, labels provider.Labels) map[string]string {
	return map[string]string{
		labelInstallation: p.options.Installation, labelKind: string(kind), labelName: name,
		labelSession: labels.Session, labelPhase: string(labels.Phase), labelCreated: cmp.Or(labels.Created, time.Now()).UTC().Format(time.RFC3339Nano),
	}
}

func resourceOf(labels map[string]string) provider.Resource {
	created, _ := time.Parse(time.RFC3339Nano, labels[labelCreated])
	return provider.Resource{
		Kind: provider.Kind(labels[labelKind]), Name: labels[labelName],
		Labels: provider.Labels{Session: labels[labelSession], Phase: api.Phase(labels[labelPhase]), Created: created},
	}
}

func (p *Provider) ours() client.Filters {
	return client.Filters{}.Add("label", labelInstallation+"="+p.options.Installation)
}

// List implements provider.Provider.
func (p *Provider) List(ctx context.Context) ([]provider.Resource, error) {
	// Volumes come first, so that the scratch volumes of a sandbox being created are not mistaken for its remains.
	volumes, volumesErr := p.client.VolumeList(ctx, client.VolumeListOptions{Filters: p.ours()})
	containers, containersErr := p.client.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: p.ours()})
	images, imagesErr := p.client.ImageList(ctx, client.ImageListOptions{Filters: p.ours()})
	if err := cmp.Or(volumesErr, containersErr, imagesErr); err != nil {
		return nil, p.explain(err, "list the engine's resources")
	}
	resources, err := p.listBinds()
	seen := map[[2]string]bool{}
	add := func(resource provider.Resource, kinds ...provider.Kind) {
		if key := [2]string{string(resource.Kind), resource.Name}; slices.Contains(kinds, resource.Kind) && !seen[key] {
			seen[key], resources = true, append(resources, resource)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, found := range containers.Items {
		resource := resourceOf(found.Labels)
		resource.State = runState(found.State)
		if !p.helpers[resource.Name] {
			add(resource, provider.KindSandbox)
		}
	}
	for _, found := range volumes.Items {
		resource := resourceOf(found.Labels)
		if resource.Kind == provider.KindSandbox {
			resource.State = provider.Stopped
		}
		add(resource, provider.KindVolume, provider.KindSandbox)
	}
	for _, found := range images.Items {
		add(resourceOf(found.Labels), provider.KindLayer)
	}
	return resources, err
}
