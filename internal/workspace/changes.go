package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/tree"
)

const (
	gitIndex   = ".git/index"
	gitExclude = ".git/info/exclude"
	// All ignore files together; a repository is not trusted to keep them small.
	maxIgnoreBytes = 4 * tree.MaxIgnoreFile
)

// Baseline is what a session's changes are measured against. Its trees stay
// outside the sandbox, so nothing that the agent does can hide a change.
type Baseline struct {
	Source  string `json:"source,omitempty"`  // as copied in; no rule hides these files
	Start   string `json:"start,omitempty"`   // at the end of setup; it holds the ignore rules
	Applied string `json:"applied,omitempty"` // Start with the changes that were applied; empty if none were
}

// Trees returns the ids that Collect must keep.
func (b Baseline) Trees() []string { return []string{b.Source, b.Start, b.Applied} }

// view decides which paths count as changes.
type view struct {
	lib           *Library
	source, start tree.Manifest

	ignore     *tree.Ignore // read when first needed
	err        error        // from reading it
	lastDir    string
	dirIgnored bool
}

func (l *Library) view(base Baseline) (v *view, err error) {
	v = &view{lib: l}
	if v.source, err = l.Manifest(base.Source); err == nil {
		v.start, err = l.Manifest(base.Start)
	}
	return v, err
}

func (v *view) failure() error {
	if v == nil {
		return nil
	}
	return v.err
}

func (v *view) shows(e *tree.Entry) bool {
	for name := range strings.SplitSeq(e.Path, "/") {
		if name == ".git" {
			return false
		}
	}
	if v.source.Find(e.Path) != nil {
		return true
	}
	if v.ignore == nil {
		v.readRules()
	}
	if dir, _ := tree.Split(e.Path); dir != v.lastDir {
		v.lastDir, v.dirIgnored = dir, dir != "" && v.ignore.Match(dir, true)
	}
	return !v.dirIgnored && !v.ignore.MatchEntry(e.Path, e.Kind == tree.Dir)
}

func (v *view) readRules() {
	v.ignore = new(tree.Ignore)
	left := int64(maxIgnoreBytes)
	add := func(dir string, e *tree.Entry) {
		if e == nil || e.Kind != tree.File || e.Size > min(left, tree.MaxIgnoreFile) {
			return
		}
		content, err := v.lib.read(e.Hash, e.Size)
		v.ignore.Add(dir, content)
		left, v.err = left-e.Size, cmp.Or(v.err, err)
	}
	add("", v.start.Find(gitExclude))
	for _, file := range []string{".gitignore", ".airlockignore"} {
		for i := range v.start {
			if e := &v.start[i]; strings.HasSuffix(e.Path, file) {
				if dir, name := tree.Split(e.Path); name == file {
					add(dir, e)
				}
			}
		}
	}
}

// written reports whether listing differs from the start. With bySize, an unread
// file of the same size and mode does not count.
func (v *view) written(listing tree.Manifest, bySize bool) bool {
	for old, now := range tree.Pairs(v.start, listing) {
		switch {
		case cmp.Or(old, now).Path == gitIndex:
		case old == nil || now == nil:
			return true
		case bySize && now.Unread() && old.Kind == tree.File && old.Size == now.Size && old.Mode == now.Mode:
		case !old.Same(now):
			return true
		}
	}
	return false
}

func (v *view) diff(before, after tree.Manifest) ([]tree.Change, error) {
	changes := slices.DeleteFunc(tree.Diff(before, after), func(c tree.Change) bool {
		return (c.New == nil || !v.shows(c.New)) && (c.Old == nil || !v.shows(c.Old))
	})
	return changes, v.err
}

// Changes lists how the tree now differs from a baseline, but for what is
// applied, ignored or inside a .git.
func (l *Library) Changes(base Baseline, now string) ([]tree.Change, error) {
	from := cmp.Or(base.Applied, base.Start)
	if from == now {
		return nil, nil
	}
	v, err := l.view(base)
	if err != nil {
		return nil, err
	}
	before, err := l.Manifest(from)
	if err != nil {
		return nil, err
	}
	after, err := l.Manifest(now)
	if err != nil {
		return nil, err
	}
	return v.diff(before, after)
}

// SetupChanges lists the copied-in files that setup changed or removed.
func (l *Library) SetupChanges(base Baseline) ([]string, error) {
	if base.Source == base.Start {
		return nil, nil
	}
	v, err := l.view(base)
	if err != nil {
		return nil, err
	}
	var paths []string
	for old, now := range tree.Pairs(v.source, v.start) {
		if old != nil && old.Kind != tree.Dir && (now == nil || !old.Same(now)) && v.shows(old) {
			paths = append(paths, old.Path)
		}
	}
	return paths, nil
}

// MarkApplied returns base with those changes of the tree now that chosen accepts.
func (l *Library) MarkApplied(base Baseline, now string, chosen func(path string) bool) (Baseline, error) {
	changes, err := l.Changes(base, now)
	if err != nil || len(changes) == 0 {
		return base, err
	}
	before, err := l.Manifest(cmp.Or(base.Applied, base.Start))
	if err != nil {
		return base, err
	}
	after, err := l.Manifest(now)
	if err != nil {
		return base, err
	}
	written, removed := map[string]bool{}, map[string]bool{}
	for _, change := range changes {
		if chosen(change.Path) {
			written[change.Path], removed[change.Path] = change.New != nil, change.New == nil
		}
	}
	// Directories stay while anything in them does.
	kept := before.Filter(func(e *tree.Entry) bool { return !removed[e.Path] })
	applied := kept.Overlay(after.Filter(func(e *tree.Entry) bool { return written[e.Path] }))
	if len(applied) == 0 {
		// The empty id would mean that nothing is applied, and no diff shows a .git.
		applied = tree.Manifest{{Path: ".git", Kind: tree.Dir, Mode: 0o755}}
	}
	base.Applied, err = l.Save(applied)
	return base, err
}

// WithoutIgnored returns a tree less what its own ignore files name.
func (l *Library) WithoutIgnored(id string) (string, error) {
	v, err := l.view(Baseline{Start: id})
	if err != nil {
		return "", err
	}
	kept := v.start.Filter(v.shows)
	if v.err != nil {
		return "", v.err
	}
	return l.Save(kept)
}
