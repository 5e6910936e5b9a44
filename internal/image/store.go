// Package image fetches OCI images and keeps their layers unpacked, ready to be
// the lower directories of an overlay mount.
package image

import (
	"cmp"
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
)

// Options configures a Store.
type Options struct {
	// Dir is made with mode 0700, because layers hold world-writable directories.
	// One Store uses it at a time, always with the same IDs.
	Dir       string
	IDs       IDRange
	PlainHTTP []string // see Source

	MaxImage api.Size // of one image, unpacked; 0 for no limit
	MaxTotal api.Size // past it, a pull evicts the least recently used images; 0 for no cap
	// InUse returns the IDs of the images that sessions need, and of those under cached
	// setups. The cap spares both; Remove spares the first. It may be nil.
	InUse func() (sessions, caches []string)
}

// IDRange gives a file of uid or gid n to the host's Base+n, and to Base if n is
// Count or more. With the zero value every file belongs to the server's user.
type IDRange struct{ Base, Count int }

// Image is an unpacked image. Callers do not change its slices.
type Image struct {
	ID  string // the digest of its configuration
	Env []string
	// Layers are directories in the order of overlay's lowerdir, topmost first.
	// They suit a mount with userxattr and, if root unpacked them, one without.
	// They hold no device, setuid program or other extended attribute.
	Layers []string
}

// Store holds unpacked images. It is safe for concurrent use.
type Store struct {
	options Options
	source  Source
	pulls   flights
	tidy    sync.Once
	saving  sync.Mutex // orders writes of the index; taken before mu

	mu        sync.Mutex
	index     index
	pinned    map[string]int           // layers that running pulls need
	unpacking map[string]chan struct{} // closed when the attempt at a layer ends
}

// Open reads the store in options.Dir. It creates nothing until the first pull.
func Open(options Options) (*Store, error) {
	options.MaxImage = cmp.Or(options.MaxImage, noLimit)
	if options.InUse == nil {
		options.InUse = func() (_, _ []string) { return nil, nil }
	}
	s := &Store{options: options, source: Source{Architecture: runtime.GOARCH, PlainHTTP: options.PlainHTTP}, pinned: map[string]int{}, unpacking: map[string]chan struct{}{}}
	return s, s.load()
}

// Close cancels running pulls and waits for them.
func (s *Store) Close() {
	s.pulls.close()
}

// Resolve returns the image that ref names, and pulls it only if the store lacks
// it. status, which may be nil, takes progress lines.
func (s *Store) Resolve(ctx context.Context, ref imageref.Ref, status func(string)) (Image, error) {
	stamp, err := Stamp(ref)
	if err != nil {
		return Image{}, err
	}
	if known := s.named(ref); known.ID != "" && known.Stamp == stamp {
		if img, err := s.Get(known.ID); err == nil {
			return img, nil
		}
	}
	return s.Pull(ctx, ref, status)
}

// Pull is Resolve, but always asks the source, so that a moved tag is followed.
func (s *Store) Pull(ctx context.Context, ref imageref.Ref, status func(string)) (Image, error) {
	err := s.pulls.join(ctx, ref.String(), status, func(ctx context.Context, report *progress) error {
		return s.pull(ctx, ref, report)
	})
	if err != nil {
		return Image{}, err
	}
	return s.Get(s.named(ref).ID)
}

func (s *Store) named(ref imageref.Ref) nameRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.Names[ref.String()]
}

// Get returns an image by its ID, and counts as a use of it.
func (s *Store) Get(id string) (Image, error) {
	s.mu.Lock()
	record, ok := s.index.Images[id]
	if !ok {
		s.mu.Unlock()
		return Image{}, fault.New(fault.NotFound, "image %s is no longer in the store", id).Fix("fetch it again with 'airlock image pull'")
	}
	now := time.Now()
	newDay := now.YearDay() != record.Used.YearDay()
	record.Used = now
	img := Image{ID: id, Env: record.Env}
	for _, layer := range record.Layers {
		img.Layers = append(img.Layers, s.layerDir(layer))
	}
	s.mu.Unlock()
	if newDay {
		_ = s.save() // a lost time of use only changes the order of eviction
	}
	return img, nil
}

func (s *Store) layerDir(layer string) string { return filepath.Join(s.options.Dir, layersDir, layer) }

// List returns the images, most recently used first.
func (s *Store) List() []api.Image {
	needed, _ := s.options.InUse()
	s.mu.Lock()
	defer s.mu.Unlock()
	images := []api.Image{}
	for id, record := range s.index.Images {
		listed := api.Image{ID: id, Names: s.index.namesOf(id), Used: record.Used, InUse: slices.Contains(needed, id)}
		for _, layer := range record.Layers {
			listed.Size += s.index.Layers[layer]
		}
		images = append(images, listed)
	}
	slices.SortFunc(images, func(a, b api.Image) int { return b.Used.Compare(a.Used) })
	return images
}

// Remove forgets a name, and deletes its image if it has no other. Given an ID,
// or 12 or more of its digits, it deletes the image under all its names.
func (s *Store) Remove(nameOrID string) error {
	needed, _ := s.options.InUse()
	if err := s.forget(nameOrID, needed); err != nil {
		return err
	}
	return s.collect()
}

func (s *Store) forget(nameOrID string, needed []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := s.index.idWithPrefix(strings.TrimPrefix(nameOrID, "sha256:"))
	if ref, err := imageref.Parse(nameOrID); id == "" && err == nil {
		if id = s.index.Names[ref.String()].ID; len(s.index.namesOf(id)) > 1 {
			delete(s.index.Names, ref.String())
			return nil
		}
	}
	switch {
	case id == "":
		return fault.New(fault.NotFound, "there is no image %q", nameOrID).Fix("see 'airlock image ls'")
	case slices.Contains(needed, id):
		return fault.New(fault.Conflict, "a session needs image %s", nameOrID).Fix("find it with 'airlock ls --all', and remove it first")
	}
	s.index.drop(id)
	return nil
}
