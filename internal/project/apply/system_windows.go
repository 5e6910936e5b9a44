package apply

import (
	"io/fs"
	"os"
)

// ownLike does nothing: a new file inherits its directory's access rules.
func (directory) ownLike(string, fs.FileInfo) error { return nil }

// syncPath can flush only what it may write to, which leaves out directories.
func syncPath(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	return file.Sync()
}
