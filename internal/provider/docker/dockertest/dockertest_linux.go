// Package dockertest runs a private Docker engine, for tests and benchmarks. It has
// its own directories and cgroups, and its own network, mount and pid namespaces.
package dockertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/testenv"
)

// RemapUsers is a flag for Start that puts containers in a user namespace.
const RemapUsers = "--userns-remap=nobody:nogroup"

// The shell is PID 1, so it reaps the engine's orphans, and its death ends them all.
const script = `set -e
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
for dir in /dev/shm /etc/docker /var/lib; do if [ -d $dir ]; then mount -t tmpfs tmpfs $dir; fi; done
printf 'nobody:1900000000:65536\nnogroup:1900000000:65536\n' >/run/subids
mount --bind /run/subids /etc/subuid
mount --bind /run/subids /etc/subgid
ip link set lo up
"$@" &
wait $!`

// Engine is a running dockerd.
type Engine struct {
	Host   string // a value for DOCKER_HOST
	Client *client.Client

	dir, cgroup  string
	sharedCgroup string // a name that the engine does not let us choose; Stop removes what is empty of it
	argv         []string
	cmd          *exec.Cmd
	exited       chan struct{}
}

// New starts an engine that lasts as long as the test.
func New(t testing.TB, flags ...string) *Engine {
	t.Helper()
	testenv.Program(t, "dockerd")
	return lasting(t, func(dir string) (*Engine, error) { return Start(dir, flags...) })
}

// NewPodman is New for Podman's Docker-compatible service.
func NewPodman(t testing.TB) *Engine {
	t.Helper()
	testenv.Program(t, "podman")
	return lasting(t, func(dir string) (*Engine, error) {
		// Podman's own default limits need a capability that a test machine may lack.
		settings := filepath.Join(dir, "containers.conf")
		if err := os.WriteFile(settings, []byte("[containers]\ndefault_ulimits = [\"nofile=1024:1024\", \"nproc=4096:4096\"]\n"), 0o600); err != nil {
			return nil, err
		}
		return launch(dir, func(e *Engine) []string {
			e.sharedCgroup = "libpod_parent"
			return []string{
				"env", "CONTAINERS_CONF=" + settings, "podman", "--root", filepath.Join(dir, "data"), "--runtime=runc", "--cgroup-manager=cgroupfs",
				"--events-backend=none", "system", "service", "--time=0", e.Host,
			}
		})
	})
}

func lasting(t testing.TB, start func(dir string) (*Engine, error)) *Engine {
	t.Helper()
	testenv.Root(t)
	dir, err := os.MkdirTemp("", "engine-") // t.TempDir is too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	engine, err := start(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := engine.Stop(); err != nil {
			t.Error(err)
		}
	})
	return engine
}

// Start runs dockerd, with any further flags, and waits until it answers. It needs
// root. The engine takes over dir, which must have a short path, and Stop removes it.
func Start(dir string, flags ...string) (*Engine, error) {
	return launch(dir, func(e *Engine) []string {
		return append([]string{
			"dockerd", "--host", e.Host, "--data-root", filepath.Join(dir, "data"),
			"--bridge=none", "--iptables=false", "--ip-forward=false", "--exec-opt=native.cgroupdriver=cgroupfs", "--cgroup-parent", e.cgroup,
		}, flags...)
	})
}

func launch(dir string, argv func(*Engine) []string) (*Engine, error) {
	e := &Engine{Host: "unix://" + filepath.Join(dir, "docker.sock"), dir: dir, cgroup: "airlock-engine-" + rand.Text()[:8]}
	err := errors.Join(os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711))
	if err == nil {
		e.Client, err = client.New(client.WithHost(e.Host))
	}
	if err != nil {
		return nil, err
	}
	e.argv = argv(e)
	if err := e.Restart(); err != nil {
		return nil, errors.Join(err, e.Stop())
	}
	return e, nil
}

// Restart starts an engine that is not running, over the data that it kept.
func (e *Engine) Restart() error {
	log, err := os.Create(filepath.Join(e.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	e.cmd, e.exited = exec.Command("sh", append([]string{"-c", script, "sh"}, e.argv...)...), make(chan struct{})
	e.cmd.Stdout, e.cmd.Stderr, e.cmd.Dir = log, log, e.dir // Podman leaves files where it runs
	e.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread
		defer close(e.exited)
		started <- e.cmd.Start()
		_ = e.cmd.Wait()
	}()
	if err := <-started; err != nil {
		return err
	}
	if err := e.await(); err != nil {
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

// Kill ends the engine with its containers, as a power cut would.
func (e *Engine) Kill() {
	if e.cmd != nil && e.cmd.Process != nil {
		_ = e.cmd.Process.Kill()
		<-e.exited
	}
}

func (e *Engine) await() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for {
		if _, err := e.Client.Ping(ctx, client.PingOptions{}); err == nil || ctx.Err() != nil {
			return err
		}
		select {
		case <-e.exited:
			return errors.New("the engine ended")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Listen listens on the engine's own loopback, as a registry that it pulls from must.
func (e *Engine) Listen() (listener net.Listener, err error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", e.cmd.Process.Pid))
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
	}()
	<-done
	return listener, err
}

// Stop ends the engine with its containers, and removes all that it kept. It may be called again.
func (e *Engine) Stop() error {
	e.Kill()
	var cgroups []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, cmp.Or(e.sharedCgroup, e.cgroup)) {
			cgroups = append(cgroups, path)
		}
		return nil
	})
	err := errors.Join(e.Client.Close(), os.RemoveAll(e.dir))
	for _, path := range slices.Backward(cgroups) {
		if removeErr := os.Remove(path); e.sharedCgroup == "" {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
