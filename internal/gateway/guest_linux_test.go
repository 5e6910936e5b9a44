package gateway

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/egress"
	"github.com/airlock-run/airlock/internal/guest/guesttest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// TestARealGuestWithoutARedirect gives the guest what a container has: a loopback device and no capabilities over it.
func TestARealGuestWithoutARedirect(t *testing.T) {
	testenv.Root(t)
	for _, program := range []string{"ip", "curl", "node"} {
		testenv.Program(t, program)
	}
	resolvConf := filepath.Join(t.TempDir(), "resolv.conf")
	if err := os.WriteFile(resolvConf, []byte("nameserver "+egress.Nameserver+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	process := guesttest.Launch(t, func(cmd *exec.Cmd) {
		script := `ip link set lo up; echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start; mount --bind "$0" /etc/resolv.conf
			exec unshare --user --map-user=1000 --map-group=1000 "$@"`
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-ec", script, resolvConf}, cmd.Args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	})

	// The second round is a new server, which finds the guest's listeners and aliases in place.
	for range 2 {
		policy := Policy{Allow: rulesOf(t, "a.test:80", "a.test:7", "b.test")}
		f := start(t, policy, sayHost)
		f.listen("7", func(conn net.Conn) { fmt.Fprint(conn, "hello from port 7") })
		gate := New(Options{Resolver: f.network, Dialer: f.network}).Open(policy, nil)
		guest := process.Connect(t, gate.Routes())
		env, err := gate.Enable(t.Context(), guest, false)
		if err != nil {
			t.Fatal(err)
		}
		env["PATH"] = os.Getenv("PATH")
		for script, want := range map[string]string{
			`curl -sS http://a.test`:                                                                                   "hello from a.test",
			`curl -sS --noproxy '*' http://a.test`:                                                                     "hello from a.test",
			`curl -sS -p telnet://b.test:7 -x $http_proxy`:                                                             "hello from port 7",
			`node -e 'net.connect(7, "a.test").pipe(process.stdout)'`:                                                  "hello from port 7",
			`node -e 'fetch("http://b.test").then(r => r.text()).then(console.log)'`:                                   "hello from b.test",
			`node -e 'http.createServer().listen(80, "127.0.0.1", function () { console.log("mine"); this.close() })'`: "mine",
			`curl -sS http://c.test`:                                                                                   "--allow c.test:80",
			`curl -sS --noproxy '*' http://c.test 2>&1`:                                                                "Could not resolve",
		} {
			result, err := guest.Exec(t.Context(), api.ExecRequest{Argv: []string{"sh", "-c", script}, Env: env})
			if err != nil || !strings.Contains(string(result.Stdout.Bytes()), want) {
				t.Errorf("%s: got %q, %q, %v; want %q", script, result.Stdout.Bytes(), result.Stderr.Bytes(), err, want)
			}
		}
		_ = guest.Close()
	}
}
