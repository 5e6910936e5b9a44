//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"

	"github.com/airlock-run/airlock/internal/testenv"
)

const patience = testenv.Patience

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal killed it
}

func (r Result) String() string {
	tail := func(text string) string { return text[max(0, len(text)-4<<10):] }
	return fmt.Sprintf("exit %d\nstdout: %q\nstderr: %s", r.Code, tail(r.Stdout), tail(r.Stderr))
}

// Process is a running command. It is killed when the test ends.
type Process struct {
	Stdin    io.WriteCloser // set by Start and StartTerminal
	Terminal *os.File       // set by StartTerminal

	home           *Home
	cmd            *exec.Cmd
	stdout, stderr transcript
	done           chan struct{}
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Launch starts a command, and records the output streams that it has not set.
func (h *Home) Launch(cmd *exec.Cmd) *Process {
	h.t.Helper()
	return h.launch(&Process{cmd: cmd}, func() {})
}

func (h *Home) launch(p *Process, drain func()) *Process {
	h.t.Helper()
	p.home, p.done = h, make(chan struct{})
	if p.cmd.Stdout == nil {
		p.cmd.Stdout = &p.stdout
	}
	if p.cmd.Stderr == nil {
		p.cmd.Stderr = &p.stderr
	}
	h.check(p.cmd.Start())
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // Wait reports the status
		drain()
	}()
	h.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		h.wantNoRace(p.stderr.String())
	})
	return p
}

// wantNoRace fails on a report of the race detector, which .ci/race builds in.
func (h *Home) wantNoRace(printed string) {
	if at := strings.Index(printed, "WARNING: DATA RACE"); at >= 0 {
		h.t.Errorf("%.8000s", printed[at:])
	}
}

// Start starts airlock with its stdin open.
func (h *Home) Start(args ...string) *Process {
	h.t.Helper()
	cmd := h.Command(args...)
	stdin, err := cmd.StdinPipe()
	h.check(err)
	return h.launch(&Process{cmd: cmd, Stdin: stdin}, func() {})
}

// StartTerminal starts airlock on a terminal of its own. All that it shows counts as stdout.
func (h *Home) StartTerminal(rows, cols uint16, args ...string) *Process {
	h.t.Helper()
	terminal, inside, err := pty.Open()
	h.check(err)
	defer inside.Close()
	h.t.Cleanup(func() { _ = terminal.Close() })
	h.check(pty.Setsize(terminal, &pty.Winsize{Rows: rows, Cols: cols}))

	p := &Process{cmd: h.Command(args...), Stdin: terminal, Terminal: terminal}
	p.cmd.Env = append(p.cmd.Env, "TERM=xterm")
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = inside, inside, inside
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	var reader sync.WaitGroup
	reader.Go(func() { _, _ = io.Copy(&p.stdout, terminal) }) // ends with EIO
	return h.launch(p, reader.Wait)
}

// Type writes to the command's stdin.
func (p *Process) Type(text string) {
	p.home.t.Helper()
	_, err := io.WriteString(p.Stdin, text)
	p.home.check(err)
}

// Signal sends the command a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.home.t.Helper()
	p.home.check(p.cmd.Process.Signal(signal))
}

// Await waits until stdout or stderr holds text, and returns the two so far.
// They are separate pipes: the one without text may be behind.
func (p *Process) Await(text string) Result {
	p.home.t.Helper()
	for deadline, ended := time.Now().Add(patience), false; ; {
		soFar := Result{Stdout: p.stdout.String(), Stderr: p.stderr.String()}
		if strings.Contains(soFar.Stdout, text) || strings.Contains(soFar.Stderr, text) {
			return soFar
		}
		if ended {
			p.home.t.Fatalf("%q ended without printing %q: %s", p.cmd.Args, text, p.Wait())
		}
		if time.Now().After(deadline) {
			p.home.t.Fatalf("%q did not print %q in %s: %q, %q", p.cmd.Args, text, patience, soFar.Stdout, soFar.Stderr)
		}
		select {
		case <-p.done:
			ended = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Wait waits for the command to end.
func (p *Process) Wait() Result {
	p.home.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.home.t.Fatalf("%q did not end in %s: %q, %q", p.cmd.Args, patience, p.stdout.String(), p.stderr.String())
	}
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Code: p.cmd.ProcessState.ExitCode()}
}
