package files

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/walk"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// The archive is a tar with absolute names and two more types of entry. A directory
// is in it only if it has changed, and then so is each of its names: any other was removed.
const (
	typeUnchanged = 'U'
	typeOwnership = 'O' // of a file in the volume

	attrRecord = "AIRLOCK.attr." // then the name, in hexadecimal
	// foreignID is how the owners of the host's files in /usr appear. Not even root can change those.
	foreignID = 65534
)

// ephemeral directories belong to one run of a sandbox.
var ephemeral = []string{"/proc", "/sys", "/dev", "/run"}

func isWithin(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") })
}

type surroundings struct {
	wire.Surroundings
	mounts []string // sorted
}

func withSurroundings(request wire.Surroundings, work func(surroundings) error) error {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	all := surroundings{request, []string{"/"}}
	for _, mount := range mounts {
		all.mounts = append(all.mounts, mount.Mountpoint)
	}
	slices.Sort(all.mounts)
	all.mounts = slices.Compact(all.mounts)
	as := self.AsUser
	if request.Root {
		as = self.Blocking
	}
	return as(func() error { return work(all) })
}

// isFixed is true of what each sandbox has of its own, and of the way there.
func (s surroundings) isFixed(name string) bool {
	leadsTo := func(fixed string) bool { return isWithin(fixed, []string{name}) }
	return strings.HasPrefix(path.Base(name), draftPrefix) || name == wire.SudoPath ||
		slices.ContainsFunc(slices.Concat(s.mounts, s.Volume, ephemeral), leadsTo)
}

func getSurroundings(ctx context.Context, request wire.Surroundings, accept func(wire.None) *wire.Stream) error {
	out := bufio.NewWriterSize(accept(wire.None{}), copyBuffer)
	return withSurroundings(request, func(all surroundings) error {
		p := packer{surroundings: all, archive: tar.NewWriter(out), listed: map[string]bool{}}
		for _, mount := range all.mounts {
			var filesystem unix.Statfs_t
			if isWithin(mount, ephemeral) || unix.Statfs(mount, &filesystem) != nil || filesystem.Flags&unix.ST_RDONLY != 0 {
				continue
			}
			visitor := walk.Visitor{Before: func(e *walk.Entry) error { return cmp.Or(ctx.Err(), p.visit(mount, e)) }}
			if err := visitor.Walk(unix.AT_FDCWD, mount); err != nil {
				return explain("copy", mount, err)
			}
		}
		return cmp.Or(p.archive.Close(), out.Flush())
	})
}

type packer struct {
	surroundings
	archive *tar.Writer
	listed  map[string]bool // the directories that are in the archive
}

func (p *packer) visit(mount string, e *walk.Entry) error {
	name, at := e.Path(), place{e.Dir, e.Name}
	_, isMount := slices.BinarySearch(p.mounts, name)
	if isMount && (name != mount || !e.Is(unix.S_IFDIR)) || isWithin(name, ephemeral) || name == wire.SudoPath || strings.HasPrefix(e.Name, draftPrefix) {
		return fs.SkipDir
	}
	header := &tar.Header{
		Typeflag: typeUnchanged, Name: name, Format: tar.FormatPAX, PAXRecords: map[string]string{},
		Mode: int64(e.Stat.Mode &^ unix.S_IFMT), Uid: int(e.Stat.Uid), Gid: int(e.Stat.Gid), ModTime: time.Unix(e.Stat.Mtim.Unix()),
	}
	inVolume := isWithin(name, p.Volume)
	isUsers := e.Stat.Uid == self.UserID || !self.SeparateUser() && int(e.Stat.Uid) == os.Getuid()
	isNew := !time.Unix(e.Stat.Ctim.Unix()).Before(p.Since) && (isUsers || p.Root)
	if (inVolume || isNew) && !isMount {
		for attr, value := range readAttrs(at) {
			header.PAXRecords[attrRecord+hex.EncodeToString([]byte(attr))] = "=" + value // an empty record means none
		}
	}
	switch {
	case !inVolume && e.Stat.Uid == foreignID && strings.HasPrefix(name, "/usr/"):
		return cmp.Or(p.archive.WriteHeader(header), fs.SkipDir)
	case inVolume && (isUsers && len(header.PAXRecords) == 0 || !isUsers && !p.Root):
		return nil
	case inVolume:
		header.Typeflag = typeOwnership
	case isNew && e.Is(unix.S_IFDIR):
		header.Typeflag, p.listed[name] = tar.TypeDir, true
	case isNew && e.Is(unix.S_IFLNK):
		if target, err := readLink(at); err == nil {
			header.Typeflag, header.Linkname = tar.TypeSymlink, target
		}
	case isNew && e.Is(unix.S_IFREG):
		return e.Unlocked(unix.S_IRUSR, func() error { return p.addFile(header, at) })
	case !p.listed[path.Dir(name)]:
		return nil
	}
	return p.archive.WriteHeader(header)
}

func (p *packer) addFile(header *tar.Header, at place) error {
	file, stat, err := openRegular(at)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag, header.Size = tar.TypeReg, stat.Size
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(p.archive, io.MultiReader(file, zeros{}), stat.Size) // it may be shrinking
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// putSurroundings is for a sandbox in which nothing has run yet.
func putSurroundings(ctx context.Context, request wire.Surroundings, accept func(wire.None) *wire.Stream) error {
	stream := accept(wire.None{})
	err := withSurroundings(request, func(all surroundings) error {
		var dirs []*tar.Header
		named := map[string]bool{}
		for archive := tar.NewReader(bufio.NewReaderSize(stream, copyBuffer)); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			if named[header.Name] = true; header.Typeflag == tar.TypeDir {
				dirs = append(dirs, header)
			}
			if header.Typeflag == typeUnchanged {
				continue
			}
			err = within(header.Name, 0, func(p place) error { return unpackEntry(ctx, p, header, archive) })
			if err != nil && (header.Typeflag != typeOwnership || !errors.Is(err, unix.ENOENT)) {
				return explain("copy", header.Name, err)
			}
		}
		for _, dir := range slices.Backward(dirs) {
			wanted := func(name string) bool { return named[name] || all.isFixed(name) }
			if err := within(dir.Name, 0, func(p place) error { return finishDir(ctx, p, dir, wanted) }); err != nil {
				return explain("copy", dir.Name, err)
			}
		}
		return nil
	})
	if err == nil {
		_, _ = io.Copy(io.Discard, stream)
	}
	stream.Conclude(err)
	return nil
}

func unpackEntry(ctx context.Context, p place, header *tar.Header, content io.Reader) error {
	old, err := p.stat()
	switch {
	case header.Typeflag == typeOwnership:
		return cmp.Or(err, setOwnership(p, header))
	case err != nil:
	case header.Typeflag == tar.TypeDir && old.Mode&unix.S_IFMT == unix.S_IFDIR:
		return nil
	default:
		if err := removeAll(ctx, p); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return unix.Mkdirat(p.dir, p.name, 0o700)
	case tar.TypeSymlink:
		return cmp.Or(unix.Symlinkat(header.Linkname, p.dir, p.name), setOwnership(p, header))
	}
	fd, err := p.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), p.name)
	_, err = io.Copy(file, content)
	return cmp.Or(err, setMetadata(p, fd, header), file.Close())
}

// finishDir removes what the directory should not have, and gives it its mode last.
func finishDir(ctx context.Context, p place, header *tar.Header, wanted func(name string) bool) error {
	fd, err := p.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), header.Name)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if err == nil && !wanted(path.Join(header.Name, name)) {
			err = removeAll(ctx, place{fd, name})
		}
	}
	return cmp.Or(err, setMetadata(place{fd, "."}, fd, header))
}

func setMetadata(p place, fd int, header *tar.Header) error {
	modified := unix.NsecToTimespec(header.ModTime.UnixNano())
	return cmp.Or(setOwnership(p, header), unix.Fchmod(fd, uint32(header.Mode)),
		unix.UtimesNanoAt(p.dir, p.name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}

func setOwnership(p place, header *tar.Header) error {
	for record, value := range header.PAXRecords {
		if encoded, ok := strings.CutPrefix(record, attrRecord); ok {
			name, _ := hex.DecodeString(encoded)
			err := unix.Lsetxattr(descriptorPath(p.dir)+"/"+p.name, attrPrefix+string(name), []byte(strings.TrimPrefix(value, "=")), 0)
			if err != nil && !errors.Is(err, unix.EACCES) { // the user cannot mark a read-only file
				return err
			}
		}
	}
	stat, err := p.stat()
	if err != nil || int(stat.Uid) == header.Uid && int(stat.Gid) == header.Gid {
		return err
	}
	return unix.Fchownat(p.dir, p.name, header.Uid, header.Gid, unix.AT_SYMLINK_NOFOLLOW)
}
