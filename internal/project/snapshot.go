package project

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/internal/project/repository"
	"github.com/airlock-run/airlock/internal/tree"
)

// Snapshot is what a sandbox gets of a project. Until it is closed, no other is taken of that project.
type Snapshot struct {
	Manifest tree.Manifest
	Head     string         // the commit that the project is at, if any
	LeftOut  []tree.Skipped // what the user may expect inside and will not find
	Last     Uploaded       // what a server may already have

	selection *selection
	cache     *cache
	readers   map[string]*tree.Reader // by directory
}

// Snapshot lists the project. It reads only the files that changed since the last time, and writes nothing there.
func (p *Project) Snapshot(ctx context.Context) (_ *Snapshot, err error) {
	if err := p.checkNotHalfApplied(ctx); err != nil {
		return nil, err
	}
	cache, err := p.openCache(ctx)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{cache: cache, readers: map[string]*tree.Reader{}}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	var loading sync.WaitGroup
	loading.Go(func() { s.Last = cache.loadUpload() })
	s.selection, err = p.selectFiles(ctx, cache)
	loading.Wait()
	if err != nil {
		return nil, err
	}
	if err := s.scan(ctx); err != nil {
		return nil, err
	}
	for _, c := range s.selection.checkouts {
		if err := s.addGitDir(ctx, c); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Uploaded is a tree as a server received it.
type Uploaded struct {
	ID    string
	Files tree.Manifest
}

// Remember keeps the uploaded snapshot, for the next one to start from.
func (s *Snapshot) Remember(upload Uploaded) {
	if upload.ID != s.Last.ID || !slices.Equal(upload.Files, s.Last.Files) {
		s.cache.saveUpload(upload)
	}
}

func (p *Project) selectFiles(ctx context.Context, cache *cache) (*selection, error) {
	top := &checkout{}
	s := &selection{root: p.Dir, checkouts: []*checkout{top}, own: p.ownDirs(), read: map[string]bool{}}
	s.credentials.Add("", []byte(credentialFiles))
	repo := repository.Find(p.Dir)
	if repo == nil {
		return s, nil
	}
	if rules := repo.RulesAbove(ignoreFile); rules != "" {
		s.above = new(tree.Ignore)
		s.above.Add("", []byte(rules))
	}
	mirror, err := repo.OpenMirror(ctx, cache.mirrorDir(""))
	if err != nil {
		return nil, err
	}
	// Such as a directory in a home whose dotfiles are in git.
	if repo.IsPart() && len(mirror.Tracked) == 0 {
		return s, nil
	}
	s.tracked = make(map[string]tree.Kind, len(mirror.Tracked)*9/8)
	return s, s.addRepository(ctx, cache, top, mirror)
}

// addRepository adds what a repository tracks, and its submodules.
func (s *selection) addRepository(ctx context.Context, cache *cache, c *checkout, mirror *repository.Mirror) error {
	c.mirror = mirror
	c.ignore.Add("", []byte(c.fold(mirror.Excludes)))
	s.track(c)
	for i := range mirror.Tracked {
		t := &mirror.Tracked[i]
		if !t.IsSubmodule() || i > 0 && mirror.Tracked[i-1].Path == t.Path {
			continue
		}
		sub := &checkout{prefix: c.prefix + t.Path + "/"}
		dir := filepath.Join(s.root, sub.prefix)
		repo := repository.At(dir)
		if resolved, _ := resolve(dir); repo == nil || resolved != dir { // not checked out, or behind a link
			continue
		}
		subMirror, err := repo.OpenMirror(ctx, cache.mirrorDir(sub.prefix))
		if err != nil {
			return err
		}
		s.checkouts = append(s.checkouts, sub)
		if err := s.addRepository(ctx, cache, sub, subMirror); err != nil {
			return err
		}
	}
	return nil
}

// scan lists the working files while git packs whatever history is new.
func (s *Snapshot) scan(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		options := tree.ScanOptions{Earlier: s.Last.Files, Skip: s.selection.skip, IgnoreFiles: []string{ignoreFile}}
		s.Manifest, s.LeftOut, err = tree.Scan(ctx, s.selection.root, options)
		return err
	})
	group.Go(func() error {
		for _, c := range s.selection.checkouts {
			if c.mirror != nil {
				if err := c.mirror.Sync(ctx); err != nil {
					return err
				}
			}
		}
		return nil
	})
	err := group.Wait()
	s.LeftOut = append(s.LeftOut, s.selection.leftOut...)
	slices.SortFunc(s.LeftOut, func(a, b tree.Skipped) int { return tree.Compare(a.Path, b.Path) })
	return err
}

func (s *Snapshot) addGitDir(ctx context.Context, c *checkout) error {
	if c.mirror == nil {
		return nil
	}
	if err := c.mirror.Finish(s.hidden(c)); err != nil {
		return err
	}
	if c.prefix == "" {
		s.Head = c.mirror.Head()
	} else if s.Manifest.Find(strings.TrimSuffix(c.prefix, "/")) == nil {
		return nil // an ignore file names the submodule
	}
	gitDir := c.prefix + ".git"
	known := slices.Clone(s.Last.Files.Under(gitDir))
	for i := range known {
		known[i].Path = known[i].Path[len(gitDir)+1:]
	}
	entries, _, err := tree.Scan(ctx, filepath.Join(c.mirror.Dir, ".git"), tree.ScanOptions{Earlier: known})
	if err != nil {
		return err
	}
	for i := range entries {
		entries[i].Path, entries[i].Link = gitDir+"/"+entries[i].Path, ""
	}
	at, _ := s.Manifest.Index(gitDir)
	s.Manifest = slices.Insert(s.Manifest, at, append(tree.Manifest{{Path: gitDir, Kind: tree.Dir, Mode: 0o755}}, entries...)...)
	return nil
}

// hidden lists the tracked files that exist and were left out.
func (s *Snapshot) hidden(c *checkout) []string {
	var hidden []string
	next := 0 // git's order is nearly the manifest's
	for i := range c.mirror.Tracked {
		t := &c.mirror.Tracked[i]
		name := c.prefix + t.Path
		for next < len(s.Manifest) && s.Manifest[next].Kind == tree.Dir {
			next++
		}
		found := next < len(s.Manifest) && s.Manifest[next].Path == name
		if !found {
			next, found = s.Manifest.Index(name)
		}
		if found {
			next++
		} else if !t.IsSparse() && exists(filepath.Join(s.selection.root, name)) && !s.behindLink(name) {
			hidden = append(hidden, t.Path)
		}
	}
	return hidden
}

// behindLink reports whether a link has taken the place of a directory above name. For git the file is then gone.
func (s *Snapshot) behindLink(name string) bool {
	for dir, _ := tree.Split(name); dir != ""; dir, _ = tree.Split(dir) {
		if e := s.Manifest.Find(dir); e != nil {
			return e.Kind == tree.Symlink
		}
	}
	return false
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Open returns the content of one of the manifest's files. It is not safe for concurrent use.
func (s *Snapshot) Open(e tree.Entry) (io.ReadCloser, error) {
	root, name := s.selection.root, e.Path
	if c := s.selection.checkoutOf(name); strings.HasPrefix(name[len(c.prefix):], ".git/") {
		root, name = c.mirror.Dir, name[len(c.prefix):]
	}
	if s.readers[root] == nil {
		reader, err := tree.NewReader(root, false)
		if err != nil {
			return nil, err
		}
		s.readers[root] = reader
	}
	return s.readers[root].Open(name)
}

// Close lets the next snapshot be taken.
func (s *Snapshot) Close() error {
	var err error
	for _, reader := range s.readers {
		err = errors.Join(err, reader.Close())
	}
	return errors.Join(err, s.cache.lock.Close())
}
