//go:build unix

package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	maxSocketPath = 100 // sun_path holds 104 or 108 bytes
	pollInterval  = 5 * time.Millisecond
)

// Connect returns a connection to the home's server, without starting one.
func Connect(ctx context.Context, home config.Home) (conn net.Conn, err error) {
	if err := checkPrivate(home.State); err != nil {
		return nil, err
	}
	err = withShortPath(home.Socket(), func(path string) error {
		for {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
			if !errors.Is(err, syscall.EAGAIN) { // the backlog is full
				return err
			}
			if err := sleep.For(ctx, pollInterval); err != nil {
				return err
			}
		}
	})
	return conn, err
}

// IsDown reports whether an error of Connect means that no server is running.
func IsDown(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

// checkPrivate refuses a directory in which someone else could have put a socket, to be sent secrets.
func checkPrivate(dir string) error {
	info, err := os.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a directory", dir)
	}
	if err != nil {
		return unusableHome(err)
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		return fault.New(fault.Denied, "Airlock's state in %s belongs to uid %d", dir, stat.Uid).
			Fix("run the command as that user, or set AIRLOCK_HOME to a directory of yours")
	}
	if info.Mode().Perm()&0o002 != 0 {
		return fault.New(fault.Denied, "every user may write to %s, which is to hold Airlock's state", dir).
			Fix("set AIRLOCK_HOME to a directory that only you can write to")
	}
	return nil
}

func unusableHome(err error) error {
	return fault.New(fault.Invalid, "there is no place for Airlock's state: %s", err).Fix("set AIRLOCK_HOME to a directory of yours")
}

// withShortPath calls use with a name for path that fits in a socket address.
func withShortPath(path string, use func(string) error) error {
	if len(path) <= maxSocketPath {
		return use(path)
	}
	if runtime.GOOS != "linux" {
		return fault.New(fault.Invalid, "the path %s is too long for a socket", path).Fix("set AIRLOCK_HOME to a shorter path")
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// openLock opens a lock file in the home's state directory, which it makes if need be.
func openLock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, unusableHome(err)
	}
	if err := checkPrivate(filepath.Dir(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, unusableHome(err)
	}
	return file, nil
}

// waitForLock takes the lock, which closing the file releases. Between tries it calls giveUp, if there is one.
func waitForLock(ctx context.Context, file *os.File, giveUp func() error) error {
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return os.NewSyscallError("flock", err)
		}
		if giveUp != nil {
			if err := giveUp(); err != nil {
				return err
			}
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// WaitForExit returns once the server with the given pid has let go of the home.
func WaitForExit(ctx context.Context, home config.Home, pid int) error {
	lock, err := openLock(serverLock(home))
	if err != nil {
		return err
	}
	defer lock.Close()
	err = waitForLock(ctx, lock, func() error {
		if stamp, err := ReadStamp(home); err == nil && stamp.Pid != pid {
			return ErrRunning
		}
		return nil
	})
	if errors.Is(err, ErrRunning) {
		return nil
	}
	return err
}
