package daemon

import (
	"context"
	"net"
	"os"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

// ErrNoServer is why nothing in this package works on Windows.
var ErrNoServer = fault.New(fault.Unsupported, "Airlock's server does not run on Windows").
	Fix("run `airlock serve` on Linux, then `airlock remote add NAME URL --token TOKEN` here and pass --remote NAME")

// Connect fails with ErrNoServer.
func Connect(context.Context, config.Home) (net.Conn, error) { return nil, ErrNoServer }

// IsDown is false: starting a server would not help.
func IsDown(error) bool { return false }

// WaitForExit fails with ErrNoServer.
func WaitForExit(context.Context, config.Home, int) error { return ErrNoServer }

func inode(os.FileInfo) uint64 { return 0 }

func (d *Dialer) start(context.Context, bool) (net.Conn, error) { return nil, ErrNoServer }
