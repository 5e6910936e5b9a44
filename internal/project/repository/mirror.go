package repository

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const mirrorVersion = 3

// outerAttributes holds the rules that the project's own .gitattributes win over. Those in info/attributes win over all.
const outerAttributes = "info/outer-attributes"

// Mirror is a fresh, self-contained .git for a repository: HEAD's history, the index and
// the branch, with no stashes, hooks or credentials. It is kept between runs, and while
// the repository stays as it is, bringing it up to date starts no process.
type Mirror struct {
	Dir      string // holds the .git, beside files of the mirror's own
	Tracked  []Tracked
	Excludes string // what the repository ignores, apart from the project's own .gitignore files
	AnyCase  bool   // whether its ignore rules match names in any case

	source  *Repository
	state   mirrorState
	listing string
	dirty   bool
	work    *git // the scratch repository, once it is needed
}

// mirrorState says what a mirror holds. It is on disk only while it is true.
type mirrorState struct {
	Version      int
	Watched      []string // the files that all but the index came from
	Stamp        string   // of those; empty if they were too fresh to vouch for
	IndexStamp   string
	ObjectFormat string
	Head         string // the repository's commit; empty before the first
	Base         string // the mirror's, which differs for a part of a repository
	Shallow      string
	Excludes     string
	AnyCase      bool
	Tags         []string
	History      []pack // each holds what its tip adds to those before
	Extra        pack   // tags and staged files, with a digest of their list as the tip
	ListingSize  int
	Hidden       []string

	objectsStale bool
}

// OpenMirror reads what the repository tracks. Only after Sync and Finish is the mirror in
// dir up to date. The caller keeps others away from dir.
func (r *Repository) OpenMirror(ctx context.Context, dir string) (*Mirror, error) {
	m := &Mirror{Dir: dir, source: r}
	if !m.load() {
		m.state, m.listing = mirrorState{Version: mirrorVersion}, ""
		if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
			return nil, err
		}
	}
	started := time.Now()
	if m.state.Stamp == "" || m.state.Stamp != stamp(m.state.Watched, started) {
		if err := m.refreshHead(ctx, started); err != nil {
			return nil, err
		}
	}
	// A split index changes this file too, and git replaces it whole.
	if now := stamp([]string{filepath.Join(r.gitDir, "index")}, started); now == "" || now != m.state.IndexStamp {
		if err := m.refreshListing(ctx); err != nil {
			return nil, err
		}
		m.state.IndexStamp = now
	}
	m.Tracked, m.Excludes, m.AnyCase = parseListing(m.listing), m.state.Excludes, m.state.AnyCase
	return m, nil
}

func (m *Mirror) path(name string) string { return filepath.Join(m.Dir, name) }

func (m *Mirror) load() bool {
	state, stateErr := os.ReadFile(m.path("state.json"))
	listing, _ := os.ReadFile(m.path("listing")) // an empty one is not stored
	m.listing = string(listing)
	return stateErr == nil && json.Unmarshal(state, &m.state) == nil && m.state.Version == mirrorVersion && m.state.ListingSize == len(listing)
}

// touch comes before any change, so that a mirror left half-made is made again.
func (m *Mirror) touch() error {
	m.dirty = true
	return os.RemoveAll(m.path("state.json"))
}

// stamp sums up the state of some files. It is empty if one of them changed so
// shortly before a moment that a further change might not show.
func stamp(files []string, moment time.Time) string {
	var states strings.Builder
	for _, file := range files {
		info, err := os.Stat(file)
		if err != nil {
			continue
		}
		tick := 25 * time.Millisecond
		if info.ModTime().Nanosecond() == 0 {
			tick = 2 * time.Second
		}
		if info.ModTime().After(moment.Add(-tick)) {
			return ""
		}
		fmt.Fprintln(&states, file, info.Size(), info.ModTime().UnixNano())
	}
	return digest(states.String())
}

func (m *Mirror) refreshListing(ctx context.Context) error {
	listing, err := m.source.listIndex(ctx)
	if err != nil {
		return err
	}
	if err := m.touch(); err != nil || listing == m.listing {
		return err
	}
	m.listing, m.state.ListingSize, m.state.objectsStale = listing, len(listing), true
	return writeFiles(m.Dir, map[string]string{"listing": listing})
}

// refreshHead writes all of the mirror but its objects, its branch's tip and its index.
func (m *Mirror) refreshHead(ctx context.Context, started time.Time) error {
	r := m.source
	config, err := r.readConfiguration(ctx)
	if err != nil {
		return err
	}
	branch, err := r.git().ask(ctx, "symbolic-ref", "--quiet", "HEAD")
	if err != nil {
		return err
	}
	head, err := r.git().ask(ctx, "rev-parse", "--quiet", "--verify", "HEAD^{commit}")
	if err != nil {
		return err
	}
	if err := m.touch(); err != nil {
		return err
	}
	m.state.ObjectFormat, m.state.objectsStale = config.objectFormat(), true
	if err := m.moveTo(ctx, head); err != nil {
		return err
	}
	refs, hasUpstream, err := m.listRefs(ctx, branch)
	if err != nil {
		return err
	}

	info := func(name string) ruleSource { return ruleSource{filepath.Join(r.common, "info", name), r.prefix} }
	excludes := func(settings []setting) []ruleSource {
		return append([]ruleSource{{r.rulesFile(settings, "core.excludesfile", "ignore"), r.prefix}, info("exclude")}, r.above(".gitignore")...)
	}
	outer := append([]ruleSource{{r.rulesFile(config.users, "core.attributesfile", "attributes"), r.prefix}}, r.above(".gitattributes")...)
	files := map[string]string{
		"HEAD":        "ref: " + branch + "\n",
		"config":      formatConfig(config.carried(branch, !r.IsPart(), hasUpstream)),
		"packed-refs": refs,
		// A file that the repository's configuration names could be any of the user's, so it stays out.
		"info/exclude":    joinRules(excludes(config.users)),
		"info/attributes": joinAttributes([]ruleSource{info("attributes")}),
		outerAttributes:   joinAttributes(outer),
	}
	if files[outerAttributes] != "" {
		files["config"] += formatConfig([]setting{{"core.attributesfile", ".git/" + outerAttributes}})
	}
	if branch == "" && m.state.Base != "" {
		files["HEAD"] = m.state.Base + "\n"
	} else if branch == "" {
		files["HEAD"] = "ref: refs/heads/main\n"
	}
	if !r.IsPart() {
		files["shallow"] = m.state.Shallow
	}
	m.state.Excludes = joinRules(excludes(config.settings))
	m.state.AnyCase = slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(valueOf(config.settings, "core.ignorecase")))
	m.state.Watched = slices.Concat(config.files, r.refFiles())
	for _, source := range slices.Concat(excludes(config.settings), outer, []ruleSource{info("attributes")}) {
		m.state.Watched = append(m.state.Watched, source.file)
	}
	m.state.Stamp = stamp(m.state.Watched, started)
	return writeFiles(m.path(".git"), files, "refs/heads", "refs/tags", "objects/pack")
}

// refFiles lists what changes whenever a ref does: git renames each new value into its directory.
func (r *Repository) refFiles() []string {
	files := []string{filepath.Join(r.top, ".git", "HEAD"), filepath.Join(r.gitDir, "HEAD"), filepath.Join(r.gitDir, "reftable")}
	if dotGit := filepath.Join(r.top, ".git"); dotGit != r.gitDir {
		files = append(files, dotGit)
	}
	for _, name := range []string{"packed-refs", "shallow", "reftable"} {
		files = append(files, filepath.Join(r.common, name))
	}
	_ = filepath.WalkDir(filepath.Join(r.common, "refs"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			files = append(files, path)
		}
		return nil // git reports what is wrong there
	})
	return files
}

// listRefs returns, as packed-refs holds them, the branch and the tags and remote branches in its history.
func (m *Mirror) listRefs(ctx context.Context, branch string) (text string, hasUpstream bool, err error) {
	m.state.Tags = nil
	if m.state.Base == "" {
		return "", false, nil
	}
	refs := map[string]string{}
	upstream := ""
	if !m.source.IsPart() {
		args := []string{"for-each-ref", "--format=%(objectname) %(objecttype) %(refname) %(upstream)", "--merged", m.state.Head, "refs/tags", "refs/remotes"}
		if branch != "" {
			args = append(args, branch)
		}
		output, err := m.source.git().run(ctx, args...)
		if err != nil {
			return "", false, err
		}
		for line := range strings.Lines(output) {
			fields := append(strings.Split(strings.TrimSuffix(line, "\n"), " "), "", "", "")
			refs[fields[2]] = fields[0]
			if fields[1] == "tag" {
				m.state.Tags = append(m.state.Tags, fields[0])
			} else if fields[2] == branch {
				upstream = fields[3]
			}
		}
	}
	if branch != "" {
		refs[branch] = m.state.Base
	}
	var packed []string
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		packed = append(packed, refs[name]+" "+name)
	}
	return lines(packed), refs[upstream] != "", nil
}

// Head returns the commit that the repository is at, or "" before the first.
func (m *Mirror) Head() string { return m.state.Head }

// Finish writes the index, in which the hidden paths do not count as deleted.
func (m *Mirror) Finish(hidden []string) error {
	if m.state.objectsStale || !slices.Equal(hidden, m.state.Hidden) {
		set := map[string]bool{}
		for _, path := range hidden {
			set[path] = true
		}
		m.state.Hidden = hidden
		if err := errors.Join(m.touch(), os.WriteFile(m.path(".git/index"), encodeIndex(m.Tracked, set, m.state.ObjectFormat), 0o644)); err != nil {
			return err
		}
	}
	if !m.dirty {
		return nil
	}
	state, err := json.Marshal(m.state)
	if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(m.path("scratch")), os.WriteFile(m.path("state.json"), state, 0o600))
}

func (m *Mirror) scratch() (git, error) {
	if m.work == nil {
		work, err := m.source.scratch(m.path("scratch"), m.state.ObjectFormat)
		if err != nil {
			return work, err
		}
		m.work = &work
	}
	return *m.work, nil
}
