package self

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/guest/procfs"
)

const oomScorePath = "/proc/self/oom_score_adj"

// oomScore is set once, by Prepare.
var oomScore struct {
	fd  int
	own []byte
}

// openOOMScore keeps the file open because it belongs to root while the process is not dumpable.
func openOOMScore() (err error) {
	if err = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0); err == nil {
		oomScore.own = procfs.Read(oomScorePath, make([]byte, 8))
		oomScore.fd, err = unix.Open(oomScorePath, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return fmt.Errorf("open %s: %w", oomScorePath, err)
	}
	return nil
}

// Expendable calls fork such that the child is born as the OOM killer's first
// choice. Changing the child afterwards would miss what it had forked by then.
// Calls must not overlap.
func Expendable(fork func()) {
	_, _ = unix.Write(oomScore.fd, []byte("1000"))
	fork()
	_, _ = unix.Write(oomScore.fd, oomScore.own)
}
