package tree

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
)

// The limits of one tree.
const (
	MaxEntries = 2_000_000
	MaxBytes   = 64 << 30 // of all files together
	MaxDepth   = 256
	MaxPath    = 4095
	maxName    = 255
)

// Manifest lists a tree's entries in the order of Compare, so that each
// directory comes just before its contents. The root has no entry. Manifests
// are shared: functions return new ones and change none that they are given.
type Manifest []Entry

// Compare orders paths as a depth-first walk does.
func Compare(a, b string) int {
	if a == b {
		return 0
	}
	i := sharedPrefix(a, b)
	switch {
	case i == len(a) || i == len(b):
		return cmp.Compare(len(a), len(b))
	case a[i] == '/':
		return -1
	case b[i] == '/':
		return 1
	}
	return cmp.Compare(a[i], b[i])
}

func sharedPrefix(a, b string) int {
	n := min(len(a), len(b))
	for i := range n {
		if a[i] != b[i] {
			return i
		}
	}
	return n
}

// Inside reports whether path lies below dir. The root is "".
func Inside(path, dir string) bool {
	return dir == "" || len(path) > len(dir) && path[len(dir)] == '/' && path[:len(dir)] == dir
}

// Split returns a path's directory, which is "" for the root, and its name.
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// CheckPath refuses a path that is not relative and clean, or passes a limit.
func CheckPath(path string) error {
	if len(path) > MaxPath {
		return fault.New(fault.TooLarge, "the path %.80q... is longer than %d bytes", path, MaxPath)
	}
	if strings.Count(path, "/") >= MaxDepth {
		return fault.New(fault.TooLarge, "the path %.80q... is more than %d levels deep", path, MaxDepth)
	}
	for name := range strings.SplitSeq(path, "/") {
		if len(name) > maxName {
			return fault.New(fault.TooLarge, "a name in %.80q... is longer than %d bytes", path, maxName)
		}
		if !isName(name) {
			return fault.New(fault.Invalid, "the path %.200q does not stay inside its directory", path)
		}
	}
	return nil
}

func isName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxName && strings.IndexByte(name, '/') < 0 && strings.IndexByte(name, 0) < 0
}

// Build makes a manifest of entries in any order. It adds the directories that
// they imply; of two entries with one path, the later wins.
func Build(entries []Entry) (Manifest, error) {
	sorted := slices.Clone(entries)
	slices.SortStableFunc(sorted, func(a, b Entry) int { return Compare(a.Path, b.Path) })
	m := make(Manifest, 0, len(sorted))
	previous := ""
	for _, e := range sorted {
		if err := CheckPath(e.Path); err != nil {
			return nil, err
		}
		if e.Path == previous {
			m[len(m)-1] = e
			continue
		}
		for i := sharedPrefix(previous, e.Path); i < len(e.Path); i++ {
			if e.Path[i] == '/' && e.Path[:i] != previous {
				m = append(m, Entry{Path: e.Path[:i], Kind: Dir, Mode: 0o755})
			}
		}
		if m, previous = append(m, e), e.Path; len(m) > MaxEntries {
			return nil, errTooManyEntries()
		}
	}
	return m, m.Validate()
}

// Validate checks the order and the limits, and that every entry lies in a
// directory of the manifest, so that none is reached through a link.
func (m Manifest) Validate() error {
	if len(m) > MaxEntries {
		return errTooManyEntries()
	}
	var total int64
	open := []string{""}
	for i := range m {
		e := &m[i]
		for !Inside(e.Path, open[len(open)-1]) {
			open = open[:len(open)-1]
		}
		// The directory has been checked, so a sound name makes a sound path.
		dir := open[len(open)-1]
		name := e.Path[len(dir)+min(len(dir), 1):]
		if !isName(name) || len(e.Path) > MaxPath || len(open) > MaxDepth {
			parent, _ := Split(e.Path)
			return cmp.Or(CheckPath(e.Path), error(fault.New(fault.Invalid, "%q lies under %q, which is not a directory", e.Path, parent)))
		}
		if i > 0 && Compare(m[i-1].Path[len(dir):], e.Path[len(dir):]) >= 0 {
			return fault.New(fault.Invalid, "%q is listed twice or out of order", e.Path)
		}
		switch {
		case e.Kind < File || e.Kind > FIFO || e.Mode > 0o777 || e.Size < 0:
			return fault.New(fault.Invalid, "%q has an unknown kind, mode or size", e.Path)
		case e.Kind == Symlink && (e.Target == "" || len(e.Target) > MaxPath || strings.IndexByte(e.Target, 0) >= 0):
			return fault.New(fault.Invalid, "the link %q has a target that no link can hold", e.Path)
		case e.Kind == Dir:
			open = append(open, e.Path)
		case !e.Unread():
			if e.Size > MaxBytes-total {
				return errTooManyBytes(e.Path)
			}
			total += e.Size
		}
	}
	return nil
}

func errTooManyEntries() error {
	return fault.New(fault.TooLarge, "the tree has more than %d entries", MaxEntries).Fix("leave out generated directories, in .gitignore or .airlockignore")
}

func errTooManyBytes(path string) error {
	return fault.New(fault.TooLarge, "with %q the tree holds more than %d GiB", path, MaxBytes>>30).Fix("leave large files out, and show them with --mount")
}

// Index returns where path is in m, or where it would be.
func (m Manifest) Index(path string) (int, bool) {
	i := sort.Search(len(m), func(i int) bool { return Compare(m[i].Path, path) >= 0 })
	return i, i < len(m) && m[i].Path == path
}

// Find returns the entry of a path, or nil.
func (m Manifest) Find(path string) *Entry {
	if i, ok := m.Index(path); ok {
		return &m[i]
	}
	return nil
}

// Under returns the entries below dir, with their whole paths.
func (m Manifest) Under(dir string) Manifest {
	i, found := m.Index(dir)
	if found {
		i++
	}
	return m[i:][:m[i:].span(dir)]
}

// span counts the leading entries that lie below dir.
func (m Manifest) span(dir string) int {
	end := 1 // most directories are small
	for end < len(m) && Inside(m[end].Path, dir) {
		end *= 4
	}
	return sort.Search(min(end, len(m)), func(i int) bool { return !Inside(m[i].Path, dir) })
}

// names takes the entries below a directory, and returns the names of those directly in it.
func (m Manifest) names() (names []string) {
	for len(m) > 0 {
		e := &m[0]
		_, name := Split(e.Path)
		if names, m = append(names, name), m[1:]; e.Kind == Dir {
			m = m[m.span(e.Path):]
		}
	}
	return names
}

// Filter returns the entries that keep accepts, and the directories they lie in.
func (m Manifest) Filter(keep func(*Entry) bool) Manifest {
	var kept Manifest
	var pending []*Entry
	for i := range m {
		e := &m[i]
		for len(pending) > 0 && !Inside(e.Path, pending[len(pending)-1].Path) {
			pending = pending[:len(pending)-1]
		}
		if keep(e) {
			for _, dir := range pending {
				kept = append(kept, *dir)
			}
			kept, pending = append(kept, *e), pending[:0]
		} else if e.Kind == Dir {
			pending = append(pending, e)
		}
	}
	return kept
}

// Overlay returns m with top laid over it. Directories merge; anything else in
// top replaces what m has there.
func (m Manifest) Overlay(top Manifest) Manifest {
	merged := make(Manifest, 0, len(m)+len(top))
	covered := ""
	for below, above := range Pairs(m, top) {
		switch {
		case above != nil:
			merged = append(merged, *above)
			if above.Kind != Dir {
				covered = above.Path
			}
		case covered == "" || !Inside(below.Path, covered):
			merged = append(merged, *below)
		}
	}
	return merged
}

// Size returns the bytes of all files together.
func (m Manifest) Size() (total int64) {
	for i := range m {
		total += m[i].Size
	}
	return total
}

// leaderOf returns the file in m that e is a hard link to, if it is still the same file.
func (m Manifest) leaderOf(e *Entry) *Entry {
	if leader := m.Find(e.Link); leader != nil && leader.Link == "" && leader.Same(e) {
		return leader
	}
	return nil
}
