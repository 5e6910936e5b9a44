// Package guesttest runs the real airlock-guest for tests, as a plain process
// with no sandbox around it: it sees the machine's files and network.
package guesttest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/testenv"
)

// Token is what the guests of this package expect of their server.
const Token = "guesttest"

// Start returns a connection to a new guest, whose workdir is an empty
// directory. routes, which may be nil, serve the guest's calls.
func Start(t testing.TB, routes wire.Routes) *link.Guest {
	t.Helper()
	return Launch(t, nil).Connect(t, routes)
}

// Shell returns a command that runs script with the test's PATH.
func Shell(script string) api.Command {
	return api.Command{Argv: []string{"sh", "-c", script}, Env: map[string]string{"PATH": os.Getenv("PATH")}}
}

// Process is a running guest. It and its workload end with the test.
type Process struct {
	Pid     int
	Socket  string
	Workdir string
	Exited  <-chan struct{}
}

// Launch starts a guest. It has no capabilities and owns the test's files: under
// root it is uid 1000 of a user namespace. adjust, if not nil, may change how it starts.
func Launch(t testing.TB, adjust func(*exec.Cmd)) *Process {
	t.Helper()
	dir, err := os.MkdirTemp("", "guest-") // t.TempDir may be too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	exited := make(chan struct{})
	p := &Process{Socket: filepath.Join(dir, "socket"), Workdir: t.TempDir(), Exited: exited}

	cmd := exec.Command(testenv.Guest(t), "serve", "--listen", "unix:"+p.Socket, "--verifier", wire.Verifier(Token))
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true}
	if self.Root() {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: self.UserID, HostID: 0, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: self.GroupID, HostID: os.Getegid(), Size: 1}}
	}
	if adjust != nil {
		adjust(cmd)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.Pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if guest, err := p.dial(ctx, nil); err == nil {
			_ = guest.KillAll(ctx)
			_ = guest.Close()
		}
		_ = cmd.Process.Kill()
		<-exited
	})
	return p
}

// Connect returns a new, configured connection, which is closed when the test ends.
func (p *Process) Connect(t testing.TB, routes wire.Routes) (guest *link.Guest) {
	t.Helper()
	var err error
	testenv.Eventually(t, "the guest to listen", func() bool {
		guest, err = p.dial(t.Context(), routes)
		select {
		case <-p.Exited:
			t.Fatal("the guest has exited")
		default:
		}
		return err == nil
	})
	t.Cleanup(func() { _ = guest.Close() })
	if _, err := guest.Configure(t.Context(), wire.Settings{Workdir: p.Workdir}); err != nil {
		t.Fatal(err)
	}
	return guest
}

func (p *Process) dial(ctx context.Context, routes wire.Routes) (*link.Guest, error) {
	raw, err := net.Dial("unix", p.Socket)
	if err != nil {
		return nil, err
	}
	return link.Connect(ctx, raw, Token, routes)
}
