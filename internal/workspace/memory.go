package workspace

import (
	"container/list"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/internal/tree"
)

// rememberedEntries bounds the manifests in memory to about 150 MB.
const rememberedEntries = 1_000_000

// memory holds the manifests that were used last, by a path. A volume's index is
// written to that path only when it leaves: to lose one costs time, never data.
type memory struct {
	mu      sync.Mutex
	byPath  map[string]*list.Element
	order   list.List // of *remembered, the latest first
	entries int
}

type remembered struct {
	path    string
	files   tree.Manifest
	unsaved bool
	weight  int // in entries
}

func newMemory() *memory { return &memory{byPath: map[string]*list.Element{}} }

func (m *memory) get(path string) (tree.Manifest, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	element, ok := m.byPath[path]
	if !ok {
		return nil, false
	}
	m.order.MoveToFront(element)
	return element.Value.(*remembered).files, true
}

func (m *memory) put(r remembered) {
	r.weight = r.files.Weight()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(r.path)
	if len(r.files) == 0 {
		return
	}
	m.byPath[r.path] = m.order.PushFront(&r)
	for m.entries += r.weight; m.entries > rememberedEntries && m.order.Len() > 1; {
		oldest := m.order.Back().Value.(*remembered)
		oldest.save()
		m.drop(oldest.path)
	}
}

func (m *memory) drop(path string) {
	if element, ok := m.byPath[path]; ok {
		m.entries -= m.order.Remove(element).(*remembered).weight
		delete(m.byPath, path)
	}
}

func (m *memory) save() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, element := range m.byPath {
		element.Value.(*remembered).save()
	}
}

func (r *remembered) save() {
	if r.unsaved && os.MkdirAll(filepath.Dir(r.path), 0o700) == nil {
		r.unsaved = os.WriteFile(r.path, r.files.Encode(tree.Hashes|tree.Times|tree.Stamps), 0o600) != nil
	}
}

// index returns a volume's index. One that is missing, torn or stale vouches for fewer files, and no wrong one.
func (m *memory) index(path string) tree.Manifest {
	if files, ok := m.get(path); ok {
		return files
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	files, err := tree.Decode(data)
	if err != nil {
		return nil
	}
	m.put(remembered{path: path, files: files})
	return files
}

func (m *memory) setIndex(path string, files tree.Manifest) {
	m.put(remembered{path: path, files: files, unsaved: true})
}

func (m *memory) forget(path string) {
	m.put(remembered{path: path})
	_ = os.Remove(path)
}

// dropTrees makes a library check its trees again before it trusts them.
func (m *memory) dropTrees(prefix string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for path := range m.byPath {
		if strings.HasPrefix(path, prefix) {
			m.drop(path)
		}
	}
}
