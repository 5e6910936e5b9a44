package process

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/self"
)

const defaultPipeSize = 64 << 10

// stdio is both ends of a command's standard streams.
type stdio struct {
	child   [3]uintptr
	opened  []int    // the child's ends, which the guest closes after the fork
	input   *os.File // nil unless the command asked for it; a terminal's master
	sources []*source
}

func openStdio(command api.Command, log *outputLog) (*stdio, error) {
	s := &stdio{}
	var err error
	if command.Terminal != nil {
		err = s.openTerminal(*command.Terminal, log)
	} else {
		err = s.openPipes(command.Stdin, log)
	}
	if err != nil {
		s.closeChildEnds()
		s.closeOwnEnds()
		return nil, fmt.Errorf("open the command's streams: %w", err)
	}
	if self.SeparateUser() {
		// Opening /dev/stdout checks the owner of what it leads to.
		for _, fd := range s.opened {
			_ = unix.Fchown(fd, self.UserID, self.GroupID)
		}
	}
	return s, nil
}

func (s *stdio) openPipes(keepInput bool, log *outputLog) error {
	for stream, kind := range []api.FrameType{0, api.FrameStdout, api.FrameStderr} {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		own, child := ends[0], ends[1]
		if stream == unix.Stdin {
			own, child = child, own
		}
		s.child[stream], s.opened = uintptr(child), append(s.opened, child)
		switch {
		case stream != unix.Stdin:
			s.sources = append(s.sources, newSource(pollable(own), kind, log))
		case keepInput:
			s.input = pollable(own)
		default:
			_ = unix.Close(own)
		}
	}
	return nil
}

func (s *stdio) openTerminal(size api.TerminalSize, log *outputLog) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return err
	}
	s.input = pollable(master)
	s.sources = []*source{newSource(s.input, api.FrameStdout, log)}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), setSize(master, size)); err != nil {
		return err
	}
	terminal, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return err
	}
	s.child, s.opened = [3]uintptr{uintptr(terminal), uintptr(terminal), uintptr(terminal)}, []int{terminal}
	modes, err := unix.IoctlGetTermios(terminal, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8 // so that backspace erases a whole character
	return unix.IoctlSetTermios(terminal, unix.TCSETS, modes)
}

func setSize(master int, size api.TerminalSize) error {
	return unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
}

// pollable returns a file that waits in the runtime's poller and so holds no thread.
func pollable(fd int) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(fd), "stdio")
}

func (s *stdio) closeChildEnds() {
	for _, fd := range s.opened {
		_ = unix.Close(fd)
	}
}

func (s *stdio) closeOwnEnds() {
	_ = s.input.Close()
	for _, source := range s.sources {
		_ = source.file.Close()
	}
}

// source moves one of a command's streams into its log.
type source struct {
	file *os.File
	raw  syscall.RawConn
	kind api.FrameType
	log  *outputLog

	mu      sync.Mutex // keeps the bytes in order between pump and flush
	widened bool
	ended   bool
}

func newSource(file *os.File, kind api.FrameType, log *outputLog) *source {
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &source{file: file, raw: raw, kind: kind, log: log}
}

// pump returns when the last writer has gone, which may be long after the command's end.
func (s *source) pump() {
	for ended := false; !ended; {
		s.log.awaitReaders()
		err := s.raw.Read(func(fd uintptr) bool {
			var n int
			n, ended = s.read(fd)
			return n > 0 || ended
		})
		ended = ended || err != nil
	}
}

// flush logs what is waiting, up to about limit bytes, however far behind the readers are.
func (s *source) flush(limit int) (total int, ended bool) {
	err := s.raw.Control(func(fd uintptr) {
		for n := 1; n > 0 && total < limit; total += n {
			n, ended = s.read(fd)
		}
	})
	return total, ended || err != nil
}

func (s *source) read(fd uintptr) (int, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return 0, true
	}
	buf := buffers.Get().(*[bufferSize]byte)
	n, err := unix.Read(int(fd), buf[:])
	if n <= 0 {
		buffers.Put(buf)
		s.ended = !errors.Is(err, unix.EAGAIN) // a terminal ends with EIO
		return 0, s.ended
	}
	if n >= defaultPipeSize/2 && !s.widened {
		// Only busy pipes get more room, because a user's pipes share a quota.
		_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 2*bufferSize)
		s.widened = true
	}
	s.log.add(s.kind, buf, n)
	return n, false
}
