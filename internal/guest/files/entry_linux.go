package files

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const (
	attrPrefix     = "user."
	maxAttrBytes   = 8 << 10 // of names, and of one value
	maxAccountFile = 1 << 20
	maxDepth       = 256 // each level holds a descriptor
)

// descriptorPath names an open file, for the calls that take no descriptor.
func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// describer makes entries. It reads the names of users and groups once.
type describer struct{ users, groups map[uint32]string }

func newDescriber() describer {
	return describer{readAccounts("/etc/passwd"), readAccounts("/etc/group")}
}

func readAccounts(path string) map[uint32]string {
	names := map[uint32]string{}
	_ = within(path, followLast, func(p place) error { // without the file there are only numbers
		file, _, err := openRegular(p)
		if err != nil {
			return err
		}
		defer file.Close()
		text, err := io.ReadAll(io.LimitReader(file, maxAccountFile))
		for line := range strings.Lines(string(text)) {
			if fields := strings.Split(line, ":"); len(fields) > 3 {
				if id, err := strconv.ParseUint(fields[2], 10, 32); err == nil {
					names[uint32(id)] = cmp.Or(names[uint32(id)], fields[0])
				}
			}
		}
		return err
	})
	return names
}

func (d describer) entry(path string, p place) (wire.Entry, error) {
	stat, err := p.stat()
	if err != nil {
		return wire.Entry{}, err
	}
	entry := wire.Entry{
		FileInfo: describe(filepath.Clean(path), p, &stat), Attrs: readAttrs(p),
		Owner: cmp.Or(d.users[stat.Uid], strconv.Itoa(int(stat.Uid))), Group: cmp.Or(d.groups[stat.Gid], strconv.Itoa(int(stat.Gid))),
	}
	if entry.Type == api.FileSymlink {
		_ = within(path, followLast, func(end place) error { // it may dangle
			stat, err := end.stat()
			if dir, _ := os.Readlink(descriptorPath(end.dir)); err == nil {
				entry.Linked = new(describe(filepath.Join(dir, end.name), end, &stat))
			}
			return err
		})
	}
	return entry, nil
}

func readAttrs(p place) map[string]string {
	var buf [maxAttrBytes]byte
	path := descriptorPath(p.dir) + "/" + p.name
	n, err := unix.Llistxattr(path, buf[:])
	if err != nil || n == 0 {
		return nil
	}
	attrs := map[string]string{}
	for name := range strings.SplitSeq(string(buf[:n]), "\x00") {
		if short, ok := strings.CutPrefix(name, attrPrefix); ok {
			if n, err := unix.Lgetxattr(path, name, buf[:]); err == nil {
				attrs[short] = string(buf[:n])
			}
		}
	}
	return attrs
}

func writeAttrs(fd int, attrs map[string]string) error {
	for name, value := range attrs {
		if err := unix.Fsetxattr(fd, attrPrefix+name, []byte(value), 0); err != nil {
			return fault.New(fault.Invalid, "set the attribute %.80q: %s", name, err.Error()).Fix("use fewer and shorter ones, on a filesystem that has extended attributes")
		}
	}
	return nil
}

func (s Service) describe(ctx context.Context, survey wire.Survey) (list wire.List[wire.Entry], err error) {
	if survey.Depth <= 0 {
		err = s.at("stat", survey.Path, 0, func(p place) error {
			entry, err := newDescriber().entry(s.absolute(survey.Path), p)
			list = append(list, entry)
			return err
		})
		return list, err
	}
	err = s.at("list", survey.Path, followLast, func(p place) error {
		d := newDescriber()
		return descend(s.absolute(survey.Path), p, min(survey.Depth, maxDepth), func(path string, p place) error {
			if len(list) == wire.MaxList {
				return errTooMany
			}
			if entry, err := d.entry(path, p); err == nil { // or it has gone meanwhile
				list = append(list, entry)
			}
			return ctx.Err()
		})
	})
	return list, err
}
