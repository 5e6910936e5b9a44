//go:build linux

package commands

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

// awaitSize waits in the shell for a resize, which travels apart from the keys.
func awaitSize(p *e2e.Process, rows, cols int) {
	p.Type(fmt.Sprintf("until [ \"$(stty size)\" = '%d %d' ]; do sleep 0.02; done; echo size-$((%d*%d))\r", rows, cols, rows, cols))
	p.Await(fmt.Sprint("size-", rows*cols))
}

func TestTerminal(t *testing.T) {
	h := withSession(t)
	first := h.StartTerminal(30, 100, "attach", "s")
	first.Await("$ ")
	first.Type("stty size; kept=$((6*7))\r")
	first.Await("30 100")
	if err := pty.Setsize(first.Terminal, &pty.Winsize{Rows: 41, Cols: 133}); err != nil {
		t.Fatal(err)
	}
	awaitSize(first, 41, 133)

	first.Type("sleep 600\r")
	testenv.Eventually(t, "the sleep to start", func() bool { return sleepers(h) == "1" })
	first.Type("\x03")
	first.Await("^C")
	first.Type("echo alive-$?\r")
	first.Await("alive-130")

	first.Type("\x10")
	first.Type("\x11")
	if got := first.Wait(); got.Code != 0 || !strings.Contains(got.Stdout, "airlock attach s ") {
		t.Fatalf("detach: %s", got)
	}
	if modes := testenv.Must(unix.IoctlGetTermios(int(first.Terminal.Fd()), unix.TCGETS)); modes.Lflag&unix.ECHO == 0 {
		t.Error("the terminal was left in raw mode")
	}

	second := h.StartTerminal(25, 90, "attach", "s")
	second.Await("alive-130")
	awaitSize(second, 25, 90)
	second.Type("exit $kept\r")
	if got := second.Wait(); got.Code != 42 {
		t.Errorf("the shell after reattaching: %s", got)
	}

	if got := h.StartTerminal(31, 101, "run", "--empty", "-t", "--", "sh", "-c", `echo "$(stty size) $TERM"; exit 3`).Wait(); got.Code != 3 || !strings.Contains(got.Stdout, "31 101 xterm\r") {
		t.Errorf("run -t: %s", got)
	}
	if got := h.OK("exec", "s", "-t", "--", "stty", "size"); got != "24 80\r" {
		t.Errorf("exec -t from a script: %q", got)
	}
}

func TestATerminalOutlastsItsServer(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	server := h.Serve()
	away := server.Remote(server.Token("member"))
	away.OK("create", "--empty", "--name", "s")
	shell := away.StartTerminal(30, 100, "attach", "s")
	shell.Await("$ ")
	stop := func() {
		server.Signal(syscall.SIGTERM)
		server.Wait()
	}

	stop()
	testenv.Check(t, pty.Setsize(shell.Terminal, &pty.Winsize{Rows: 41, Cols: 133}))
	server = h.Serve("--listen", strings.TrimPrefix(server.URL, "http://"))
	awaitSize(shell, 41, 133)

	stop()
	shell.Type("keys\x10\x11")
	if got := shell.Wait(); got.Code != 0 || !strings.Contains(got.Stdout, "detached") {
		t.Errorf("detach with no server: %s", got)
	}
}

func TestProgressShowsOnlyOnATerminalAndIsErased(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Write(h.Path("gate/shut"), "")
	setup := "echo begun; until test -e " + h.Path("gate/open") + "; do sleep 0.05; done"
	args := []string{"run", "--empty", "--no-cache", "--mount", h.Path("gate"), "--setup", setup, "--", "echo", "result"}
	piped := h.Start(args...)
	piped.Await("begun")
	shown := h.StartTerminal(24, 80, args...)
	shown.Await("running setup (")
	h.Write(h.Path("gate/open"), "")
	if got := piped.Wait(); got.Code != 0 || strings.Contains(got.Stderr, "\x1b") {
		t.Errorf("into a pipe: %s", got)
	}
	if got := shown.Wait(); !regexp.MustCompile(`setup.* \(\d+s\)(?s:.*)\r\x1b\[Kresult\r\n`).MatchString(got.Stdout) {
		t.Errorf("on a terminal: %s", got)
	}
}

func TestForward(t *testing.T) {
	busybox := testenv.Program(t, "busybox")
	h := withSession(t)
	forward := h.Start("forward", "s", "0:7000")
	address := strings.TrimSpace(forward.Await("\n").Stdout)
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("listening on %q", address)
	}
	ask := func() string {
		conn := testenv.Must(net.Dial("tcp", address)).(*net.TCPConn)
		defer conn.Close()
		_, _ = conn.Write(make([]byte, 3<<20))
		_ = conn.CloseWrite()
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	ask()
	forward.Await("7000") // nothing listens yet

	// wc answers only after the half-close.
	h.OK("exec", "s", "--detach", "--", busybox, "nc", "-ll", "-p", "7000", "-e", "wc", "-c")
	testenv.Eventually(t, "an answer through the port", func() bool { return ask() == "3145728\n" })
	forward.Signal(syscall.SIGINT)
	if got := forward.Wait(); got.Code != 130 {
		t.Error(got)
	}
}
