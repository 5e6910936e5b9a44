package tree

import "golang.org/x/sys/unix"

// stampsDirs reports whether the directory's filesystem is known to change a
// directory's stamp along with its names, and which device that is.
func (d dir) stampsDirs() (device uint64, known bool) {
	var filesystem unix.Statfs_t
	s, err := file(d).stat()
	if err != nil || unix.Fstatfs(int(d), &filesystem) != nil {
		return 0, false
	}
	switch uint32(filesystem.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return s.device, true
	}
	return 0, false
}

// stampsFiles is false on tmpfs, where a write through a mapping leaves no trace in a file's times.
func (d dir) stampsFiles() bool {
	var filesystem unix.Statfs_t
	return unix.Fstatfs(int(d), &filesystem) == nil && filesystem.Type != unix.TMPFS_MAGIC
}
