//go:build unix

package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

// claimTimeout is how long a server waits for its predecessor to finish leaving.
const claimTimeout = time.Minute

// ErrRunning means that another server is serving the home.
var ErrRunning = errors.New("another server is running")

// Claim is a server's sole right to a home.
type Claim struct {
	home config.Home
	lock *os.File
}

// ClaimHome waits for a server that is leaving, and fails with ErrRunning if one is staying.
func ClaimHome(ctx context.Context, home config.Home, onDemand bool) (*Claim, error) {
	stamp := ownStamp(home)
	stamp.OnDemand = onDemand
	ctx, cancel := context.WithTimeoutCause(ctx, claimTimeout,
		fault.New(fault.Unavailable, "an earlier server still holds %s, and does not answer", home.State).
			Fix("end the process whose pid is in %s", serverLock(home)))
	defer cancel()
	lock, err := openLock(serverLock(home))
	if err != nil {
		return nil, err
	}
	err = waitForLock(ctx, lock, func() error {
		conn, err := Connect(ctx, home)
		if err != nil {
			return nil // the holder is starting or leaving
		}
		_ = conn.Close()
		return ErrRunning
	})
	if err == nil {
		err = errors.Join(lock.Truncate(0), json.NewEncoder(lock).Encode(stamp))
	}
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	// Sandboxes' files must not depend on the umask of whichever shell came first.
	syscall.Umask(0o022)
	return &Claim{home: home, lock: lock}, nil
}

// Listen opens the private socket. Clients find it only after Publish.
func (c *Claim) Listen() (listener net.Listener, err error) {
	if err := os.Remove(c.hiddenSocket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = withShortPath(c.hiddenSocket(), func(path string) error {
		unix, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		if err != nil {
			return err
		}
		unix.SetUnlinkOnClose(false)
		listener = unix
		return os.Chmod(path, 0o600)
	})
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", c.home.State, err)
	}
	return listener, nil
}

func (c *Claim) hiddenSocket() string { return c.home.Socket() + "~" }

// Publish lets clients connect.
func (c *Claim) Publish() error { return os.Rename(c.hiddenSocket(), c.home.Socket()) }

// Withdraw stops new clients from connecting. They start a server that waits for Release.
func (c *Claim) Withdraw() { _ = os.Rename(c.home.Socket(), c.hiddenSocket()) }

// Abandoned reports whether the home has been deleted from under the server.
func (c *Claim) Abandoned() bool {
	held, err := c.lock.Stat()
	named, namedErr := os.Stat(serverLock(c.home))
	return errors.Is(namedErr, fs.ErrNotExist) || (err == nil && namedErr == nil && !os.SameFile(held, named))
}

// Release hands the home to the next server.
func (c *Claim) Release() {
	if !c.Abandoned() {
		c.Withdraw()
		_ = os.Remove(c.hiddenSocket())
	}
	_ = c.lock.Close()
}

// ReportStart tells the client that started this server whether it is ready. Call it once.
func ReportStart(err error) {
	var report startReport
	if err != nil {
		report.Error = api.ErrorOf(err)
	}
	_ = json.NewEncoder(os.Stdout).Encode(report) // that client may have been interrupted
}

// NotifySystemd tells a unit of Type=notify, if this server runs in one, that it is ready.
func NotifySystemd() error {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", socket)
	if err != nil {
		return err
	}
	_, err = conn.Write([]byte("READY=1"))
	return errors.Join(err, conn.Close())
}
