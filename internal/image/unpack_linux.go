package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	entryCost      = 4 << 10 // what an inode, a name and a part-filled block take
)

// unpacker writes a layer below one directory. The kernel resolves each entry's
// parent as if that directory were the root, and the last name is never followed.
//
// Docker's own unpacker cannot mark opaque directories for a rootless mount, and
// copies any extended attribute, overlay's redirects included.
type unpacker struct {
	root    int
	ids     IDRange
	reserve func(bytes int64) error
	buffer  []byte

	// Entries come grouped by directory, so the latest parent stays open.
	parent      int
	parentPath  string
	parentMtime unix.Timespec
}

// unpack creates dir from a layer's tar stream. It calls reserve before it uses disk space.
func unpack(layer io.Reader, dir string, ids IDRange, reserve func(bytes int64) error) error {
	u := &unpacker{ids: ids, reserve: reserve, buffer: make([]byte, readBuffer), parent: -1}
	err := u.impliedDirectory(unix.AT_FDCWD, dir)
	if err == nil {
		u.root, err = unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return fault.New(fault.Internal, "create %s: %w", dir, err)
	}
	defer unix.Close(u.root)
	defer u.leave()

	archive := tar.NewReader(layer)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := u.add(header, archive); err != nil {
			return explainEntry(header.Name, err)
		}
	}
}

func explainEntry(name string, err error) error {
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENOSPC, unix.EDQUOT:
		return fault.New(fault.Exhausted, "unpack %.200q: %w", name, err).Fix("free some disk space, such as with 'airlock image rm'")
	case unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EEXIST, unix.EINVAL:
		return fault.New(fault.Invalid, "unpack %.200q: %w", name, err).Fix("build the image again")
	}
	return fmt.Errorf("unpack %.200q: %w", name, err)
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	name, err := confine(header.Name)
	if err != nil || name == "." {
		return err
	}
	// The sandbox gets a /dev of its own.
	if kind := header.Typeflag; kind == tar.TypeChar || kind == tar.TypeBlock || kind == tar.TypeXGlobalHeader {
		return nil
	}
	if err := errors.Join(u.reserve(entryCost), u.reserve(max(header.Size, 0))); err != nil {
		return err
	}
	if err := u.enter(path.Dir(name)); err != nil {
		return err
	}
	base := path.Base(name)
	if base == opaqueMarker {
		return markOpaque(u.parent, ".")
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		return u.whiteout(hidden)
	}

	err = u.create(base, header, content)
	if errors.Is(err, unix.EEXIST) {
		err = u.replace(base, header, content)
	}
	if err != nil || header.Typeflag == tar.TypeLink {
		return err
	}
	return u.setMetadata(base, header)
}

func confine(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(clean) || len(clean) >= unix.PathMax {
		return "", fault.New(fault.Invalid, "the path %.200q is too long, or leads out of the layer", name).Fix("do not use this image")
	}
	return clean, nil
}

func (u *unpacker) create(base string, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return unix.Mkdirat(u.parent, base, 0o700)
	case tar.TypeSymlink:
		return unix.Symlinkat(header.Linkname, u.parent, base)
	case tar.TypeFifo:
		return unix.Mknodat(u.parent, base, unix.S_IFIFO|0o600, 0)
	case tar.TypeLink:
		return u.link(header.Linkname, base)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		fd, err := unix.Openat(u.parent, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), base)
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer) // File.ReadFrom would allocate a buffer each time
		return errors.Join(err, file.Close())
	}
	return fault.New(fault.Unsupported, "its tar type %q is unknown", header.Typeflag)
}

func (u *unpacker) link(target, base string) error {
	target, err := confine(target)
	if err != nil {
		return err
	}
	dir, err := u.open(path.Dir(target))
	if err == nil {
		defer unix.Close(dir)
		err = unix.Linkat(dir, path.Base(target), u.parent, base, 0)
	}
	if err != nil {
		return fmt.Errorf("hard link to %.200q in the same layer: %w", target, err)
	}
	return nil
}

// replace lets a later entry win over an earlier one of the same name. Directories merge.
func (u *unpacker) replace(base string, header *tar.Header, content io.Reader) error {
	isDir, wasDir := header.Typeflag == tar.TypeDir, u.isDirectory(base)
	if isDir && wasDir {
		return nil
	}
	if err := os.RemoveAll(fmt.Sprintf("/proc/self/fd/%d/%s", u.parent, base)); err != nil {
		return err
	}
	if err := u.create(base, header, content); err != nil || !isDir {
		return err
	}
	return markOpaque(u.parent, base) // what it replaces hid the lower layers
}

// whiteout hides a name of the lower layers, but not one of this layer.
func (u *unpacker) whiteout(base string) error {
	if base == "" || base == "." || base == ".." {
		return unix.EINVAL
	}
	err := unix.Mknodat(u.parent, base, unix.S_IFCHR, 0)
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if u.isDirectory(base) {
		return markOpaque(u.parent, base)
	}
	return nil
}

func (u *unpacker) isDirectory(base string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(u.parent, base, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

func markOpaque(parent int, base string) error {
	dir, err := unix.Openat(parent, base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	// Only real root may set the trusted attribute, and only its mounts read it.
	if err := unix.Fsetxattr(dir, "trusted.overlay.opaque", []byte("y"), 0); err != nil && !errors.Is(err, unix.EPERM) {
		return err
	}
	return unix.Fsetxattr(dir, "user.overlay.opaque", []byte("y"), 0)
}

func (u *unpacker) setMetadata(base string, header *tar.Header) error {
	if err := u.chown(u.parent, base, header.Uid, header.Gid); err != nil {
		return err
	}
	mode := uint32(header.Mode & 0o777)
	if header.Typeflag == tar.TypeDir {
		mode = uint32(header.Mode & 0o3777)
		if u.ids.Count == 0 {
			mode |= 0o700 // or an ordinary user could neither fill nor delete it
		}
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Fchmodat(u.parent, base, mode, 0); err != nil {
			return err
		}
	}
	mtime := unix.NsecToTimespec(header.ModTime.UnixNano())
	return unix.UtimesNanoAt(u.parent, base, []unix.Timespec{mtime, mtime}, unix.AT_SYMLINK_NOFOLLOW)
}

func (u *unpacker) chown(parent int, base string, uid, gid int) error {
	if u.ids.Count == 0 {
		return nil
	}
	return unix.Fchownat(parent, base, u.ids.host(uid), u.ids.host(gid), unix.AT_SYMLINK_NOFOLLOW)
}

func (r IDRange) host(id int) int {
	if id < 0 || id >= r.Count {
		return r.Base
	}
	return r.Base + id
}

// enter makes dir the open parent.
func (u *unpacker) enter(dir string) (err error) {
	if dir == u.parentPath {
		return nil
	}
	u.leave()
	if u.parent, err = u.openOrCreate(dir); err != nil {
		return err
	}
	var stat unix.Stat_t
	err = unix.Fstat(u.parent, &stat)
	u.parentPath, u.parentMtime = dir, stat.Mtim
	return err
}

// leave closes the open parent, and gives it back the time that new entries changed.
func (u *unpacker) leave() {
	if u.parent >= 0 {
		_ = unix.UtimesNanoAt(u.parent, ".", []unix.Timespec{u.parentMtime, u.parentMtime}, 0)
		_ = unix.Close(u.parent)
	}
	u.parent, u.parentPath = -1, ""
}

func (u *unpacker) open(dir string) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	for {
		// A mount or a rename anywhere on the host makes the kernel ask for another try.
		fd, err := unix.Openat2(u.root, dir, how)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func (u *unpacker) openOrCreate(dir string) (int, error) {
	fd, err := u.open(dir)
	if !errors.Is(err, unix.ENOENT) || dir == "." {
		return fd, err
	}
	if err := u.reserve(entryCost); err != nil {
		return -1, err
	}
	above, err := u.openOrCreate(path.Dir(dir))
	if err != nil {
		return -1, err
	}
	defer unix.Close(above)
	if err := u.impliedDirectory(above, path.Base(dir)); err != nil {
		return -1, err
	}
	return u.open(dir)
}

func (u *unpacker) impliedDirectory(parent int, base string) error {
	if err := unix.Mkdirat(parent, base, 0o700); err != nil {
		return err
	}
	return errors.Join(u.chown(parent, base, 0, 0), unix.Fchmodat(parent, base, 0o755, 0))
}

func syncFilesystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}
