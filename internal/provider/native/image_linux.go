package native

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native/baselayer"
)

const (
	hostImage  = string(imageref.Host)
	hostPath   = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	useAnImage = "use an OCI image, such as --image debian:stable"
)

var errNoStore = fault.New(fault.Unsupported, "this server has only the host image")

// ResolveImage implements provider.Provider.
func (p *Provider) ResolveImage(ctx context.Context, text string, status func(string)) (provider.Image, error) {
	ref, err := imageref.Parse(text)
	if err != nil {
		return provider.Image{}, err
	}
	if ref.Kind == imageref.Host {
		return provider.Image{ID: hostImage, Env: []string{hostPath}, Host: true, Version: baselayer.HostVersion("/"), NoRoot: p.noHostRoot()}, nil
	}
	if p.images == nil {
		return provider.Image{}, errNoStore
	}
	resolved, err := p.images.Resolve(ctx, ref, status)
	return provider.Image{ID: resolved.ID, Env: resolved.Env}, err
}

// ImageIDs returns the owners that unpacked images must have for this server's sandboxes.
func ImageIDs() image.IDRange {
	if shift := currentIdentity().shift; shift != 0 {
		return image.IDRange{Base: shift, Count: hostIDs}
	}
	return image.IDRange{}
}

// whyNoHostRoot says what keeps root from installing packages over the host image, if anything does.
func (p *Provider) whyNoHostRoot() string {
	if p.ids.shift == 0 {
		return "only a server that runs as root can write over the host's /usr; " + useAnImage
	}
	if !kernelAtLeast(5, 19) {
		return "writing over the host's /usr takes Linux 5.19 or later; " + useAnImage
	}
	usr, err := boot.Tree{Path: "/usr", ReadOnly: true}.Open()
	if err == nil {
		defer unix.Close(usr)
		err = p.remap(usr, owner{everyone: true})
	}
	if err != nil {
		return fmt.Sprintf("the host's /usr cannot be mounted with other owners (%v); %s", err, useAnImage)
	}
	return ""
}

// findImage finds the image's layers, and the base layer that goes over them.
func (l *launch) findImage() (err error) {
	stamp := ""
	switch {
	case l.spec.Image.Host && l.spec.Root && l.noHostRoot() != "":
		return fault.New(fault.Unsupported, "%s", l.noHostRoot())
	case l.spec.Image.Host:
		stamp = baselayer.HostStamp()
	case l.images == nil:
		return errNoStore
	default:
		stored, err := l.images.Get(l.spec.Image.ID)
		if err != nil {
			return err
		}
		l.image = stored.Layers
	}
	// A base is never synced, so it is good only until the machine restarts.
	key := sha256.Sum256(fmt.Appendln(nil, baselayer.Version, l.bootID, l.ids.shift, l.spec.Image.ID, stamp))
	name := hex.EncodeToString(key[:12])
	l.base = filepath.Join(l.Provider.dir, basesDir, name)
	if os.Chtimes(l.base, time.Time{}, time.Now()) == nil { // the time says which were used last
		return nil
	}
	_, err, _ = l.building.Do(name, func() (any, error) { return nil, l.buildBase() })
	return err
}

func (l *launch) buildBase() error {
	draft := l.base + "." + rand.Text()
	base := baselayer.New(draft, l.ids.shift)
	if l.spec.Image.Host {
		base.AddSkeleton(nil, baselayer.Shell([]string{"/"}))
		base.AddHost()
	} else {
		base.AddSkeleton(l.image, baselayer.Shell(l.image))
		if l.ids.shift == 0 {
			base.AllowAptWithOneUser()
		}
	}
	err := base.Err()
	if err == nil {
		if err = os.Rename(draft, l.base); os.IsExist(err) {
			err = nil
		}
	}
	if err = errors.Join(err, l.trash.Put(draft)); err != nil {
		return fmt.Errorf("build the base layer: %w", err)
	}
	l.removeOldBases()
	return nil
}

// removeOldBases deletes the base layers that no sandbox uses, but for the
// latest, which a start may be about to record.
func (p *Provider) removeOldBases() {
	const kept = 32
	bases, _ := os.ReadDir(filepath.Join(p.dir, basesDir))
	if len(bases) <= kept {
		return
	}
	used := map[string]bool{}
	sandboxes, err := os.ReadDir(filepath.Join(p.dir, kindDirs[provider.KindSandbox]))
	for _, sandbox := range sandboxes {
		r, unreadable := p.readRecord(sandbox.Name())
		used[r.Base], err = true, errors.Join(err, unreadable)
	}
	if err != nil {
		return
	}
	var unused []fs.FileInfo
	for _, base := range bases {
		if info, err := base.Info(); err == nil && !used[base.Name()] {
			unused = append(unused, info)
		}
	}
	slices.SortFunc(unused, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, base := range unused[min(kept, len(unused)):] {
		_ = p.trash.Put(filepath.Join(p.dir, basesDir, base.Name()))
	}
}
