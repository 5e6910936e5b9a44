package docker

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/provider"
)

// ownImages starts the name of every image that Airlock makes. No registry is ever asked for one.
const ownImages = "localhost/airlock-"

func (p *Provider) tag(repository, key string) string {
	return fmt.Sprintf("localhost/%s%s:%.12x", p.prefix, repository, sha256.Sum256([]byte(key)))
}

// ResolveImage implements provider.Provider. An image that the engine has is used as it is.
func (p *Provider) ResolveImage(ctx context.Context, text string, status func(string)) (provider.Image, error) {
	if status == nil {
		status = func(string) {}
	}
	ref, err := imageref.Parse(text)
	switch {
	case err != nil:
		return provider.Image{}, err
	case ref.Kind == imageref.Host:
		return provider.Image{}, fault.New(fault.Unsupported, "the provider docker has no host image").Fix("name another, such as --image %s", DefaultImage)
	case strings.HasPrefix(ref.Repository, ownImages):
		return provider.Image{}, fault.New(fault.Denied, "image %s is one of Airlock's own", ref).Fix("name the image that it was made from")
	}
	e, err := p.learn(ctx)
	if err != nil {
		return provider.Image{}, err
	}
	found, err := p.fetch(ctx, e, ref, status)
	if err != nil {
		return provider.Image{}, p.explain(err, "get image %s", ref)
	}
	if found.Os != "linux" || found.Architecture != e.architecture {
		return provider.Image{}, fault.New(fault.Unsupported, "image %s is built for %s/%s, not linux/%s", ref, found.Os, found.Architecture, e.architecture).
			Fix("choose a tag that is built for linux/%s", e.architecture)
	}
	resolved := provider.Image{ID: found.ID, NoRoot: e.noRoot()}
	if found.Config != nil {
		resolved.Env = found.Config.Env
	}
	_, err = p.base(ctx, found.ID, status)
	return resolved, err
}

func (p *Provider) fetch(ctx context.Context, e *engine, ref imageref.Ref, status func(string)) (client.ImageInspectResult, error) {
	known := ref.String()
	if ref.Local() {
		stamp, err := image.Stamp(ref)
		if err != nil {
			return client.ImageInspectResult{}, err
		}
		known = p.tag("loaded", known+" "+stamp)
	}
	found, err := p.client.ImageInspect(ctx, known)
	if !errdefs.IsNotFound(err) {
		return found, err
	}
	if ref.Local() {
		status("loading " + ref.String())
		err = p.once(ctx, known, func(ctx context.Context) error { return p.load(ctx, e, ref, known) })
	} else {
		status("pulling " + known)
		err = p.pull(ctx, ref, status) // the engine merges concurrent pulls
	}
	if err != nil {
		return found, err
	}
	return p.client.ImageInspect(ctx, known)
}

// once runs work for all concurrent callers with the same key. It is finished even if they leave.
func (p *Provider) once(ctx context.Context, key string, work func(context.Context) error) error {
	result := make(chan error, 1)
	p.background.Go(func() {
		_, err, _ := p.preparing.Do(key, func() (any, error) { return nil, work(p.closing) })
		result <- err
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Provider) load(ctx context.Context, e *engine, ref imageref.Ref, as string) error {
	source := image.Source{Architecture: e.architecture}
	return stream(func(w io.Writer) error { return source.Export(ctx, ref, as, w) }, func(r io.Reader) error {
		messages, err := p.client.ImageLoad(ctx, r, client.ImageLoadWithQuiet(true))
		if err != nil {
			return err
		}
		return follow(messages, func(jsonstream.Message) {})
	})
}

func (p *Provider) pull(ctx context.Context, ref imageref.Ref, status func(string)) error {
	credentials, err := image.Credentials(ctx, ref)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(credentials)
	if err != nil {
		return err
	}
	messages, err := p.client.ImagePull(ctx, ref.String(), client.ImagePullOptions{RegistryAuth: base64.URLEncoding.EncodeToString(encoded)})
	if err == nil {
		layers, ready := map[string]bool{}, 0
		err = follow(messages, func(message jsonstream.Message) {
			switch message.Status {
			case "Pulling fs layer":
				layers[message.ID] = true
			case "Pull complete":
				ready++
				status(fmt.Sprintf("pulling %s: %d of %d layers ready", ref, ready, len(layers)))
			}
		})
	}
	if err == nil || client.IsErrConnectionFailed(err) || ctx.Err() != nil {
		return err
	}
	kind := fault.Unavailable
	if errdefs.IsNotFound(err) {
		kind = fault.NotFound
	}
	return fault.New(kind, "the engine cannot pull image %s: %w", ref, err).
		Fix("check its name and tag, that the engine reaches its registry, and that the server's user has run 'docker login' if it is private")
}

// follow reads and closes a stream of progress messages, which is where the engine reports a late failure.
func follow(messages io.ReadCloser, each func(jsonstream.Message)) error {
	defer messages.Close()
	for decoder := json.NewDecoder(messages); ; {
		var message jsonstream.Message
		if err := decoder.Decode(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if message.Error != nil {
			return message.Error
		}
		each(message)
	}
}
