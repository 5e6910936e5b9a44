package workspace

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/tree"
)

const (
	gitIndex    = ".git/index"
	gitExclude  = ".git/info/exclude"
	gitConfig   = ".git/config"
	maxGitIndex = 128 << 20
	// All ignore files together; a repository is not trusted to keep them small.
	maxIgnoreBytes = 4 * tree.MaxIgnoreFile
)

const gitIgnore, airlockIgnore = ".gitignore", ".airlockignore"

// view decides which paths count as changes. The rules at the start hide a path, unless
// the agent has adopted it: had git track it, or changed the rules so that it is not ignored.
type view struct {
	lib           *Library
	source, start tree.Manifest
	rules         *rules   // of start; read when first needed
	tops          []string // found when first needed

	now      tree.Manifest // where adoptions are looked for
	adoption *adoption     // read when first needed

	err error // from reading those
}

type adoption struct {
	rules   *rules          // nil if they are as at the start
	tracked map[string]bool // only what the rules at the start hide
}

func (l *Library) view(base Baseline) (v *view, err error) {
	v = &view{lib: l}
	if v.source, err = l.Manifest(base.Source); err == nil {
		v.start, err = l.Manifest(base.Start)
	}
	return v, err
}

// follow takes adoptions from a state of the workspace, whose content the library has.
func (v *view) follow(now tree.Manifest) { v.now, v.adoption = now, nil }

func (v *view) failure() error {
	if v == nil {
		return nil
	}
	return v.err
}

func (v *view) shows(e *tree.Entry) bool {
	return !inGit(e.Path) && (!v.hidAtStart(e) || v.adopted(e))
}

// showsRemoval keeps a change of rules from turning what setup installed into files to delete.
func (v *view) showsRemoval(e *tree.Entry) bool {
	return !inGit(e.Path) && (!v.hidAtStart(e) || v.start.Find(e.Path) == nil && v.adopted(e))
}

func inGit(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == ".git" {
			return true
		}
	}
	return false
}

func (v *view) hidAtStart(e *tree.Entry) bool {
	if v.source.Find(e.Path) != nil {
		return false
	}
	if v.rules == nil {
		v.rules = v.readRules(ruleFiles(v.start))
	}
	return v.rules.hide(e)
}

func (v *view) adopted(e *tree.Entry) bool {
	if v.now == nil {
		return false
	}
	if v.adoption == nil {
		v.adoption = &adoption{tracked: v.readTracked()}
		if files := ruleFiles(v.now); len(tree.Diff(ruleFiles(v.start), files)) > 0 {
			v.adoption.rules = v.readRules(files)
		}
	}
	return v.adoption.tracked[e.Path] || v.adoption.rules != nil && !v.adoption.rules.hide(e)
}

func (v *view) readTracked() map[string]bool {
	tracked, left := map[string]bool{}, int64(maxGitIndex)
	for _, top := range v.checkouts() {
		idLength := sha1.Size
		if bytes.Contains(v.read(v.start.Find(top+gitConfig), tree.MaxIgnoreFile), []byte("sha256")) {
			idLength = sha256.Size
		}
		index := v.read(v.now.Find(top+gitIndex), left)
		left -= int64(len(index))
		trackedPaths(index, idLength, func(path []byte) {
			if e := v.now.Find(top + string(path)); e != nil && v.hidAtStart(e) {
				tracked[e.Path] = true
			}
		})
	}
	return tracked
}

// checkouts returns the workspace, as "", and the submodules that were copied in, each with a final slash.
func (v *view) checkouts() []string {
	if v.tops == nil {
		v.tops = []string{""}
		for i := range v.source {
			if dir, ok := strings.CutSuffix(v.source[i].Path, "/.git"); ok {
				v.tops = append(v.tops, dir+"/")
			}
		}
	}
	return v.tops
}

// isGitIndex is true of a submodule's too. Even `git status` rewrites it.
func isGitIndex(path string) bool { return path == gitIndex || strings.HasSuffix(path, "/"+gitIndex) }

// read returns nothing for what is not a known file of at most limit bytes.
func (v *view) read(e *tree.Entry, limit int64) []byte {
	if e == nil || e.Kind != tree.File || e.Unread() || e.Size > limit {
		return nil
	}
	content, err := v.lib.read(e.Hash, e.Size)
	v.err = cmp.Or(v.err, err)
	return content
}

func isRuleFile(e *tree.Entry) bool {
	_, name := tree.Split(e.Path)
	return e.Kind == tree.File && e.Size <= tree.MaxIgnoreFile && (name == gitIgnore || name == airlockIgnore)
}

func ruleFiles(files tree.Manifest) (found tree.Manifest) {
	for i := range files {
		if isRuleFile(&files[i]) {
			found = append(found, files[i])
		}
	}
	return found
}

// rules are fastest when asked in the order of a manifest.
type rules struct {
	git     map[string]*tree.Ignore // by checkout: git's rules do not reach into a submodule
	airlock tree.Ignore

	lastDir    string
	lastGit    *tree.Ignore
	dirIgnored bool
}

func (v *view) readRules(files tree.Manifest) *rules {
	r, left := &rules{git: map[string]*tree.Ignore{}}, int64(maxIgnoreBytes)
	add := func(to *tree.Ignore, dir string, e *tree.Entry) {
		content := v.read(e, min(left, tree.MaxIgnoreFile))
		to.Add(dir, content)
		left -= int64(len(content))
	}
	for _, top := range v.checkouts() {
		dir := strings.TrimSuffix(top, "/")
		r.git[dir] = new(tree.Ignore)
		add(r.git[dir], dir, v.start.Find(top+gitExclude))
	}
	for i := range files {
		if dir, name := tree.Split(files[i].Path); name == gitIgnore {
			add(r.gitIn(dir), dir, &files[i])
		} else {
			add(&r.airlock, dir, &files[i])
		}
	}
	r.lastGit = r.git[""]
	return r
}

func (r *rules) gitIn(dir string) *tree.Ignore {
	for r.git[dir] == nil {
		dir, _ = tree.Split(dir)
	}
	return r.git[dir]
}

func (r *rules) hide(e *tree.Entry) bool {
	if dir, _ := tree.Split(e.Path); dir != r.lastDir {
		r.lastDir, r.lastGit = dir, r.gitIn(dir)
		r.dirIgnored = dir != "" && (r.lastGit.Match(dir, true) || r.airlock.Match(dir, true))
	}
	isDir := e.Kind == tree.Dir
	return r.dirIgnored || r.lastGit.MatchEntry(e.Path, isDir) || r.airlock.MatchEntry(e.Path, isDir)
}

// written reports whether listing differs from the start. With bySize, an unread
// file of the same size and mode does not count.
func (v *view) written(listing tree.Manifest, bySize bool) bool {
	for old, now := range tree.Pairs(v.start, listing) {
		switch {
		case isGitIndex(cmp.Or(old, now).Path):
		case old == nil || now == nil:
			return true
		case bySize && now.Unread() && old.Kind == tree.File && old.Size == now.Size && old.Mode == now.Mode:
		case !old.Same(now):
			return true
		}
	}
	return false
}

// needs reports whether a diff needs the content of a file. An ignored one is read
// only while nothing else can tell whether the workspace was written to.
func (v *view) needs(e *tree.Entry, written bool) bool {
	if isGitIndex(e.Path) {
		return written && e.Size <= maxGitIndex
	}
	return !written || isRuleFile(e) || v.shows(e)
}

func (v *view) diff(before, after tree.Manifest) ([]tree.Change, error) {
	v.follow(after)
	changes := slices.DeleteFunc(tree.Diff(before, after), func(c tree.Change) bool {
		return (c.New == nil || !v.shows(c.New)) && (c.Old == nil || !v.showsRemoval(c.Old))
	})
	return changes, v.err
}
