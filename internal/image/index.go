package image

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/durable"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	indexVersion = 1
	indexFile    = "index.json"
	layersDir    = "layers"
	scratchDir   = "scratch"

	minIDPrefix = 12
	// evictionGrace covers the time between resolving an image and recording the session that needs it.
	evictionGrace = 10 * time.Minute
)

// index is the store's only record. A layer on disk that no image in it lists
// may be incomplete, and is never used after a restart.
type index struct {
	Version int                     `json:"version"`
	Names   map[string]nameRecord   `json:"names"`
	Images  map[string]*imageRecord `json:"images"`
	Layers  map[string]api.Size     `json:"layers"` // by the hex digest of the uncompressed layer
}

type nameRecord struct {
	ID    string `json:"id"`
	Stamp string `json:"stamp,omitempty"`
}

type imageRecord struct {
	Env    []string  `json:"env"`
	Layers []string  `json:"layers"` // topmost first
	Used   time.Time `json:"used"`
}

func (x *index) namesOf(id string) []string {
	names := []string{}
	for name, record := range x.Names {
		if record.ID == id {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (x *index) idWithPrefix(digits string) string {
	for id := range x.Images {
		if len(digits) >= minIDPrefix && strings.HasPrefix(id, "sha256:"+digits) {
			return id
		}
	}
	return ""
}

func (x *index) drop(id string) {
	delete(x.Images, id)
	maps.DeleteFunc(x.Names, func(_ string, record nameRecord) bool { return record.ID == id })
}

// listedLayers returns the sizes of the layers that images list.
func (x *index) listedLayers() map[string]api.Size {
	listed := map[string]api.Size{}
	for _, record := range x.Images {
		for _, layer := range record.Layers {
			listed[layer] = x.Layers[layer]
		}
	}
	return listed
}

func (x *index) total() (size api.Size) {
	for _, layer := range x.listedLayers() {
		size += layer
	}
	return size
}

func (s *Store) load() error {
	s.index = index{Version: indexVersion, Names: map[string]nameRecord{}, Images: map[string]*imageRecord{}, Layers: map[string]api.Size{}}
	path := filepath.Join(s.options.Dir, indexFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(data, &s.index)
	}
	if err != nil {
		return fault.New(fault.Internal, "read %s: %w", path, err).Fix("remove that file, and pull the images again")
	}
	if s.index.Version != indexVersion {
		return fault.New(fault.Unsupported, "%s has format %d, and this build reads %d", path, s.index.Version, indexVersion).Fix("upgrade Airlock")
	}
	return nil
}

func (s *Store) save() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	stored := s.index
	stored.Layers = s.index.listedLayers()
	data, err := json.Marshal(stored)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err := durable.Replace(filepath.Join(s.options.Dir, indexFile), data); err != nil {
		return err
	}
	return durable.Sync(s.options.Dir)
}

// prepare makes the store's directories and, once, clears what a crash left in them.
func (s *Store) prepare() (err error) {
	scratch := filepath.Join(s.options.Dir, scratchDir)
	s.tidy.Do(func() {
		err = os.RemoveAll(scratch)
		entries, _ := os.ReadDir(filepath.Join(s.options.Dir, layersDir))
		for _, entry := range entries {
			s.mu.Lock()
			_, known := s.index.Layers[entry.Name()]
			s.mu.Unlock()
			if !known {
				err = errors.Join(err, os.RemoveAll(s.layerDir(entry.Name())))
			}
		}
	})
	return errors.Join(err, os.MkdirAll(scratch, 0o700), os.MkdirAll(filepath.Join(s.options.Dir, layersDir), 0o700))
}

func (s *Store) scratchPath() string { return filepath.Join(s.options.Dir, scratchDir, rand.Text()) }

// evict drops the least recently used images that nothing needs, until the rest fit the cap.
func (s *Store) evict() {
	if s.options.MaxTotal == 0 {
		return
	}
	needed := slices.Concat(s.options.InUse())
	s.mu.Lock()
	defer s.mu.Unlock()
	images := s.index.Images
	for _, id := range slices.SortedFunc(maps.Keys(images), func(a, b string) int { return images[a].Used.Compare(images[b].Used) }) {
		if s.index.total() <= s.options.MaxTotal || time.Since(images[id].Used) < evictionGrace {
			break
		}
		if !slices.Contains(needed, id) {
			s.index.drop(id)
		}
	}
}

// collect saves the index, and then deletes the layers that no image or pull needs.
func (s *Store) collect() error {
	if err := s.prepare(); err != nil {
		return err
	}
	// Only layers that were unlisted before the save are sure to be absent from the index on disk.
	s.mu.Lock()
	unlisted := s.spareLayers()
	s.mu.Unlock()
	err := s.save()
	if err != nil {
		return err
	}
	var trash []string
	s.mu.Lock()
	for _, layer := range s.spareLayers() {
		if slices.Contains(unlisted, layer) {
			trash = append(trash, s.scratchPath())
			err = errors.Join(err, os.Rename(s.layerDir(layer), trash[len(trash)-1]))
			delete(s.index.Layers, layer)
		}
	}
	s.mu.Unlock()
	for _, dir := range trash {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}

// spareLayers needs s.mu.
func (s *Store) spareLayers() (spare []string) {
	listed := s.index.listedLayers()
	for layer := range s.index.Layers {
		if _, ok := listed[layer]; !ok && s.pinned[layer] == 0 {
			spare = append(spare, layer)
		}
	}
	return spare
}
