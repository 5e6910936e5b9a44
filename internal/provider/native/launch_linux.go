package native

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native/cgroup"
	"github.com/airlock-run/airlock/internal/provider/native/seccomp"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

const (
	// guestPids is added to the pid limit for the guest's threads.
	guestPids = 16
	maxReport = 16 << 10
	// defaultShm applies where there is no memory limit to take half of.
	defaultShm = 1 << 30
	appendOnly = os.O_WRONLY | os.O_CREATE | os.O_APPEND
)

var (
	filter = sync.OnceValues(func() ([]byte, error) { return seccomp.Filter() })
	// With one uid, root cannot give files away. Package managers insist on trying.
	oneUserRootFilter = sync.OnceValues(func() ([]byte, error) { return seccomp.Filter("chown", "fchown", "lchown", "fchownat") })
)

func maxStarting() int { return 2 * runtime.GOMAXPROCS(0) }

// launch is one start of a sandbox.
type launch struct {
	*Provider
	spec   provider.Spec
	fresh  bool // the sandbox has never run
	dir    string
	volume string
	layer  string   // the committed one, if any
	image  []string // an OCI image's layers, topmost first
	base   string
	mounts []hostMount
	group  cgroup.Group

	boot    boot.Spec
	remaps  map[int]owner // by tree
	seeding bool
	report  boot.Report
}

// newLaunch checks a spec and finds its parts. It leaves the sandbox as it is.
func (p *Provider) newLaunch(spec provider.Spec) (l *launch, err error) {
	if p.ids.err != nil {
		return nil, p.ids.err
	}
	spec.Workdir = cmp.Or(spec.Workdir, defaultWorkdir)
	l = &launch{Provider: p, spec: spec, group: p.cgroups().Group(spec.Name), remaps: map[int]owner{}}
	l.boot = boot.Spec{Hostname: rootfs.Hostname, Root: spec.Root, Verifier: spec.Verifier, ShmBytes: cmp.Or(int64(spec.Limits.Memory)/2, defaultShm)}
	if l.dir, err = p.path(provider.KindSandbox, spec.Name); err != nil {
		return nil, err
	}
	if l.volume, err = p.find(provider.KindVolume, spec.Volume, workspaceDir, homeDir); err != nil {
		return nil, err
	}
	if spec.Layer != "" {
		if spec.Commit {
			return nil, fault.New(fault.Unsupported, "the native provider cannot commit a layer over another")
		}
		if l.layer, err = p.find(provider.KindLayer, spec.Layer, rootSlot); err != nil {
			return nil, err
		}
	}
	if err = l.checkPaths(); err != nil {
		return nil, err
	}
	if err = l.findImage(); err != nil {
		return nil, err
	}
	if spec.Root && p.ids.shift == 0 {
		l.boot.Seccomp, err = oneUserRootFilter()
	} else {
		l.boot.Seccomp, err = filter()
	}
	return l, err
}

// run starts the sandbox. After a failure the caller stops it.
func (l *launch) run(ctx context.Context) (net.Conn, error) {
	select {
	case l.starting <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	guest, err := l.startGuest()
	if err == nil {
		defer guest.control.Close()
		// The guest's runtime starts meanwhile.
		err = l.prepare(guest)
	}
	<-l.starting
	if err == nil {
		err = l.await(ctx, guest)
	}
	if err == nil {
		err = l.awaitVolume(l.spec.Volume)
	}
	if err == nil && l.seeding {
		err = adoptSeed(l.volume)
	}
	if err != nil || l.boot.Probe {
		return nil, err
	}
	l.wantSpare(l.spec.Root)
	return dial(l.runPath())
}

func (l *launch) runPath(names ...string) string {
	return filepath.Join(append([]string{l.dir, runDir}, names...)...)
}

// fork starts the guest, recording each thing before it can outlive this server.
func (l *launch) fork() (guest child, err error) {
	if err := os.Mkdir(l.runPath(), 0o700); err != nil {
		return child{}, err
	}
	if err := l.note(&process{}); err != nil {
		return child{}, err
	}
	log, err := os.OpenFile(l.runPath(logFile), appendOnly, 0o600)
	if err != nil {
		return child{}, err
	}
	defer log.Close()
	listener, err := listen(l.runPath())
	if err != nil {
		return child{}, err
	}
	defer listener.Close()
	// Loaded here, or the first sandbox's cgroup would be charged for it.
	if _, err := l.guest.open(); err != nil {
		return child{}, err
	}

	attr := l.ids.attributes(l.spec.Root)
	if err := l.group.Start(attr, func() (err error) {
		guest, err = l.guest.start(l.spec.Name, attr, listener, log)
		return err
	}); err != nil {
		return child{}, err
	}
	guest.group = l.group
	guest.started, err = startTime(guest.pid)
	l.mu.Lock()
	l.watch(l.spec.Name, guest.process)
	l.mu.Unlock()
	if err = errors.Join(err, l.note(guest.process)); err != nil {
		_ = guest.control.Close()
	}
	return guest, err
}

// note appends what is known by now to the run's record.
func (l *launch) note(pr *process) error {
	file, err := os.OpenFile(l.runPath(recordFile), appendOnly, 0o600)
	if err != nil {
		return err
	}
	r := record{Version: formatVersion, BootID: l.bootID, Group: l.group, Base: filepath.Base(l.base), Pid: pr.pid, Started: pr.started}
	return errors.Join(json.NewEncoder(file).Encode(r), file.Close())
}

// prepare makes the sandbox's directories and limits, and sends the guest its spec.
func (l *launch) prepare(guest child) error {
	limits := l.spec.Limits
	if limits.Pids > 0 {
		limits.Pids += guestPids
	}
	if err := l.group.Limit(limits); err != nil {
		return fault.New(fault.Invalid, "apply the sandbox's limits: %w", err).Fix("raise the limit")
	}
	if l.fresh {
		if err := writeLabels(l.dir, l.spec.Labels); err != nil {
			return err
		}
	}
	if err := l.planMounts(); err != nil {
		return err
	}
	trees, err := l.openTrees()
	defer func() {
		for _, tree := range trees {
			_ = unix.Close(tree)
		}
	}()
	if err != nil {
		return err
	}
	message, err := json.Marshal(l.boot)
	if err != nil {
		return err
	}
	var rights []byte
	if len(trees) > 0 {
		rights = unix.UnixRights(trees...)
	}
	raw, err := guest.control.SyscallConn()
	if err != nil {
		return err
	}
	sent := 0
	_ = raw.Control(func(fd uintptr) { sent, err = unix.SendmsgN(int(fd), message, rights, nil, unix.MSG_NOSIGNAL) })
	if err == nil && sent < len(message) {
		_, err = guest.control.Write(message[sent:])
	}
	if errors.Is(err, unix.EPIPE) { // await finds out why
		return nil
	}
	return err
}

// await waits for the guest's report. No workload has run yet, so it can be believed.
func (l *launch) await(ctx context.Context, guest child) error {
	defer context.AfterFunc(ctx, func() { _ = guest.control.SetDeadline(time.Unix(1, 0)) })()
	err := json.NewDecoder(io.LimitReader(guest.control, maxReport)).Decode(&l.report)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && l.group.OutOfMemory():
		return fault.New(fault.Exhausted, "the sandbox ran out of memory (%s) while starting", l.spec.Limits.Memory).Fix("raise --memory")
	case err != nil:
		return fault.New(fault.Unavailable, "the sandbox did not start: %s", cmp.Or(lastWords(l.runPath()), fmt.Sprint("its guest ended: ", err))).
			Fix("install airlock and airlock-guest from the same release")
	case l.report.Step != "":
		return explainBoot(l.report, l.Provider.dir)
	}
	return nil
}
