package native

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native/cgroup"
)

// record is what a later server needs in order to adopt or clean up one run of a
// sandbox. It is appended to its file before the cgroups are made, and again with
// the process once that exists. The guest boots only after both.
type record struct {
	Version int          `json:"version"`
	BootID  string       `json:"boot_id"`
	Group   cgroup.Group `json:"cgroup"`
	Base    string       `json:"base,omitempty"`
	Pid     int          `json:"pid,omitempty"`
	Started string       `json:"started,omitempty"` // tells the process from a later one with its pid
}

// readRecord returns as much of the record as was written.
func (p *Provider) readRecord(name string) (r record, err error) {
	content, err := os.ReadFile(filepath.Join(p.dir, kindDirs[provider.KindSandbox], name, runDir, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for line := range bytes.Lines(content) {
		_ = json.Unmarshal(line, &r) // a torn line changes nothing
	}
	return r, err
}

// startTime returns when a process started, in ticks since the machine did.
func startTime(pid int) (string, error) {
	const field = 19 // counted from after the name, which may hold anything
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > field {
		return fields[field], nil
	}
	return "", err
}

// process is a sandbox's PID 1, held by a descriptor that no other process can come to mean.
type process struct {
	sandbox string // guarded by Provider.mu
	pid     int
	started string
	handle  *os.File
	group   cgroup.Group
	// gone is closed once the process, and with it every process of the sandbox,
	// has ended, or once the provider has let go of it.
	gone chan struct{}
}

func newProcess(pid, pidfd int) *process {
	_ = unix.SetNonblock(pidfd, true) // so that waiting holds no thread
	return &process{pid: pid, handle: os.NewFile(uintptr(pidfd), "pidfd"), gone: make(chan struct{})}
}

func (pr *process) release() { _ = pr.handle.Close() }

// use calls f with the descriptor, unless that is closed.
func (pr *process) use(f func(pidfd int)) {
	if raw, err := pr.handle.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (pr *process) kill() (err error) {
	pr.use(func(pidfd int) { err = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) })
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return os.NewSyscallError("kill", err)
}

func (pr *process) alive() (alive bool) {
	pr.use(func(pidfd int) { alive = !exited(pidfd) })
	return alive
}

func exited(pidfd int) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// wait returns when the process has ended or is released. It reaps a child of this server.
func (pr *process) wait() {
	if raw, err := pr.handle.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			if !exited(int(fd)) {
				return false
			}
			_ = unix.Waitid(unix.P_PIDFD, int(fd), nil, unix.WEXITED|unix.WNOHANG, nil)
			return true
		})
	}
	pr.release()
	close(pr.gone)
}

// end kills the sandbox and waits for that.
func (pr *process) end(ctx context.Context) error {
	// On cgroup v1 a frozen process cannot even die.
	if err := errors.Join(pr.kill(), pr.group.Thaw()); err != nil {
		return err
	}
	select {
	case <-pr.gone:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// watch keeps track of a sandbox's process until it ends. The caller holds p.mu.
func (p *Provider) watch(name string, pr *process) {
	p.processes[name], pr.sandbox = pr, name
	p.watchers.Go(func() {
		pr.wait()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.processes[pr.sandbox] == pr {
			delete(p.processes, pr.sandbox)
		}
	})
}

// processOf returns a sandbox's process, which may have just ended, or nil.
// It adopts one that an earlier server started.
func (p *Provider) processOf(name string) (*process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pr := p.processes[name]; pr != nil && pr.alive() {
		return pr, nil
	}
	r, err := p.readRecord(name)
	if err != nil || r.Pid == 0 || r.BootID != p.bootID {
		return nil, err
	}
	// The descriptor comes first: if the start time still matches after, it is of that process.
	pidfd, err := unix.PidfdOpen(r.Pid, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) { // gone, or now a thread's id
		return nil, nil
	} else if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	if started, err := startTime(r.Pid); started != r.Started {
		_ = unix.Close(pidfd)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
			err = nil
		}
		return nil, err
	}
	pr := newProcess(r.Pid, pidfd)
	pr.group = r.Group
	p.watch(name, pr)
	return pr, nil
}
