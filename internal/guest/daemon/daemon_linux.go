// Package daemon is the guest's main loop: it admits the server, serves its
// calls, and ends the sandbox when the server stays away.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/disk"
	"github.com/airlock-run/airlock/internal/guest/process"
	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/sudo"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const (
	firstGrace = time.Minute
	// The workload may be able to reach the listener, and must not use up the guest's descriptors.
	maxStrangers = 64
	reserveDelay = 300 * time.Microsecond
	acceptPause  = 20 * time.Millisecond
)

// Options is what a guest starts with.
type Options struct {
	Listener net.Listener
	Verifier string // see wire.Verifier
	// DiskDirs are open directories, beyond the usual ones, whose content counts
	// towards the disk limit, such as the root's writable layer.
	DiskDirs []*os.File
	Proxy    netip.AddrPort // replaces the usual address of the egress proxy
	// Fixed holds the memory and pids of a machine whose size the server does not choose.
	Fixed *api.Limits
}

type daemon struct {
	options   Options
	processes *process.Table
	disk      *disk.Gauge
	janitor   *janitor

	mu         sync.Mutex
	settings   wire.Settings
	configured bool
	servers    int
	abandoned  *time.Timer // runs while servers is 0
	strangers  []net.Conn  // have yet to prove themselves, oldest first
}

// Run takes over the process and serves until no server has been connected for
// the grace period. It then kills the workload, and the caller exits.
func Run(options Options) error {
	if err := self.Prepare(); err != nil {
		return err
	}
	d := &daemon{options: options, settings: wire.Settings{Workdir: "/", Grace: firstGrace}}
	d.disk, d.janitor = disk.NewGauge(options.DiskDirs), newJanitor()
	d.processes = process.NewTable(d.disk, d.janitor.postpone)
	d.janitor.trim = d.processes.Trim
	d.abandoned = time.AfterFunc(firstGrace, func() { _ = options.Listener.Close() })
	routes := d.routes()
	for name, handler := range routes {
		routes[name] = func(ctx context.Context, stream *wire.Stream) {
			defer d.janitor.postpone()
			handler(ctx, stream)
		}
	}
	for {
		raw, err := options.Listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return d.processes.KillAll()
		case err != nil: // short of descriptors or memory, for now
			time.Sleep(acceptPause)
		default:
			d.meet(raw)
			go d.serve(raw, routes)
		}
	}
}

// meet makes room for a new peer at the cost of the one that has been silent for longest.
func (d *daemon) meet(raw net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.strangers) == maxStrangers {
		_ = d.strangers[0].Close()
		d.strangers = d.strangers[1:]
	}
	d.strangers = append(d.strangers, raw)
}

func (d *daemon) serve(raw net.Conn, routes wire.Routes) {
	conn, err := wire.Admit(raw, d.options.Verifier)
	d.mu.Lock()
	d.strangers = slices.DeleteFunc(d.strangers, func(c net.Conn) bool { return c == raw })
	d.mu.Unlock()
	if err != nil {
		return
	}
	d.countServers(+1)
	go conn.Serve(context.Background(), routes)
	<-conn.Done()
	d.countServers(-1)
}

func (d *daemon) countServers(change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.servers += change; d.servers == 0 {
		d.abandoned.Reset(d.settings.Grace)
	} else {
		d.abandoned.Stop()
	}
}

func (d *daemon) workdir() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.settings.Workdir
}

func (d *daemon) configure(_ context.Context, settings wire.Settings) (wire.Info, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	settings.Workdir = cmp.Or(settings.Workdir, d.settings.Workdir)
	settings.Grace = cmp.Or(settings.Grace, d.settings.Grace)
	if settings.Lifetime != 0 {
		time.AfterFunc(settings.Lifetime, func() { _ = d.options.Listener.Close() })
	}
	if settings.DiskDirs == nil {
		settings.DiskDirs = []string{settings.Workdir, api.HomeDir, "/tmp", "/var/tmp"}
	}
	if settings.MonitorDisk {
		d.disk.Configure(settings.DiskDirs, settings.Limits.Disk)
	} else {
		d.disk.Configure(nil, 0)
	}
	if settings.Sudo && !d.settings.Sudo && self.OffersRoot() {
		if err := sudo.Serve(d.processes.StartSudo); err != nil {
			return wire.Info{}, err
		}
	}
	if fixed := d.options.Fixed; fixed != nil {
		settings.Limits.Memory, settings.Limits.Pids = fixed.Memory, fixed.Pids
	}
	d.processes.Configure(settings.Workdir, settings.Limits)
	info := wire.Info{Running: d.processes.Running(), Configured: d.configured, Root: self.OffersRoot(), Now: time.Now().UTC()}
	if !d.configured { // once this is answered, while the server records the sandbox
		time.AfterFunc(reserveDelay, self.ReserveThreads)
	}
	d.settings, d.configured = settings, true
	return info, nil
}
