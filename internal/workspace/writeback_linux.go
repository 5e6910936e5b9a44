package workspace

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriting lets the disk work while more arrives, so that the fsync at the end is short.
func startWriting(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
