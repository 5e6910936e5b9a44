package files

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
)

const maxLinks = 40 // as the kernel allows

var (
	errProcfs = fault.New(fault.Denied, "it is on /proc").Fix("read /proc by running a command")
	errSysfs  = fault.New(fault.Denied, "it is on /sys").Fix("read /sys by running a command")
)

// place is a name in an open directory. The name may not exist.
type place struct {
	dir  int
	name string
}

type resolveFlags int

const (
	followLast resolveFlags = 1 << iota
	makeParents
)

// resolve walks an absolute path one name at a time, reading links itself.
// Left to the kernel, /proc/self would be the guest, and its magic links would
// lead to the guest's memory and descriptors. The caller closes the place's directory.
func resolve(path string, flags resolveFlags) (_ place, err error) {
	dir := unix.AT_FDCWD
	defer func() {
		if err != nil {
			_ = unix.Close(dir)
		}
	}()
	names := split(path)
	for links := 0; ; {
		name, last := names[0], len(names) == 1
		if names = names[1:]; last && flags&followLast == 0 {
			return place{dir, name}, nil
		}
		if target, err := readLink(place{dir, name}); err == nil {
			if links++; links > maxLinks {
				return place{}, unix.ELOOP
			}
			names = append(split(target), names...)
			continue
		}
		if last {
			return place{dir, name}, nil
		}
		next, err := place{dir, name}.open(unix.O_PATH | unix.O_DIRECTORY)
		if errors.Is(err, unix.ENOENT) && flags&makeParents != 0 {
			if err = unix.Mkdirat(dir, name, 0o755); err == nil || errors.Is(err, unix.EEXIST) {
				next, err = place{dir, name}.open(unix.O_PATH | unix.O_DIRECTORY)
			}
		}
		if err != nil {
			return place{}, err
		}
		_ = unix.Close(dir)
		dir = next
	}
}

// split returns at least one name. The first of an absolute path is "/".
func split(path string) []string {
	names := strings.Split(path, "/")
	if names[0] == "" {
		names[0] = "/"
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// open follows no link, waits for no FIFO and refuses procfs, and the files of sysfs, whose sizes are untrue.
func (p place) open(flags int) (int, error) {
	fd, err := unix.Openat(p.dir, p.name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return -1, err
	}
	var filesystem unix.Statfs_t
	if err = unix.Fstatfs(fd, &filesystem); err == nil && filesystem.Type == unix.PROC_SUPER_MAGIC {
		err = errProcfs
	} else if filesystem.Type == unix.SYSFS_MAGIC && flags&(unix.O_PATH|unix.O_DIRECTORY) == 0 {
		err = errSysfs
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (p place) stat() (stat unix.Stat_t, err error) {
	err = unix.Fstatat(p.dir, p.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

func readLink(p place) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(p.dir, p.name, target[:])
	return string(target[:max(n, 0)]), err
}
