package workspace

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/tree"
)

// ManagedFile is a file that Airlock keeps in a session's home directory.
type ManagedFile struct {
	Path       string // clean, and relative to the home
	Content    []byte
	Executable bool
}

// Refresh brings a home from an inventory to a manifest. It follows no link: one that stands
// where the inventory has a file or a directory is removed, and any other in the way is an error.
type Refresh struct {
	// During covers all that may be there while the refresh runs, and must be stored before it does.
	During api.Inventory

	guest    *link.Guest
	files    []ManagedFile
	keep     set
	ours     struct{ files, dirs set }
	listings map[string]map[string]api.FileType
	remove   []string
}

type set map[string]bool

func setOf(paths []string) set {
	s := set{}
	for _, p := range paths {
		s[p] = true
	}
	return s
}

func (s set) sorted() []string { return slices.Sorted(maps.Keys(s)) }

// PlanRefresh looks at the home and changes nothing. Afterwards it is to hold files, and
// whatever it has of the paths in keep.
func PlanRefresh(ctx context.Context, guest *link.Guest, inventory api.Inventory, files []ManagedFile, keep []string) (*Refresh, error) {
	r := &Refresh{guest: guest, files: files, keep: setOf(keep), listings: map[string]map[string]api.FileType{}}
	r.ours.files, r.ours.dirs = setOf(inventory.Files), setOf(inventory.Dirs)
	for _, file := range files {
		r.keep[file.Path] = true
	}
	for _, name := range inventory.Files {
		if r.keep[name] {
			continue
		}
		switch kind, err := r.look(ctx, name); {
		case err != nil:
			return nil, err
		case kind != "" && kind != api.FileDir: // what a directory in its place holds is not ours
			r.discard(name)
		}
	}
	for _, file := range files {
		if err := r.makeWay(ctx, file.Path); err != nil {
			return nil, err
		}
	}
	r.During = api.Inventory{Files: r.ours.files.sorted(), Dirs: r.ours.dirs.sorted()}
	return r, nil
}

// look returns what will be at a path once the removals so far are done, or "" for nothing.
func (r *Refresh) look(ctx context.Context, name string) (api.FileType, error) {
	dir, base := tree.Split(name)
	if dir != "" {
		switch kind, err := r.look(ctx, dir); {
		case err != nil:
			return "", err
		case kind == api.FileSymlink && !r.ours.dirs[dir]:
			return "", inTheWay(dir, kind)
		case kind == api.FileSymlink:
			r.discard(dir)
			return "", nil
		case kind != api.FileDir:
			return "", nil
		}
	}
	if r.listings[dir] == nil {
		entries, err := r.guest.List(ctx, inHome(dir))
		if err != nil {
			return "", err
		}
		r.listings[dir] = map[string]api.FileType{}
		for _, entry := range entries {
			r.listings[dir][path.Base(entry.Path)] = entry.Type
		}
	}
	return r.listings[dir][base], nil
}

func (r *Refresh) discard(name string) {
	dir, base := tree.Split(name)
	delete(r.listings[dir], base)
	r.remove = append(r.remove, name)
}

// makeWay claims a file's path, and the directories that must be made for it.
func (r *Refresh) makeWay(ctx context.Context, name string) error {
	kind, err := r.look(ctx, name)
	if err != nil {
		return err
	}
	if kind == api.FileDir || kind != "" && !r.ours.files[name] {
		return inTheWay(name, kind)
	}
	r.ours.files[name] = true
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		switch kind, err := r.look(ctx, dir); {
		case err != nil || kind == api.FileDir:
			return err
		case kind != "":
			return inTheWay(dir, kind)
		}
		r.ours.dirs[dir] = true
	}
	return nil
}

func inTheWay(name string, kind api.FileType) error {
	what := map[api.FileType]string{api.FileDir: "directory", api.FileSymlink: "link"}[kind]
	if what == "" {
		what = "file"
	}
	return fault.New(fault.Conflict, "~/%s is a %s that Airlock did not make, where a managed file goes", name, what).
		Fix("move it away with `airlock exec`, or keep setup from making it")
}

func inHome(name string) string { return path.Join(api.HomeDir, name) }

// Apply deletes first, so that nothing which was withdrawn outlasts a write that fails. It returns the new inventory.
func (r *Refresh) Apply(ctx context.Context) (api.Inventory, error) {
	for _, name := range r.remove {
		if err := r.guest.Remove(ctx, inHome(name), false); err != nil && !fault.Is(err, fault.NotFound) {
			return api.Inventory{}, err
		}
	}
	maps.DeleteFunc(r.ours.files, func(name string, _ bool) bool { return !r.keep[name] })
	if err := r.removeEmptyDirs(ctx); err != nil {
		return api.Inventory{}, err
	}
	return api.Inventory{Files: r.ours.files.sorted(), Dirs: r.ours.dirs.sorted()}, r.write(ctx)
}

func (r *Refresh) removeEmptyDirs(ctx context.Context) error {
	needed := set{}
	for name := range r.ours.files {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			needed[dir] = true
		}
	}
	for _, dir := range slices.Backward(r.ours.dirs.sorted()) {
		if needed[dir] {
			continue
		}
		// One that cannot be reached, or that holds others' files, is theirs from here on.
		if kind, err := r.look(ctx, dir); err == nil && kind == api.FileDir {
			if err := r.guest.Remove(ctx, inHome(dir), false); err != nil && !fault.Is(err, fault.Conflict) && !fault.Is(err, fault.NotFound) {
				return err
			}
		}
		delete(r.ours.dirs, dir)
	}
	return nil
}

// write uses an archive, which the guest unpacks by renaming and through no link.
func (r *Refresh) write(ctx context.Context) error {
	if len(r.files) == 0 {
		return nil
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, file := range r.files {
		header := &tar.Header{Name: file.Path, Size: int64(len(file.Content)), Mode: 0o644, ModTime: time.Now()}
		if file.Executable {
			header.Mode = 0o755
		}
		err := w.WriteHeader(header)
		if _, writeErr := w.Write(file.Content); err != nil || writeErr != nil {
			return errors.Join(err, writeErr)
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	return r.guest.PutArchive(ctx, api.HomeDir, &archive)
}
