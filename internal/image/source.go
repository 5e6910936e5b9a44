package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
)

const (
	maxIndexDepth   = 4
	responseTimeout = time.Minute
	layoutNameKey   = "org.opencontainers.image.ref.name"
)

// Source reads images from registries, OCI layouts and docker save files.
type Source struct {
	Architecture string   // as Go names it
	PlainHTTP    []string // registries, as HOST[:PORT], that may be reached without TLS. Loopback always may
}

// Open returns the image that ref names. Its layers are read later, under ctx.
func (s Source) Open(ctx context.Context, ref imageref.Ref) (v1.Image, error) {
	img, err := s.open(ctx, ref)
	if err != nil {
		return nil, explain(ref, err)
	}
	config, err := img.ConfigFile()
	if err != nil {
		return nil, explain(ref, err)
	}
	if platform := config.Platform(); !s.runs(platform) {
		return nil, explain(ref, s.wrongPlatform([]string{platform.String()}))
	}
	return img, nil
}

func (s Source) open(ctx context.Context, ref imageref.Ref) (v1.Image, error) {
	switch ref.Kind {
	case imageref.Registry:
		return s.openRegistry(ctx, ref)
	case imageref.Layout:
		index, err := layout.ImageIndexFromPath(ref.Path)
		if err != nil {
			return nil, err
		}
		return s.choose(index, ref.Tag, maxIndexDepth)
	case imageref.Archive:
		if ref.Tag == "" {
			return tarball.ImageFromPath(ref.Path, nil)
		}
		tag, err := name.NewTag(ref.Tag)
		if err != nil {
			return nil, err
		}
		return tarball.ImageFromPath(ref.Path, &tag)
	}
	return nil, fault.New(fault.Unsupported, "it is not an OCI image").Fix("name one, such as debian:stable-slim")
}

func (s Source) openRegistry(ctx context.Context, ref imageref.Ref) (v1.Image, error) {
	var options []name.Option
	if slices.Contains(s.PlainHTTP, registryOf(ref)) {
		options = append(options, name.Insecure)
	}
	parsed, err := name.ParseReference(ref.String(), options...)
	if err != nil {
		return nil, err
	}
	credentials, err := Credentials(ctx, ref)
	if err != nil {
		return nil, err
	}
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.ResponseHeaderTimeout = responseTimeout
	context.AfterFunc(ctx, base.CloseIdleConnections)
	found, err := remote.Get(parsed, remote.WithContext(ctx), remote.WithAuth(authn.FromConfig(*credentials)), remote.WithTransport(tlsOnly{impatient{base}, s.PlainHTTP}))
	if err != nil {
		return nil, err
	}
	if !found.MediaType.IsIndex() {
		return found.Image()
	}
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	return s.choose(index, "", maxIndexDepth)
}

// Credentials returns what docker login or podman login stored for ref's registry, or nothing.
func Credentials(ctx context.Context, ref imageref.Ref) (*authn.AuthConfig, error) {
	repository, err := name.NewRepository(ref.Repository)
	if err != nil {
		return nil, err
	}
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, repository)
	if err != nil {
		return nil, fault.New(fault.Unavailable, "read Docker's credentials for %s: %w", registryOf(ref), err).
			Fix("check Docker's config.json, and that its credential helper is on the server's PATH")
	}
	return authn.Authorization(ctx, authenticator)
}

func registryOf(ref imageref.Ref) string {
	registry, _, _ := strings.Cut(ref.Repository, "/")
	return registry
}

// tlsOnly keeps the registry client from falling back to plain HTTP, as it would on any private address.
type tlsOnly struct {
	next   http.RoundTripper
	except []string
}

func (t tlsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	to := request.URL
	loopback := to.Hostname() == "localhost" || net.ParseIP(to.Hostname()).IsLoopback()
	if to.Scheme != "https" && !loopback && !slices.Contains(t.except, to.Host) {
		return nil, fmt.Errorf("plain HTTP to %s is refused, as image_store.plain_http does not list it", to.Host)
	}
	return t.next.RoundTrip(request)
}

// choose picks from an index the image with the given name, if any, for our platform.
func (s Source) choose(index v1.ImageIndex, wanted string, depth int) (v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var names, platforms []string
	var fitting []v1.Descriptor
	for _, entry := range manifest.Manifests {
		named := entry.Annotations[layoutNameKey]
		if named != "" && !slices.Contains(names, named) {
			names = append(names, named)
		}
		switch {
		case wanted != "" && named != wanted:
		case s.runs(entry.Platform):
			fitting = append(fitting, entry)
		case entry.Platform.OS != "unknown": // not an attestation
			platforms = append(platforms, entry.Platform.String())
		}
	}
	// Several names for one image are no choice.
	ambiguous := wanted == "" && len(names) > 1 && slices.ContainsFunc(fitting, func(d v1.Descriptor) bool { return d.Digest != fitting[0].Digest })
	switch {
	case wanted != "" && !slices.Contains(names, wanted):
		return nil, fault.New(fault.NotFound, "it holds no image named %q, only %q", wanted, names)
	case ambiguous:
		return nil, fault.New(fault.Invalid, "it holds several images, %q", names).Fix("add :NAME to choose one")
	case len(fitting) == 0:
		return nil, s.wrongPlatform(platforms)
	case !fitting[0].MediaType.IsIndex():
		return index.Image(fitting[0].Digest)
	case depth == 0:
		return nil, fault.New(fault.TooLarge, "its indexes nest more than %d deep", maxIndexDepth)
	}
	child, err := index.ImageIndex(fitting[0].Digest)
	if err != nil {
		return nil, err
	}
	return s.choose(child, "", depth-1)
}

func (s Source) runs(platform *v1.Platform) bool {
	return platform == nil || platform.OS == "linux" && platform.Architecture == s.Architecture
}

func (s Source) wrongPlatform(offered []string) error {
	return fault.New(fault.Unsupported, "it is built for %q, not linux/%s", offered, s.Architecture).Fix("choose a tag that is built for linux/%s", s.Architecture)
}

// Stamp returns a value that changes when a local image is rewritten. It is empty for other images.
func Stamp(ref imageref.Ref) (string, error) {
	if !ref.Local() {
		return "", nil
	}
	path := ref.Path
	if ref.Kind == imageref.Layout {
		path = filepath.Join(path, "index.json")
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", explain(ref, err)
	}
	if !info.Mode().IsRegular() {
		return "", fault.New(fault.Invalid, "image %s: %s is not a file", ref, path).Fix("write oci:DIRECTORY for an OCI layout")
	}
	return fmt.Sprintf("%d-%d", info.Size(), info.ModTime().UnixNano()), nil
}

// explain gives a failure to read an image its kind and its next step.
func explain(ref imageref.Ref, err error) error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return fault.New(known.Kind, "image %s: %w", ref, err)
	}
	refusal, refused := errors.AsType[*transport.Error](err)
	switch {
	case refused && refusal.StatusCode == http.StatusNotFound:
		return fault.New(fault.NotFound, "image %s does not exist", ref).Fix("check its name and tag")
	case refused && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return fault.New(fault.Denied, "%s refused access to image %s", registryOf(ref), ref).
			Fix("check its name, or run 'docker login %s' as the server's user", registryOf(ref))
	case ref.Local() && errors.Is(err, fs.ErrNotExist):
		return fault.New(fault.NotFound, "image %s: %w", ref, err).Fix("check the path")
	case ref.Local() && errors.Is(err, fs.ErrPermission):
		return fault.New(fault.Denied, "image %s: %w", ref, err).Fix("let the server's user read it")
	case ref.Local():
		return fault.New(fault.Invalid, "read image %s: %w", ref, err).
			Fix("export it again, uncompressed, with docker save or as an OCI layout; add :NAME if it holds several images")
	}
	return fault.New(fault.Unavailable, "pull image %s: %w", ref, err).Fix("check that %s is reachable, and try again", registryOf(ref))
}
