package workspace

import (
	"cmp"

	"github.com/airlock-run/airlock/internal/tree"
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

// MadeBySetup lists the files among changes that setup made and the agent changed, which no client has yet.
func (l *Library) MadeBySetup(base Baseline, changes []tree.Change) ([]string, error) {
	v, err := l.view(base)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, c := range changes {
		if c.Old == nil || c.New == nil || c.Old.Kind == tree.Dir || v.source.Find(c.Path) != nil {
			continue
		}
		if made := v.start.Find(c.Path); made != nil && made.Same(c.Old) {
			paths = append(paths, c.Path)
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
