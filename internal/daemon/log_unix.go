//go:build unix

package daemon

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// maxLogSize bounds the log and its one predecessor, each.
const maxLogSize = 8 << 20

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

// Log writes to a file that is open on Path, and moves it aside when it is full.
// The descriptor stays the same, so a crash on stderr lands in the current file.
type Log struct {
	Path string
	File *os.File

	mu sync.Mutex
}

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := l.File.Stat(); err == nil && info.Size()+int64(len(line)) > maxLogSize {
		if err := l.rotate(); err != nil {
			return 0, err
		}
	}
	return l.File.Write(line)
}

func (l *Log) rotate() error {
	_ = os.Rename(l.Path, l.Path+".1") // the user may have deleted it
	next, err := openLog(l.Path)
	if err != nil {
		return err
	}
	defer next.Close()
	return unix.Dup2(int(next.Fd()), int(l.File.Fd()))
}
