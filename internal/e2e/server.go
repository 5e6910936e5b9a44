//go:build linux

package e2e

import (
	"context"
	"net"
	"regexp"
	"syscall"

	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/daemon"
)

func (h *Home) paths() config.Home { return config.HomeAt(h.Dir) }

// Client starts the home's server if need be, and returns the operator's client.
// That starts no server itself: after KillServer, any command does.
func (h *Home) Client() *client.Client {
	h.t.Helper()
	h.OK("ls")
	return h.newClient("unix://"+h.paths().Socket(), client.Options{
		Dial: func(ctx context.Context) (net.Conn, error) { return daemon.Connect(ctx, h.paths()) },
	})
}

func (h *Home) newClient(address string, options client.Options) *client.Client {
	h.t.Helper()
	c, err := client.New(address, options)
	h.check(err)
	h.t.Cleanup(c.Close)
	return c
}

// ServerPid returns the pid of the home's server, or 0 if none answers.
func (h *Home) ServerPid() int {
	conn, err := daemon.Connect(context.Background(), h.paths())
	if err != nil {
		return 0
	}
	_ = conn.Close()
	stamp, _ := daemon.ReadStamp(h.paths())
	return stamp.Pid
}

// KillServer ends the home's server with SIGKILL, and waits until it is gone.
func (h *Home) KillServer() {
	h.t.Helper()
	h.SignalServer(syscall.SIGKILL)
}

// SignalServer sends the home's server a signal that ends it, and waits until it is gone.
func (h *Home) SignalServer(signal syscall.Signal) {
	h.t.Helper()
	pid := h.ServerPid()
	if pid == 0 {
		h.t.Fatal("no server is running")
	}
	h.check(syscall.Kill(pid, signal))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	h.check(daemon.WaitForExit(ctx, h.paths(), pid))
}

// Server is a running `airlock serve`.
type Server struct {
	*Process
	URL string
}

// Serve starts `airlock serve` on a free loopback port, unless args name an address.
// The home's own commands reach it as the operator.
func (h *Home) Serve(args ...string) *Server {
	h.t.Helper()
	cmd := h.Command(append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	if h.rootless() { // an ordinary user may have no cgroup to make limits in
		cmd.Env = append([]string{"AIRLOCK_WAIVE=cpu,memory,pids"}, cmd.Env...)
	}
	process := h.Launch(cmd)
	started := process.Await("listening on ")
	return &Server{Process: process, URL: regexp.MustCompile(`listening on (\S+)`).FindStringSubmatch(started.Stderr)[1]}
}

func (h *Home) rootless() bool { return syscall.Geteuid() != 0 }

// Token issues a token. flags are those of `token create`.
func (s *Server) Token(user string, flags ...string) string {
	s.home.t.Helper()
	return s.home.OK(append([]string{"token", "create", "--user", user}, flags...)...)
}

// Client returns a client that calls over TCP with a token.
func (s *Server) Client(token string) *client.Client {
	s.home.t.Helper()
	return s.home.newClient(s.URL, client.Options{Token: token})
}

// Remote returns a home on "another machine", whose commands go to this server with a token.
// flags are those of `remote add`.
func (s *Server) Remote(token string, flags ...string) *Home {
	s.home.t.Helper()
	away := New(s.home.t)
	away.OK(append([]string{"remote", "add", "team", s.URL, "--token", token}, flags...)...)
	away.Env = append(away.Env, "AIRLOCK_REMOTE=team")
	return away
}
