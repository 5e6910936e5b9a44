package hosted

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/provider"
)

const (
	pathLife = 24 * time.Hour // a name may come to mean another image
	maxPath  = 16 << 10
)

// ResolveImage implements provider.Provider. An image is a name that the service knows,
// without the registry and the tag that every plain name gains on its way here.
func (p *Provider) ResolveImage(ctx context.Context, text string, status func(string)) (provider.Image, error) {
	ref, err := imageref.Parse(text)
	if err != nil {
		return provider.Image{}, err
	}
	if ref.Kind != imageref.Registry {
		return provider.Image{}, fault.New(fault.Unsupported, "%s cannot run the image %s, which is on this machine", p.about.Name, ref).
			Fix("give --image the name of a %s, such as %s", p.about.ImageWord, p.about.DefaultImage)
	}
	image := provider.Image{
		ID:     strings.TrimPrefix(strings.TrimPrefix(strings.TrimSuffix(ref.String(), ":latest"), "docker.io/library/"), "docker.io/"),
		NoRoot: "on " + p.about.Name + " only the guest is root; build what is needed into the " + p.about.ImageWord,
	}
	if p.about.OwnPath {
		path, err := p.pathOf(ctx, image.ID, status)
		if err != nil {
			return provider.Image{}, err
		}
		image.Env = []string{"PATH=" + path}
	}
	return image, nil
}

// pathOf returns an image's PATH, which takes a machine to find out. The rest of
// its environment cannot be told from the service's own.
func (p *Provider) pathOf(ctx context.Context, image string, status func(string)) (string, error) {
	// The machine is of a volume with no record, so the sweep takes what a crash leaves.
	volume := fmt.Sprintf("%simage-%.8x", provider.NamePrefix(p.options.Installation), sha256.Sum256([]byte(image)))
	_, release, err := p.ledger.hold(ctx, volume)
	if err != nil {
		return "", err
	}
	defer release()
	file := filepath.Join(p.ledger.dir, volume+".path")
	if info, err := os.Stat(file); err == nil && info.Size() > 0 && time.Since(info.ModTime()) < pathLife {
		path, err := os.ReadFile(file)
		return string(path), err
	}

	if status != nil {
		status("looking at the " + p.about.ImageWord + " " + image)
	}
	name := p.newMachineName()
	id, err := p.order(ctx, name, image, volume, api.Limits{})
	defer func() {
		ctx, cancel := regardless(ctx)
		defer cancel()
		_ = p.deleteLabelled(ctx, labelMachine, name, id)
	}()
	if err != nil {
		return "", err
	}
	m, err := p.start(ctx, id)
	if err != nil {
		return "", err
	}
	mark := rand.Text() // the shell may print warnings first
	output, err := m.run(ctx, "read PATH", "printf %s "+mark+`"$1"`)
	if err != nil {
		return "", err
	}
	_, path, _ := strings.Cut(output, mark)
	if path == "" || len(path) > maxPath || strings.ContainsRune(path, 0) {
		return "", fault.New(fault.Invalid, "the %s %s has no usable PATH", p.about.ImageWord, image).Fix("set one in its Dockerfile")
	}
	return path, os.WriteFile(file, []byte(path), 0o600)
}
