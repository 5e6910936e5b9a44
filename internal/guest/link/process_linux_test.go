package link_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/guesttest"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/testenv"
)

func shell(t *testing.T, guest *link.Guest, script string) api.ExecResult {
	return testenv.Must(guest.Exec(t.Context(), api.ExecRequest{Command: guesttest.Shell(script)}))
}

func wantOutput(t *testing.T, guest *link.Guest, script, want string) {
	t.Helper()
	if got := shell(t, guest, script); string(got.Stdout.Head) != want {
		t.Errorf("%s printed %q, want %q (%+v, stderr %q)", script, got.Stdout.Head, want, got.Exit, got.Stderr.Head)
	}
}

// readUntil returns the output up to the frame in which marker appears, or to its end if marker is empty.
func readUntil(t *testing.T, output *link.Output, marker string) string {
	t.Helper()
	var text strings.Builder
	for marker == "" || !strings.Contains(text.String(), marker) {
		frame, err := output.Next()
		switch {
		case errors.Is(err, io.EOF) && marker == "":
			return text.String()
		case err != nil:
			t.Fatalf("waiting for %q after %.200q: %v", marker, text.String(), err)
		case frame.Type == api.FrameGap:
			fmt.Fprintf(&text, "<gap %s>", frame.Payload)
		case frame.Type != api.FrameExit:
			text.Write(frame.Payload)
		}
	}
	return text.String()
}

func sequence(n int) string {
	var text []byte
	for i := range n {
		text = append(strconv.AppendInt(text, int64(i+1), 10), '\n')
	}
	return string(text)
}

func alive(pid string) bool {
	return syscall.Kill(testenv.Must(strconv.Atoi(strings.TrimSpace(pid))), 0) == nil
}

func TestExecPassesBytesAndExitApart(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	exited := api.Exit{Reason: api.Exited}
	for _, test := range []struct {
		script, input, stdout, stderr string
		exit                          api.Exit
	}{
		{script: `printf 'a\n\nb\rc\377\303'; printf '\251'`, stdout: "a\n\nb\rc\xffé", exit: exited},
		{script: `cat; echo end`, stdout: "end\n", exit: exited},
		{script: `cat /dev/stdin >/dev/stdout; echo e >/dev/stderr; exit 3`, input: "in", stdout: "in", stderr: "e\n", exit: api.Exit{Code: 3, Reason: api.Exited}},
		{script: `head -c 1`, input: strings.Repeat("x", 8<<20), stdout: "x", exit: exited},
		{script: `bash -c 'exec > >(tee log) 2>&1; echo done'`, stdout: "done\n", exit: exited},
		{script: `sleep 600 & echo started`, stdout: "started\n", exit: exited},
		{script: `test -t 0 || test -t 1 || ls /proc/$$/fd; :`, stdout: "0\n1\n2\n", exit: exited},
		{script: `exec grep -E 'Sig(Ign|Blk)' /proc/self/status`, stdout: "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n", exit: exited},
		{script: `cat /proc/self/oom_score_adj`, stdout: "1000\n", exit: exited},
		{script: `kill -9 $$`, exit: api.Exit{Code: 137, Signal: 9, Reason: api.Signalled, Message: "killed by SIGKILL"}},
	} {
		got := testenv.Must(guest.Exec(t.Context(), api.ExecRequest{Command: guesttest.Shell(test.script), Input: []byte(test.input)}))
		if string(got.Stdout.Head) != test.stdout || string(got.Stderr.Head) != test.stderr || got.Exit != test.exit {
			t.Errorf("%s: got %q, %q, %+v", test.script, got.Stdout.Head, got.Stderr.Head, got.Exit)
		}
	}
}

func TestEnvironmentIsOnlyTheCommands(t *testing.T) {
	t.Parallel()
	command := api.Command{Argv: []string{testenv.Program(t, "env")}, Env: map[string]string{"B": "2\n", "A": ""}}
	if got := testenv.Must(guesttest.Start(t, nil).Exec(t.Context(), api.ExecRequest{Command: command})); string(got.Stdout.Head) != "A=\nB=2\n\n" {
		t.Errorf("got %q", got.Stdout.Head)
	}
}

func TestCommandsThatCannotStart(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	shell(t, guest, `mkdir bin; echo : >bin/plain; echo : >bin/bare; printf '#!/bin/sh\r\n' >bin/crlf; chmod +x bin/bare bin/crlf`)
	for program, want := range map[string]api.Exit{
		"sh":       {Code: 127, Reason: api.NotFound, Message: "sh: command not found"},
		"./absent": {Code: 127, Reason: api.NotFound, Message: "./absent: command not found"},
		"plain":    {Code: 126, Reason: api.NotExecutable, Message: "plain: permission denied"},
		"./bin":    {Code: 126, Reason: api.NotExecutable, Message: "./bin: permission denied"},
		"bare":     {Code: 126, Reason: api.NotExecutable, Message: "bare: not a program for this machine, nor a script with a #! line"},
		"crlf":     {Code: 126, Reason: api.NotExecutable, Message: "crlf: its interpreter or dynamic loader is missing, or its #! line ends in CRLF"},
	} {
		command := api.Command{Argv: []string{program}, Env: map[string]string{"PATH": "bin"}}
		if got := testenv.Must(guest.Exec(t.Context(), api.ExecRequest{Command: command, Input: []byte("x")})); got.Exit != want {
			t.Errorf("%s: got %+v, want %+v", program, got.Exit, want)
		}
	}
	program := []string{"/bin/sh"}
	for _, command := range []api.Command{{}, {Argv: []string{"a\x00"}}, {Argv: program, Dir: "absent"}, {Argv: program, Env: map[string]string{"A=": ""}}} {
		_, err := guest.Start(t.Context(), command)
		testenv.WantFault(t, err, fault.Invalid)
	}
	_, err := guest.Start(t.Context(), api.Command{Argv: program, Root: true})
	testenv.WantFault(t, err, fault.Unsupported)
	_, err = guest.Wait(t.Context(), "0")
	testenv.WantFault(t, err, fault.NotFound)
}

func TestExecKeepsHeadAndTail(t *testing.T) {
	t.Parallel()
	request := api.ExecRequest{Command: guesttest.Shell("echo HEAD; seq 3000000; echo TAIL; exit 3"), MaxOutput: 14}
	got := testenv.Must(guesttest.Start(t, nil).Exec(t.Context(), request))
	want := api.ExecResult{
		Exit:   api.Exit{Code: 3, Reason: api.Exited},
		Stdout: api.Output{Head: []byte("HEAD\n1\n"), Omitted: int64(len(sequence(3000000))) + 10 - 14, Tail: []byte("0\nTAIL\n")},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// evaders starts children that leave the session, lose their parent, drop the
// environment or ignore TERM, and prints their pids.
const evaders = `trap '' TERM
setsid sleep 600 & echo $!
(setsid env -i sleep 600 >/dev/null 2>&1 & echo $!)
bash -c 'ulimit -Sx 5; setsid sleep 600 & echo $!; echo ready; : >ready; wait'`

func TestEndingACommandEndsItsTreeAndNoOther(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	daemon := string(shell(t, guest, `(setsid sleep 600 & echo $!)`).Stdout.Head)
	wantGone := func(printed string) {
		t.Helper()
		for pid := range strings.FieldsSeq(strings.TrimSuffix(printed, "ready\n")) {
			if alive(pid) {
				t.Errorf("process %s is left of %q", pid, printed)
			}
		}
	}

	command := guesttest.Shell(evaders)
	output := testenv.Must(guest.Run(t.Context(), command))
	printed := readUntil(t, output, "ready\n")
	wantOutput(t, guest, "echo ok", "ok\n")
	testenv.Check(t, guest.Cancel(t.Context(), output.Process.ID))
	wantGone(printed)
	if readUntil(t, output, ""); output.Exit.Reason != api.Cancelled {
		t.Errorf("cancelled: got %+v", output.Exit)
	}

	wasReady := func() bool { return shell(t, guest, "rm ready").Exit.Code == 0 }
	wasReady()
	for timeout := range testenv.Timeouts(t) {
		command.Timeout = api.Duration(timeout)
		result := testenv.Must(guest.Exec(t.Context(), api.ExecRequest{Command: command}))
		if !wasReady() {
			continue
		}
		wantGone(string(result.Stdout.Head))
		if want := (api.Exit{Code: 124, Signal: 9, Reason: api.TimedOut, Message: "timed out after " + command.Timeout.String()}); result.Exit != want || len(result.Stdout.Head) == 0 {
			t.Errorf("timed out: got %+v", result)
		}
		break
	}

	for timeout := range testenv.Timeouts(t) {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		result, err := guest.Exec(ctx, api.ExecRequest{Command: guesttest.Shell(evaders)})
		if cancel(); !wasReady() {
			continue
		}
		wantGone(string(result.Stdout.Head))
		if !errors.Is(err, context.DeadlineExceeded) || result.Exit.Reason != api.Cancelled {
			t.Errorf("context ended: got %+v, %v", result, err)
		}
		break
	}

	if !alive(daemon) {
		t.Error("another command's daemon was killed")
	}
	testenv.Check(t, guest.KillAll(t.Context()))
	wantGone(daemon)
}

func TestUnreadOutputIsBounded(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	process := testenv.Must(guest.Start(t.Context(), guesttest.Shell("seq 2000000")))
	testenv.Must(guest.Wait(t.Context(), process.ID))
	head, rest, _ := strings.Cut(readUntil(t, testenv.Must(guest.Attach(t.Context(), process.ID, 0, false)), ""), "<gap ")
	count, tail, _ := strings.Cut(rest, ">")
	var gap int
	testenv.Check(t, json.Unmarshal([]byte(count), &gap))
	whole := sequence(2000000)
	if len(head) < 32<<10 || len(tail) < 1<<20 || len(tail) > 3<<20 || head != whole[:len(head)] || tail != whole[len(head)+gap:] {
		t.Errorf("got a head of %d bytes, a gap of %d and a tail of %d, which do not fit the output", len(head), gap, len(tail))
	}
}

func TestDaemonKeepsPrinting(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	if got := shell(t, guest, "yes &").Exit; got.Code != 0 {
		t.Fatalf("got %+v", got)
	}
	testenv.Eventually(t, "the daemon to print far more than is kept", func() bool {
		return testenv.Must(guest.Processes(t.Context()))[0].Offset > 32<<20
	})
}

func TestReconnectingLosesNothing(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	guest := process.Connect(t, nil)
	command := guesttest.Shell("seq 1000; read go; seq 100000; read go; echo end; exit 7")
	command.Stdin = true
	output := testenv.Must(guest.Run(t.Context(), command))
	id, text := output.Process.ID, readUntil(t, output, "1000\n")
	if early := readUntil(t, testenv.Must(guest.Attach(t.Context(), id, 2, false)), ""); early != text[2:] {
		t.Errorf("without following, got %.50q", early)
	}
	for _, marker := range []string{"\n100000\n", ""} {
		testenv.Check(t, guest.Input(t.Context(), id, strings.NewReader("\n"), false))
		testenv.Check(t, guest.Close())
		guest = process.Connect(t, nil)
		if marker == "" {
			testenv.Must(guest.Wait(t.Context(), id))
		}
		output = testenv.Must(guest.Attach(t.Context(), id, int64(len(text)), true))
		text += readUntil(t, output, marker)
	}
	if text != sequence(1000)+sequence(100000)+"end\n" || output.Exit.Code != 7 {
		t.Errorf("got %d bytes and %+v", len(text), output.Exit)
	}
}

func TestSlowReaderHoldsTheCommandBack(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	slow := testenv.Must(guest.Run(t.Context(), guesttest.Shell("seq 2000000")))
	gone := testenv.Must(guest.Run(t.Context(), guesttest.Shell("seq 2000000")))
	testenv.Check(t, gone.Close())
	if exit := testenv.Must(guest.Wait(t.Context(), gone.Process.ID)); exit.Code != 0 {
		t.Errorf("after its reader left, got %+v", exit)
	}
	if held := testenv.Must(guest.Processes(t.Context()))[0]; held.Exit != nil {
		t.Errorf("the command ran ahead of its reader: %+v", held)
	}
	if readUntil(t, slow, "") != sequence(2000000) {
		t.Error("the slow reader missed output")
	}
}

func TestOnlyTheLatestFinishedAreKept(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	running := testenv.Must(guest.Start(t.Context(), guesttest.Shell("sleep 600")))
	var last api.Process
	for range 300 {
		last = testenv.Must(guest.Start(t.Context(), api.Command{Argv: []string{"absent"}}))
	}
	if list := testenv.Must(guest.Processes(t.Context())); len(list) != 129 || list[0].ID != running.ID || list[128].ID != last.ID {
		t.Errorf("got %d processes", len(list))
	}
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	command := guesttest.Shell("PS1= exec bash --norc --noediting")
	command.Terminal = &api.TerminalSize{Rows: 24, Cols: 80}
	output := testenv.Must(guest.Run(t.Context(), command))
	id := output.Process.ID
	typed := func(keys, want string) {
		t.Helper()
		testenv.Check(t, guest.Input(t.Context(), id, strings.NewReader(keys), false))
		readUntil(t, output, want)
	}
	typed("stty size >/dev/stdout\n", "24 80")
	testenv.Check(t, guest.Resize(t.Context(), id, api.TerminalSize{Rows: 50, Cols: 132}))
	typed("stty size\n", "50 132")
	typed("sh -c 'echo $((6*7)); exec sleep 600'\n", "42")
	typed("\x03", "^C")
	typed("echo status $?\n", "status 130")
	typed("sh -c 'echo $((6*8)); exec sleep 600'\n", "48")
	testenv.Check(t, guest.Signal(t.Context(), id, int(syscall.SIGTERM)))
	typed("echo status $?\n", "status 143")
	testenv.Check(t, guest.Input(t.Context(), id, bytes.NewReader(nil), true))
	if readUntil(t, output, ""); output.Exit != (api.Exit{Reason: api.Exited}) {
		t.Errorf("got %+v", output.Exit)
	}
}

func TestATerminalsInputEndsInTheMiddleOfALine(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	command := guesttest.Shell("echo got $(wc -c)")
	command.Terminal = &api.TerminalSize{Rows: 24, Cols: 80}
	output := testenv.Must(guest.Run(t.Context(), command))
	testenv.Check(t, guest.Input(t.Context(), output.Process.ID, strings.NewReader("a\nbc"), false))
	testenv.Check(t, guest.Input(t.Context(), output.Process.ID, bytes.NewReader(nil), true))
	readUntil(t, output, "got 4")
}

func TestATerminalsInputEndsForALineEditorThatStartsLater(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	command := guesttest.Shell("read line; sleep 0.1; HISTFILE= exec bash --norc")
	command.Terminal, command.Timeout = &api.TerminalSize{Rows: 24, Cols: 80}, api.Duration(time.Minute)
	output := testenv.Must(guest.Run(t.Context(), command))
	testenv.Check(t, guest.Input(t.Context(), output.Process.ID, strings.NewReader("start\n(exit 7)\n"), true))
	if readUntil(t, output, ""); output.Exit != (api.Exit{Reason: api.Exited, Code: 7}) {
		t.Errorf("got %+v", output.Exit)
	}
}

func TestSignalReachesTheGroup(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	output := testenv.Must(guest.Run(t.Context(), guesttest.Shell(`trap 'exit 9' TERM; sh -c 'echo ready; exec sleep 600'`)))
	readUntil(t, output, "ready")
	testenv.WantFault(t, guest.Signal(t.Context(), output.Process.ID, 0), fault.Invalid)
	testenv.WantFault(t, guest.Resize(t.Context(), output.Process.ID, api.TerminalSize{}), fault.Conflict)
	testenv.WantFault(t, guest.Input(t.Context(), output.Process.ID, strings.NewReader("x"), true), fault.Conflict)
	testenv.Check(t, guest.Signal(t.Context(), output.Process.ID, int(syscall.SIGTERM)))
	if exit := testenv.Must(guest.Wait(t.Context(), output.Process.ID)); exit.Code != 9 {
		t.Errorf("got %+v", exit)
	}
}

func TestListening(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	other := testenv.Must(guest.Start(t.Context(), guesttest.Shell("sleep 600")))
	socket := filepath.Join(testenv.Must(os.MkdirTemp("", "listen-")), "socket")
	t.Cleanup(func() { _ = os.RemoveAll(filepath.Dir(socket)) })
	for _, address := range []string{`0, "127.0.0.1"`, strconv.Quote(socket)} {
		server := testenv.Must(guest.Start(t.Context(), guesttest.Shell(fmt.Sprintf(`%s -e 'require("net").createServer().listen(%s)' &`, testenv.Program(t, "node"), address))))
		testenv.Eventually(t, "a listener on "+address, func() bool { return testenv.Must(guest.Listening(t.Context(), server.ID)) })
	}
	if testenv.Must(guest.Listening(t.Context(), other.ID)) {
		t.Error("a command was credited with another's socket")
	}
}
