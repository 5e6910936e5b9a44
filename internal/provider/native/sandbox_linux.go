package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
)

// The entries of a sandbox's directory, and of its run directory.
const (
	runDir   = "run"
	layerDir = "layer"

	recordFile = "record.json"
	socketFile = "guest.sock"
	logFile    = "guest.log"
)

// Create implements provider.Provider.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	conn, _, err := p.create(ctx, spec, false)
	return conn, err
}

func (p *Provider) create(ctx context.Context, spec provider.Spec, probe bool) (_ net.Conn, anyPort bool, err error) {
	l, err := p.newLaunch(spec)
	if err != nil {
		return nil, false, err
	}
	l.boot.Probe = probe
	if err = os.Mkdir(l.dir, 0o700); os.IsExist(err) {
		if err = p.Remove(ctx, spec.Name); err == nil {
			err = os.Mkdir(l.dir, 0o700)
		}
	}
	if err != nil {
		return nil, false, fmt.Errorf("create sandbox %s: %w", spec.Name, err)
	}
	l.fresh = true
	conn, err := l.run(ctx)
	if err != nil {
		return nil, false, errors.Join(err, p.Remove(context.WithoutCancel(ctx), spec.Name))
	}
	return conn, l.report.AnyPort, nil
}

// Connect implements provider.Provider. It thaws a frozen sandbox, and restarts one
// that has lost its limits: set again, they would not count the memory that it holds.
func (p *Provider) Connect(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	dir, err := p.find(provider.KindSandbox, spec.Name)
	if err != nil {
		return nil, err
	}
	state, pr, err := p.state(spec.Name)
	if err != nil {
		return nil, err
	}
	if state != provider.Stopped && !pr.group.HasLost(spec.Limits) {
		if err := pr.group.Thaw(); err != nil {
			return nil, err
		}
		// A guest that refuses is on its way out.
		if conn, err := dial(filepath.Join(dir, runDir)); !errors.Is(err, unix.ECONNREFUSED) {
			return conn, err
		}
	}
	l, err := p.newLaunch(spec)
	if err != nil {
		return nil, err
	}
	if err := p.stop(ctx, spec.Name, dir); err != nil {
		return nil, err
	}
	conn, err := l.run(ctx)
	if err != nil {
		return nil, errors.Join(err, p.stop(context.WithoutCancel(ctx), spec.Name, dir))
	}
	return conn, nil
}

// Stop implements provider.Provider.
func (p *Provider) Stop(ctx context.Context, name string) error {
	dir, err := p.find(provider.KindSandbox, name)
	if err != nil {
		return err
	}
	return p.stop(ctx, name, dir)
}

func (p *Provider) stop(ctx context.Context, name, dir string) error {
	if err := p.endRun(ctx, name); err != nil {
		return fmt.Errorf("stop sandbox %s: %w", name, err)
	}
	return p.trash.Put(filepath.Join(dir, runDir))
}

// endRun ends a sandbox's processes, whose mounts go with them, and removes its cgroups.
func (p *Provider) endRun(ctx context.Context, name string) error {
	pr, err := p.processOf(name)
	if err != nil {
		return err
	}
	if pr != nil {
		if err := pr.end(ctx); err != nil {
			return err
		}
		return pr.group.Remove(ctx)
	}
	r, err := p.readRecord(name)
	if err != nil {
		return err
	}
	if r.BootID == "" {
		if r.Group = p.cgroups().Group(name); p.isSpare(name) && !r.Group.Empty() {
			return nil // a sandbox has taken it over
		}
	}
	// If someone deleted the directory of a running sandbox, only its cgroups know of it.
	if err := r.Group.Kill(); err != nil {
		return err
	}
	return r.Group.Remove(ctx)
}

// Remove implements provider.Provider.
func (p *Provider) Remove(ctx context.Context, name string) error {
	dir, err := p.path(provider.KindSandbox, name)
	if err != nil {
		return err
	}
	if err := p.endRun(ctx, name); err != nil {
		return fmt.Errorf("remove sandbox %s: %w", name, err)
	}
	return p.trash.Put(dir)
}

func (p *Provider) state(name string) (provider.RunState, *process, error) {
	switch pr, err := p.processOf(name); {
	case pr == nil || !pr.alive():
		return provider.Stopped, nil, err
	case pr.group.Frozen():
		return provider.Frozen, pr, nil
	default:
		return provider.Running, pr, nil
	}
}

// Inspect implements provider.Provider. It leaves the disk to the guest, which measures it anyway.
func (p *Provider) Inspect(_ context.Context, name string) (provider.Status, error) {
	dir, err := p.find(provider.KindSandbox, name)
	if err != nil {
		return provider.Status{}, err
	}
	state, pr, err := p.state(name)
	if err != nil {
		return provider.Status{}, err
	}
	if state != provider.Stopped {
		return provider.Status{State: state, Usage: pr.group.Usage()}, nil
	}
	r, err := p.readRecord(name)
	status := provider.Status{State: state, Usage: r.Group.Usage()}
	switch {
	case r.BootID == "":
	case r.BootID != p.bootID:
		status.Reason = "the machine restarted"
	case r.Group.OutOfMemory():
		status.Reason = "its guest ended after the sandbox ran out of memory"
	default:
		status.Reason = cmp.Or(lastWords(filepath.Join(dir, runDir)), "its guest was killed, or gave up waiting for a server")
	}
	return status, err
}

// lastWords returns the start of what a guest printed, made safe to show.
func lastWords(run string) string {
	log, err := os.Open(filepath.Join(run, logFile))
	if err != nil {
		return ""
	}
	defer log.Close()
	start, _ := io.ReadAll(io.LimitReader(log, 200))
	if line, _, _ := strings.Cut(string(start), "\n"); line != "" {
		return fmt.Sprintf("its guest failed: %q", line)
	}
	return ""
}

// Freeze implements provider.Freezer.
func (p *Provider) Freeze(ctx context.Context, name string) error {
	pr, err := p.running(name)
	if err != nil {
		return err
	}
	if err = pr.group.Freeze(ctx); errors.Is(err, errors.ErrUnsupported) {
		return fault.New(fault.Unsupported, "the sandbox %s has no cgroup, so it cannot be frozen", name).Fix("run airlock doctor")
	}
	return err
}

// Thaw implements provider.Freezer.
func (p *Provider) Thaw(_ context.Context, name string) error {
	pr, err := p.running(name)
	if err != nil {
		return err
	}
	return pr.group.Thaw()
}

func (p *Provider) running(name string) (*process, error) {
	if _, err := p.find(provider.KindSandbox, name); err != nil {
		return nil, err
	}
	state, pr, err := p.state(name)
	if err == nil && state == provider.Stopped {
		err = fault.New(fault.Conflict, "the sandbox %s is stopped", name)
	}
	return pr, err
}

// atSocket calls use with a name for a run's socket that is short enough for
// the kernel, however long the directory's is.
func atSocket(run string, use func(address string) error) error {
	dir, err := unix.Open(run, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: run, Err: err}
	}
	defer unix.Close(dir)
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir, socketFile))
}

func listen(run string) (*os.File, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	err = atSocket(run, func(address string) error { return unix.Bind(socket, &unix.SockaddrUnix{Name: address}) })
	if err = errors.Join(err, unix.Listen(socket, unix.SOMAXCONN)); err != nil {
		_ = unix.Close(socket)
		return nil, fmt.Errorf("listen for the guest: %w", err)
	}
	return os.NewFile(uintptr(socket), socketFile), nil
}

func dial(run string) (conn net.Conn, err error) {
	err = atSocket(run, func(address string) (err error) {
		conn, err = net.Dial("unix", address)
		return err
	})
	return conn, err
}
