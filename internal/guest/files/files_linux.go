// Package files serves the guest's operations on single files, with the user's own access unless the server asks for root's.
package files

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/disk"
	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/walk"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// Service is the guest's side of the methods for files.
type Service struct {
	Workdir func() string
	Disk    *disk.Gauge

	as      func(work func() error) error // gives work the method's access
	watches *watches
}

// Register adds the methods.
func (s Service) Register(routes wire.Routes) {
	s.watches = &watches{byID: map[string]*watch{}}
	for access, as := range map[wire.Access]func(func() error) error{wire.AsUser: self.AsUser, wire.AsRoot: self.AsRoot, wire.RootForUser: self.ForUser} {
		s.as = as
		wire.Stat.As(access).Handle(routes, s.stat)
		wire.ListDir.As(access).Handle(routes, s.list)
		wire.Describe.As(access).Handle(routes, s.describe)
		wire.ReadFile.As(access).HandleStream(routes, s.read)
		wire.WriteFile.As(access).HandleStream(routes, s.write)
		wire.Mkdir.As(access).Handle(routes, s.mkdir)
		wire.Remove.As(access).Handle(routes, s.remove)
		wire.Rename.As(access).Handle(routes, s.rename)
		wire.Symlink.As(access).Handle(routes, s.symlink)
		wire.Watch.As(access).HandleStream(routes, s.watch)
	}
	s.as = self.AsUser
	wire.GetArchive.HandleStream(routes, s.getArchive)
	wire.PutArchive.HandleStream(routes, s.putArchive)
	wire.GetSurroundings.HandleStream(routes, getSurroundings)
	wire.PutSurroundings.HandleStream(routes, putSurroundings)
	wire.ReadWatch.Handle(routes, s.watches.read)
	wire.CloseWatch.Handle(routes, s.watches.close)
	wire.FindFiles.Handle(routes, s.find)
	wire.DiskUsed.Handle(routes, func(context.Context, wire.None) (int64, error) { return s.Disk.Refresh().Used, nil })
}

// absolute does not clean the path: after a link, ".." is not the way back.
func (s Service) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return s.Workdir() + "/" + path
}

// at runs action on the place that path names.
func (s Service) at(verb, path string, flags resolveFlags, action func(place) error) error {
	if path == "" {
		return fault.New(fault.Invalid, "the path to %s is empty", verb).Fix("write . for the workspace")
	}
	return explain(verb, path, s.as(func() error { return within(s.absolute(path), flags, action) }))
}

func within(path string, flags resolveFlags, action func(place) error) error {
	if len(path) >= unix.PathMax {
		return unix.ENAMETOOLONG
	}
	p, err := resolve(path, flags)
	if err != nil {
		return err
	}
	defer unix.Close(p.dir)
	return action(p)
}

var kinds = map[unix.Errno]fault.Kind{
	unix.ENOENT: fault.NotFound, unix.EEXIST: fault.Exists,
	unix.EACCES: fault.Denied, unix.EPERM: fault.Denied, unix.EROFS: fault.Denied,
	unix.ENOTDIR: fault.Invalid, unix.EISDIR: fault.Invalid, unix.ELOOP: fault.Invalid,
	unix.ENAMETOOLONG: fault.Invalid, unix.EINVAL: fault.Invalid, unix.EXDEV: fault.Invalid,
	unix.ENOTEMPTY: fault.Conflict, unix.EBUSY: fault.Conflict, unix.ETXTBSY: fault.Conflict,
	unix.ENOSPC: fault.Exhausted, unix.EDQUOT: fault.Exhausted, unix.EMFILE: fault.Exhausted,
	unix.ENFILE: fault.Exhausted, unix.ENOMEM: fault.Exhausted, unix.EFBIG: fault.TooLarge,
}

func explain(verb, path string, err error) error {
	if err == nil {
		return nil
	}
	kind := fault.KindOf(err)
	if errno, ok := errors.AsType[unix.Errno](err); ok && kinds[errno] != "" {
		kind, err = kinds[errno], errno
	}
	return fault.New(kind, "%s %.1024s: %w", verb, path, err)
}

func describe(path string, p place, stat *unix.Stat_t) api.FileInfo {
	info := api.FileInfo{
		Path: path, Type: api.FileOther, Size: stat.Size, Mode: stat.Mode &^ unix.S_IFMT, UID: stat.Uid, GID: stat.Gid,
	}
	const lastJSONYear = 9999
	if modified := time.Unix(stat.Mtim.Unix()).UTC(); modified.Year() >= 0 && modified.Year() <= lastJSONYear {
		info.Modified = modified
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Type = api.FileRegular
	case unix.S_IFDIR:
		info.Type = api.FileDir
	case unix.S_IFLNK:
		info.Type = api.FileSymlink
		info.Target, _ = readLink(p) // it may be gone already
	}
	return info
}

func (s Service) stat(_ context.Context, lookup wire.Lookup) (info api.FileInfo, err error) {
	var flags resolveFlags
	if lookup.Follow {
		flags = followLast
	}
	err = s.at("stat", lookup.Path, flags, func(p place) error {
		stat, err := p.stat()
		info = describe(filepath.Clean(s.absolute(lookup.Path)), p, &stat)
		return err
	})
	return info, err
}

func (s Service) list(_ context.Context, path string) (list wire.List[api.FileInfo], err error) {
	err = s.at("list", path, followLast, func(p place) error {
		return descend(s.absolute(path), p, 1, func(path string, entry place) error {
			stat, err := entry.stat()
			if err == nil {
				list = append(list, describe(filepath.Clean(path), entry, &stat))
			} else if !errors.Is(err, unix.ENOENT) {
				return err
			}
			return nil
		})
	})
	return list, err
}

var errTooMany = fault.New(fault.TooLarge, "it has more than %d entries", wire.MaxList).Fix("list it by running a command")

// descend visits depth levels of a directory, depth first and in order of name.
func descend(path string, p place, depth int, visit func(path string, entry place) error) error {
	fd, err := p.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, err := dir.Readdirnames(wire.MaxList + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if len(names) > wire.MaxList {
		return errTooMany
	}
	slices.Sort(names)
	for _, name := range names {
		entry := place{fd, name}
		if path != "" {
			name = path + "/" + name
		}
		if err = visit(name, entry); err == nil && depth > 1 {
			err = unlessGone(descend(name, entry, depth-1, visit))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// unlessGone drops the errors which only say that there is no directory to enter.
func unlessGone(err error) error {
	if errno, _ := errors.AsType[unix.Errno](err); errors.Is(err, errProcfs) || slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EACCES}, errno) {
		return nil
	}
	return err
}

func (s Service) mkdir(_ context.Context, path string) (wire.None, error) {
	return wire.None{}, s.at("make the directory", path, followLast|makeParents, func(p place) error {
		if stat, err := p.stat(); err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil
		}
		return unix.Mkdirat(p.dir, p.name, 0o755)
	})
}

func (s Service) remove(ctx context.Context, removal wire.Removal) (wire.None, error) {
	return wire.None{}, s.at("remove", removal.Path, 0, func(p place) error {
		if strings.Trim(p.name, "/") == "" || p.name == "." || p.name == ".." {
			return fault.New(fault.Invalid, "it has no name of its own").Fix("name the directory itself, or its entries")
		}
		fd, err := p.open(unix.O_PATH)
		if err != nil {
			return err
		}
		_ = unix.Close(fd)
		if !removal.Recursive {
			return unlink(p)
		}
		return removeAll(ctx, p)
	})
}

func removeAll(ctx context.Context, p place) error {
	return walk.Visitor{
		Before: func(*walk.Entry) error { return ctx.Err() },
		After:  func(e *walk.Entry) error { return unlink(place{e.Dir, e.Name}) },
	}.Walk(p.dir, p.name)
}

func unlink(p place) error {
	err := unix.Unlinkat(p.dir, p.name, 0)
	if errors.Is(err, unix.EISDIR) {
		return unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR)
	}
	return err
}

func (s Service) rename(_ context.Context, renaming wire.Renaming) (wire.None, error) {
	return wire.None{}, s.at("rename", renaming.From, 0, func(from place) error {
		if _, err := from.stat(); err != nil {
			return err
		}
		return within(s.absolute(renaming.To), makeParents, func(to place) error {
			return unix.Renameat(from.dir, from.name, to.dir, to.name)
		})
	})
}

func (s Service) symlink(_ context.Context, link wire.NewLink) (wire.None, error) {
	return wire.None{}, s.at("make the link", link.Path, makeParents, func(p place) error {
		return unix.Symlinkat(link.Target, p.dir, p.name)
	})
}
