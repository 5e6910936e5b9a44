//go:build unix

package tree

import (
	"errors"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"
)

// dir is an open directory. Its methods take a name in it and follow no link.
type dir int

const readFlags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY

// retry repeats a call that a signal interrupted, as happens on FUSE and NFS.
func retry[T any](call func() (T, error)) (T, error) {
	for {
		if value, err := call(); !errors.Is(err, unix.EINTR) {
			return value, err
		}
	}
}

func openRoot(path string) (dir, error) {
	fd, err := retry(func() (int, error) { return unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_DIRECTORY, 0) })
	return dir(fd), err
}

func (d dir) close() { _ = unix.Close(int(d)) }

func (d dir) openDir(name string) (dir, error) {
	fd, err := retry(func() (int, error) { return unix.Openat(int(d), name, readFlags|unix.O_DIRECTORY, 0) })
	return dir(fd), err
}

func (d dir) names() ([]string, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	var names []string
	for {
		n, err := retry(func() (int, error) { return unix.ReadDirent(int(d), buf[:]) })
		if n <= 0 || err != nil {
			return names, err
		}
		if _, _, names = unix.ParseDirent(buf[:n], -1, names); len(names) > MaxEntries {
			return nil, errTooManyEntries()
		}
	}
}

func (d dir) stat(name string) (status, error) {
	var st unix.Stat_t
	_, err := retry(func() (int, error) { return 0, unix.Fstatat(int(d), name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return statusOf(&st), err
}

func statusOf(st *unix.Stat_t) status {
	//nolint:unconvert // the fields' types differ between systems
	s := status{mode: uint32(st.Mode) & 0o7777, device: uint64(st.Dev), links: uint64(st.Nlink), uid: st.Uid, gid: st.Gid}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		s.kind, s.size, s.modTime = File, st.Size, st.Mtim.Nano()
		s.stamp = Stamp{Inode: st.Ino, ChangeTime: st.Ctim.Nano()}
	case unix.S_IFDIR:
		s.kind, s.modTime = Dir, st.Mtim.Nano()
		s.stamp = Stamp{Inode: st.Ino, ChangeTime: st.Ctim.Nano()}
	case unix.S_IFLNK:
		s.kind = Symlink
	case unix.S_IFIFO:
		s.kind = FIFO
	}
	return s
}

func (d dir) readlink(name string) (string, error) {
	var buf [MaxPath + 1]byte
	n, err := unix.Readlinkat(int(d), name, buf[:])
	if errors.Is(err, unix.EINVAL) {
		err = fs.ErrNotExist
	}
	return string(buf[:max(n, 0)]), err
}

func (d dir) chmod(name string, mode uint32) error { return unix.Fchmodat(int(d), name, mode, 0) }

// file spares the poller registration and the finalizer of an os.File, which
// would double the cost of reading a small file.
type file int

func (d dir) openFile(name string) (io.ReadCloser, error) {
	fd, err := retry(func() (int, error) { return unix.Openat(int(d), name, readFlags, 0) })
	if err != nil {
		return nil, err
	}
	if s, err := file(fd).stat(); err != nil || s.kind != File {
		_ = unix.Close(fd)
		return nil, fs.ErrNotExist
	}
	return file(fd), nil
}

func (f file) stat() (status, error) {
	var st unix.Stat_t
	err := unix.Fstat(int(f), &st)
	return statusOf(&st), err
}

func (f file) Read(p []byte) (int, error) {
	n, err := retry(func() (int, error) { return unix.Read(int(f), p) })
	if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return max(n, 0), err
}

func (f file) Close() error { return unix.Close(int(f)) }

// Vanished reports whether err means that an entry was removed, or replaced by
// one of another kind, since it was listed.
func Vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func makeFIFO(path string, mode uint32) error { return unix.Mkfifo(path, mode) }
