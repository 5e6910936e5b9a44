package apply

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/tree"
)

// origin says where changes come from, and so how far their modes are believed.
type origin int

const (
	fromSandbox origin = iota
	fromJournal
)

type conflict struct{ path, reason string }

// planner turns the changes between two other trees into changes to the directory.
type planner struct {
	directory
	origin    origin
	planned   map[string]*tree.Change
	dirs      map[string]bool // known to be directories now, with no link on the way
	bases     []tree.Entry    // of the files to merge
	conflicts []conflict
	skipped   []string
}

// plan reads the directory and fetches content, and writes only blobs.
func (tx *transaction) plan(changes []tree.Change, fetch Fetch, from origin) (Result, error) {
	changes = slices.SortedFunc(slices.Values(changes), byPath)
	if err := tx.check(changes); err != nil {
		return Result{}, err
	}
	p := &planner{directory: tx.directory, origin: from, planned: map[string]*tree.Change{}, dirs: map[string]bool{}}
	for _, c := range changes {
		if err := p.add(c); err != nil {
			return Result{}, err
		}
	}
	for _, c := range slices.Backward(changes) {
		if err := p.keepIfOccupied(c.Path); err != nil {
			return Result{}, err
		}
	}
	wanted := slices.Clone(p.bases)
	for _, c := range p.planned {
		if c.New != nil && c.New.Kind == tree.File && (c.Old == nil || c.Old.Kind != tree.File || c.Old.Hash != c.New.Hash) {
			wanted = append(wanted, *c.New)
		}
	}
	if err := p.blobs.receive(wanted, fetch); err != nil {
		return Result{}, err
	}
	result := Result{Skipped: p.skipped}
	for _, base := range p.bases {
		if err := p.merge(base); err != nil {
			return Result{}, err
		}
		result.Merged = append(result.Merged, base.Path)
	}
	if len(p.conflicts) > 0 {
		slices.SortFunc(p.conflicts, func(a, b conflict) int { return tree.Compare(a.path, b.path) })
		return Result{}, conflictError(slices.Compact(p.conflicts))
	}
	for _, c := range p.planned {
		if c.Old == nil || c.New == nil || !c.Old.Same(c.New) {
			result.Changes = append(result.Changes, *c)
		}
	}
	slices.SortFunc(result.Changes, byPath)
	return result, nil
}

func byPath(a, b tree.Change) int { return tree.Compare(a.Path, b.Path) }

func (p *planner) conflict(path, reason string) {
	p.conflicts = append(p.conflicts, conflict{path, reason})
}

// add plans one change. Those to the directories above it come first.
func (p *planner) add(c tree.Change) error {
	base, theirs := c.Old, c.New
	if is(base, tree.FIFO) || is(theirs, tree.FIFO) {
		p.skipped = append(p.skipped, c.Path)
		if is(base, tree.FIFO) {
			return nil
		}
		theirs = nil
	}
	ours, err := p.look(c.Path, p.dirs)
	switch {
	case err != nil:
		return err
	case sameContent(base, theirs) && (ours == nil || ours.Kind != tree.File || !is(base, tree.File)):
		return nil // only a mode changed, and not that of a file here
	case sameContent(base, theirs):
		theirs = &tree.Entry{Path: c.Path, Kind: tree.File, Mode: theirs.Mode, Size: ours.Size, Hash: ours.Hash}
	case sameContent(ours, theirs) && !is(ours, tree.File):
		return nil
	case sameContent(ours, theirs), sameContent(ours, base), ours == nil && is(base, tree.Dir):
	case is(base, tree.File) && is(ours, tree.File) && is(theirs, tree.File) && max(base.Size, ours.Size, theirs.Size) <= patch.MaxText:
		p.bases = append(p.bases, *base)
	default:
		p.conflict(c.Path, disagreement(base, ours, theirs))
		return nil
	}
	if theirs != nil {
		theirs = &tree.Entry{Path: c.Path, Kind: theirs.Kind, Mode: p.mode(base, ours, theirs), Size: theirs.Size, Hash: theirs.Hash, Target: theirs.Target}
	}
	p.planned[c.Path] = &tree.Change{Path: c.Path, Old: ours, New: theirs}
	if ours == nil {
		return p.addParents(c.Path)
	}
	return nil
}

func disagreement(base, ours, theirs *tree.Entry) string {
	switch {
	case base == nil:
		return "added, and something else is already here"
	case ours == nil:
		return "changed, and no longer here"
	case theirs == nil:
		return "deleted, and changed here"
	default:
		return "changed on both sides"
	}
}

// mode merges permissions. A sandbox cannot open a file to other users' writes, or close it to its owner.
func (p *planner) mode(base, ours, theirs *tree.Entry) uint32 {
	var had uint32
	if is(ours, tree.File) && theirs.Kind == tree.File {
		if had = ours.Mode; is(base, tree.File) && base.Mode == theirs.Mode {
			return had
		}
	}
	switch {
	case p.origin == fromJournal || theirs.Kind == tree.Symlink:
		return theirs.Mode
	case theirs.Kind == tree.Dir:
		return theirs.Mode&^0o022 | 0o700
	default:
		return theirs.Mode&^(0o022&^had) | 0o400
	}
}

// addParents plans the directories that a new path lacks.
func (p *planner) addParents(path string) error {
	dir, _ := tree.Split(path)
	if planned := p.planned[dir]; dir == "" || p.dirs[dir] || planned != nil && is(planned.New, tree.Dir) {
		return nil
	}
	now, err := p.look(dir, p.dirs)
	switch {
	case err != nil, is(now, tree.Dir):
		return err
	case is(now, tree.Symlink):
		p.conflict(dir, "a symbolic link here, which Airlock does not write through")
		return nil
	case now != nil:
		p.conflict(dir, "not a directory here")
		return nil
	}
	p.planned[dir] = &tree.Change{Path: dir, New: &tree.Entry{Path: dir, Kind: tree.Dir, Mode: 0o755}}
	return p.addParents(dir)
}

// keepIfOccupied spares a directory that holds files which the changes do not remove, such as ignored ones.
func (p *planner) keepIfOccupied(path string) error {
	c := p.planned[path]
	if c == nil || !is(c.Old, tree.Dir) {
		return nil
	}
	dir, err := p.root.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if child := p.planned[path+"/"+name]; child == nil || child.New != nil {
			if delete(p.planned, path); c.New != nil {
				p.conflict(path, "replaced by a file, and still holds files here")
			}
			break
		}
	}
	return err
}

func (p *planner) merge(base tree.Entry) error {
	c := p.planned[base.Path]
	original, baseErr := os.ReadFile(p.blobs.path(base.Hash))
	theirs, theirErr := os.ReadFile(p.blobs.path(c.New.Hash))
	ours, ourErr := p.root.ReadFile(base.Path)
	if err := errors.Join(baseErr, theirErr, ourErr); err != nil {
		return err
	}
	if tree.Sum(ours) != c.Old.Hash {
		return &fs.PathError{Op: "merge", Path: base.Path, Err: errChanging}
	}
	merged, ok := patch.Merge(original, ours, theirs)
	if !ok {
		p.conflict(base.Path, disagreement(&base, c.Old, c.New))
		return nil
	}
	c.New.Hash, c.New.Size = tree.Sum(merged), int64(len(merged))
	return p.blobs.store(c.New, bytes.NewReader(merged))
}

func is(e *tree.Entry, kind tree.Kind) bool { return e != nil && e.Kind == kind }

// sameContent is true of two absent entries, and leaves modes aside.
func sameContent(a, b *tree.Entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Kind == b.Kind && a.Target == b.Target && (a.Kind != tree.File || a.Hash == b.Hash)
}
