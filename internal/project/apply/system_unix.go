//go:build unix

package apply

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// ownLike keeps root from leaving files of its own in another user's project.
func (d directory) ownLike(name string, model fs.FileInfo) error {
	owner, ok := model.Sys().(*syscall.Stat_t)
	if !ok || os.Geteuid() != 0 || owner.Uid == 0 {
		return nil
	}
	return d.root.Lchown(name, int(owner.Uid), int(owner.Gid))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) { // some filesystems cannot sync a directory
		return err
	}
	return nil
}
