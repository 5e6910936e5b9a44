package tree

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// ScanOptions choose what Scan lists. The zero value lists and reads everything.
type ScanOptions struct {
	// Earlier is a whole scan of the same directory. What is untouched since is not read.
	Earlier Manifest
	// Paths, unless nil, are the only entries to list, with the directories above
	// them. A directory brings nothing with it, and a missing path is left out.
	Paths []string
	// Skip leaves an entry out, with all that is in it. It is called concurrently.
	Skip func(path string, kind Kind) bool
	// IgnoreFiles names files, such as .gitignore, whose rules apply from their directory down.
	IgnoreFiles []string
	// ListOnly hashes no new content: files that Earlier does not vouch for are Unread.
	ListOnly bool
	// Force changes, for a moment, the mode of what its owner may not read.
	// What is still unreadable is then an error.
	Force bool
}

// Skipped is an entry that a manifest cannot hold.
type Skipped struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Scan lists a directory in parallel, following no link below root.
func Scan(ctx context.Context, root string, options ScanOptions) (Manifest, []Skipped, error) {
	d, err := openTop(root, options.Force)
	if err != nil {
		return nil, nil, err
	}
	defer d.close()
	s := &scanner{ScanOptions: options, walk: newWalk(ctx), started: time.Now().UnixNano()}
	defer s.stop(nil)
	if options.Paths != nil {
		if s.listed, err = namesByDir(options.Paths); err != nil {
			return nil, nil, err
		}
	}
	s.device, s.dirStamps = d.stampsDirs()
	s.fileStamps = d.stampsFiles()
	top, _ := s.scanDir(d, "", options.Earlier, false)
	if err := context.Cause(s.ctx); err != nil {
		return nil, nil, err
	}
	slices.SortFunc(s.skipped, func(a, b Skipped) int { return Compare(a.Path, b.Path) })
	return flatten(make(Manifest, 0, s.count.Load()), top, map[inode]string{}), s.skipped, nil
}

type scanner struct {
	ScanOptions
	walk
	started int64
	// Only on this device, and only if dirStamps, do directories get stamps.
	device     uint64
	dirStamps  bool
	fileStamps bool // they show every change

	listed map[string][]string
	ignore Ignore
	count  atomic.Int64
	bytes  atomic.Int64

	mu      sync.Mutex
	skipped []Skipped
}

type inode struct{ device, number uint64 }

// node is a scanned entry, or one that was left out if it has no Kind.
type node struct {
	Entry
	shared   inode // set if the file has other names
	children []node
}

func namesByDir(paths []string) (map[string][]string, error) {
	names := map[string][]string{}
	for _, path := range paths {
		if err := CheckPath(path); err != nil {
			return nil, err
		}
		for known := false; !known && path != ""; {
			dir, name := Split(path)
			known = names[dir] != nil
			names[dir], path = append(names[dir], name), dir
		}
	}
	return names, nil
}

// scanDir reports whether the nodes hold every name in the directory. If it is untouched, earlier does.
func (s *scanner) scanDir(d dir, path string, earlier Manifest, untouched bool) (nodes []node, whole bool) {
	var names []string
	var err error
	switch {
	case s.listed != nil:
		names = s.listed[path]
	case untouched:
		names = earlier.names()
	default:
		if names, err = d.names(); err != nil {
			s.fail(path, err)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	s.readIgnoreFiles(d, path, names)

	var group forks
	nodes = make([]node, len(names))
	for i, name := range names {
		if s.ctx.Err() != nil {
			break
		}
		n := &nodes[i]
		var before *Entry
		before, earlier = earlier.advance(path, name)
		st, ok := s.examine(d, path, name, before, n)
		switch {
		case !ok:
		case n.Kind == Dir:
			below := earlier[:earlier.span(n.Path)]
			earlier = earlier[len(below):]
			untouched := before != nil && before.Kind == Dir && before.Untouched(&n.Entry)
			s.forkDir(&group, len(below), func() { s.descend(d, name, st.mode, n, below, untouched) })
		case n.Unread() && !s.ListOnly && n.Size > int64(len(buffer{})):
			s.fork(&group, func() { s.read(d, name, n) })
		case n.Unread() && !s.ListOnly:
			s.read(d, name, n)
		}
	}
	s.join(&group)
	return nodes, s.listed == nil && err == nil && !slices.ContainsFunc(nodes, func(n node) bool { return n.Kind == 0 })
}

// advance takes entries below dir. It returns the one called name, if any, and those after it.
func (m Manifest) advance(dir, name string) (*Entry, Manifest) {
	for ; len(m) > 0; m = m[1:] {
		switch order := Compare(strings.TrimPrefix(m[0].Path[len(dir):], "/"), name); {
		case order == 0:
			return &m[0], m[1:]
		case order > 0:
			return nil, m
		}
	}
	return nil, nil
}

// examine fills n with all that can be known without opening the entry.
func (s *scanner) examine(d dir, parent, name string, before *Entry, n *node) (status, bool) {
	var path string
	if before != nil {
		path = before.Path
	} else {
		path = join(parent, name)
	}
	st, err := d.stat(name)
	switch {
	case err != nil:
		s.fail(path, err)
		return st, false
	case s.Skip != nil && s.Skip(path, st.kind), s.IgnoreFiles != nil && s.ignore.MatchEntry(path, st.kind == Dir):
		return st, false
	case st.kind == 0:
		s.skip(path, "a socket or a device")
		return st, false
	case before == nil && CheckPath(path) != nil:
		s.skip(path, "too long or too deep a path")
		return st, false
	case s.count.Add(1) > MaxEntries:
		s.stop(errTooManyEntries())
		return st, false
	}
	n.Entry = st.entry(path)
	switch st.kind {
	case Dir:
		if !s.dirStamps || st.device != s.device || s.racy(n.Stamp) && (before == nil || !before.Untouched(&n.Entry)) {
			n.Stamp = Stamp{}
		}
	case Symlink:
		target, err := d.readlink(name)
		if n.Entry = NewSymlink(path, target); err != nil {
			s.drop(n, err)
		}
	case File:
		if st.links > 1 {
			n.shared = inode{st.device, st.stamp.Inode}
		}
		switch untouched := before != nil && before.Untouched(&n.Entry); {
		case untouched && (s.fileStamps || s.ListOnly && stillHolds(d, name, before)):
			n.Hash = before.Hash
		case !untouched && s.racy(n.Stamp):
			n.Stamp = Stamp{}
		}
		if !s.ListOnly && s.bytes.Add(min(n.Size, MaxBytes+1)) > MaxBytes {
			s.stop(errTooManyBytes(path))
			return st, false
		}
	}
	return st, true
}

func stillHolds(d dir, name string, before *Entry) bool {
	if before.Unread() {
		return false
	}
	f, err := d.openFile(name)
	if err != nil {
		return false
	}
	defer f.Close()
	hash, _, err := hashOf(f)
	return err == nil && hash == before.Hash
}

// racy reports whether a file changed so lately that the filesystem's clock may
// not have moved since, and a further change could leave the same stamp.
func (s *scanner) racy(stamp Stamp) bool {
	tick := 25 * time.Millisecond
	if stamp.ChangeTime%int64(time.Millisecond) == 0 {
		tick = 2500 * time.Millisecond // a filesystem with coarse times
	}
	return stamp.ChangeTime > s.started-int64(tick)
}

func (s *scanner) descend(d dir, name string, mode uint32, n *node, earlier Manifest, untouched bool) {
	sub, leave, err := d.enter(name, mode, s.Force)
	if err != nil {
		s.drop(n, err)
		return
	}
	defer leave()
	var whole bool
	if n.children, whole = s.scanDir(sub, n.Path, earlier, untouched); !whole {
		n.Stamp = Stamp{}
	}
}

// read keeps the stamp from before the read, so a change during it shows next time.
func (s *scanner) read(d dir, name string, n *node) {
	f, err := d.openFile(name)
	if err == nil {
		defer f.Close()
		n.Hash, n.Size, err = hashOf(f)
	}
	if err != nil {
		s.drop(n, err)
	}
}

func (s *scanner) readIgnoreFiles(d dir, path string, names []string) {
	for _, name := range s.IgnoreFiles {
		if _, found := slices.BinarySearch(names, name); !found {
			continue
		}
		f, err := d.openFile(name)
		if err == nil {
			var content []byte
			content, err = io.ReadAll(io.LimitReader(f, MaxIgnoreFile))
			s.ignore.Add(path, content)
			_ = f.Close()
		}
		if err != nil && !Vanished(err) {
			s.stop(&fs.PathError{Op: "read", Path: join(path, name), Err: err})
		}
	}
}

func (s *scanner) drop(n *node, err error) {
	s.fail(n.Path, err)
	n.Kind = 0
}

func (s *scanner) fail(path string, err error) {
	switch {
	case Vanished(err):
	case errors.Is(err, fs.ErrPermission) && !s.Force:
		s.skip(path, "not readable")
	default:
		s.stop(&fs.PathError{Op: "read", Path: path, Err: err})
	}
}

func (s *scanner) skip(path, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skipped = append(s.skipped, Skipped{Path: path, Reason: reason})
}

func flatten(m Manifest, nodes []node, firstName map[inode]string) Manifest {
	for i := range nodes {
		n := &nodes[i]
		if n.Kind == 0 {
			continue
		}
		if n.shared != (inode{}) {
			if n.Link = firstName[n.shared]; n.Link == "" {
				firstName[n.shared] = n.Path
			}
		}
		m = flatten(append(m, n.Entry), n.children, firstName)
	}
	return m
}
