package tree

import (
	"cmp"
	"unicode/utf8"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

var fileTypes = map[Kind]api.FileType{File: api.FileRegular, Dir: api.FileDir, Symlink: api.FileSymlink, FIFO: api.FileOther}

// API returns the change as the HTTP API gives it.
func (c Change) API() api.Change {
	return api.Change{Path: c.Path, RawPath: raw(c.Path), Old: c.Old.api(), New: c.New.api()}
}

func (e *Entry) api() *api.Entry {
	if e == nil {
		return nil
	}
	entry := &api.Entry{Type: fileTypes[e.Kind], Mode: e.Mode, Size: e.Size, Target: e.Target, RawTarget: raw(e.Target)}
	if e.Kind == File {
		entry.Hash = e.Hash.String()
	}
	return entry
}

func raw(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}

// ChangeOf is the reverse of Change.API. It refuses a path that leaves the tree.
func ChangeOf(from api.Change) (c Change, err error) {
	c.Path = cmp.Or(string(from.RawPath), from.Path)
	if err = CheckPath(c.Path); err == nil {
		c.Old, err = entryOf(c.Path, from.Old)
	}
	if err == nil {
		c.New, err = entryOf(c.Path, from.New)
	}
	return c, err
}

func entryOf(path string, from *api.Entry) (e *Entry, err error) {
	if from == nil {
		return nil, nil
	}
	for kind, fileType := range fileTypes {
		if fileType == from.Type {
			e = &Entry{Path: path, Kind: kind, Mode: from.Mode & 0o777}
		}
	}
	switch {
	case e == nil:
		return nil, fault.New(fault.Invalid, "%q has the unknown type %.40q", path, from.Type)
	case e.Kind == Symlink:
		*e = NewSymlink(path, cmp.Or(string(from.RawTarget), from.Target))
	case e.Kind == File:
		e.Size = from.Size
		e.Hash, err = ParseHash(from.Hash)
	}
	return e, err
}

// Within returns a test of whether a path is one of paths or lies below one. With none, all paths pass.
func Within(paths []string) func(path string) bool {
	set := make(map[string]bool, len(paths))
	for _, path := range paths {
		set[path] = true
	}
	return func(path string) bool {
		for path != "" && !set[path] {
			path, _ = Split(path)
		}
		return path != "" || len(set) == 0 || set["."]
	}
}
