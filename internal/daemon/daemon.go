// Package daemon keeps one server running for a home: it starts the server on
// demand, replaces it when it is out of date, and guards its private socket.
//
// The server holds server.lock for its whole life, and writes into it what it
// was started from. Clients hold start.lock while they start or replace it.
package daemon

import (
	"context"
	"encoding/json"
	"hash/crc32"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
)

// LogFile returns where the server that starts on demand writes its log.
func LogFile(home config.Home) string { return filepath.Join(home.State, "server.log") }

func serverLock(home config.Home) string { return filepath.Join(home.State, "server.lock") }
func startLock(home config.Home) string  { return filepath.Join(home.State, "start.lock") }

// Stamp says which process is a home's server, and what it was started from.
type Stamp struct {
	Pid      int    `json:"pid"`
	OnDemand bool   `json:"on_demand"`
	Program  string `json:"program"`
	Inode    uint64 `json:"inode"`    // the program's, which cannot be written to while it runs
	Built    int64  `json:"built"`    // the program's modification time
	Settings int64  `json:"settings"` // that of the settings file; 0 if there is none
	Checksum uint32 `json:"checksum"` // of the settings file, whose time a copy or a package manager may keep
}

// ReadStamp returns the stamp of the home's last server, which may have ended since.
func ReadStamp(home config.Home) (stamp Stamp, err error) {
	text, err := os.ReadFile(serverLock(home))
	if err != nil {
		return stamp, err
	}
	return stamp, json.Unmarshal(text, &stamp)
}

func ownStamp(home config.Home) Stamp {
	stamp := Stamp{Pid: os.Getpid()}
	stamp.Program, _ = os.Executable() // without it nothing is ever out of date
	if info, err := os.Stat(stamp.Program); err == nil {
		stamp.Inode, stamp.Built = inode(info), info.ModTime().UnixNano()
	}
	if info, err := os.Stat(home.ConfigFile()); err == nil {
		text, _ := os.ReadFile(home.ConfigFile()) // config.Load reports a failure
		stamp.Settings, stamp.Checksum = info.ModTime().UnixNano(), crc32.ChecksumIEEE(text)
	}
	return stamp
}

func (s Stamp) hasSettingsOf(other Stamp) bool {
	return s.Settings == other.Settings && s.Checksum == other.Checksum
}

// givesWayTo reports whether a server should be replaced by the given program.
// An older program at another path leaves it be, so two installations do not take turns.
func (s Stamp) givesWayTo(other Stamp) bool {
	switch {
	case !s.OnDemand || other.Built == 0:
		return false
	case !s.hasSettingsOf(other):
		return true
	case other.Program == s.Program:
		return other.Inode != s.Inode
	}
	return other.Built > s.Built
}

// startReport is the one line that a starting server writes to its stdout.
type startReport struct {
	Error *api.Error `json:"error,omitempty"`
}

// Dialer connects to a home's server, and starts one if need be.
type Dialer struct {
	Home config.Home
	// Command returns the command line that runs program as the server.
	Command func(ctx context.Context, program string) []string
	// Retire asks the running server to leave. If it agrees, its socket is gone on return.
	Retire func(ctx context.Context) error
	// Stale is called when a server whose settings file has changed would not leave.
	Stale func()

	checked atomic.Bool // a connection was made, and later ones stay with whichever server there is
}

// Dial returns a connection to a server that is ready. A server's failure to start is its error.
func (d *Dialer) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := d.dial(ctx, !d.checked.Load())
	if err == nil {
		d.checked.Store(true)
	}
	return conn, err
}

func (d *Dialer) dial(ctx context.Context, firstDial bool) (net.Conn, error) {
	if !firstDial || !d.outdated() {
		if conn, err := Connect(ctx, d.Home); !IsDown(err) {
			return conn, err
		}
	}
	return d.start(ctx, firstDial)
}

func (d *Dialer) outdated() bool {
	running, err := ReadStamp(d.Home)
	return err == nil && running.givesWayTo(ownStamp(d.Home))
}
