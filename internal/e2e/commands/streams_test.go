//go:build linux

// Package commands tests what a user of run, exec, attach, logs and forward sees.
package commands

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAsOrdinaryUser(t *testing.T) {
	t.Parallel()
	e2e.AsUser(t, "TestStreamsAndExitCodes", "TestEndingACommand", "TestRunLeavesNothingBehind", "TestTerminal", "TestForward", "TestBadInput")
}

// withSession returns a home that has the session "s".
func withSession(t *testing.T, flags ...string) *e2e.Home {
	t.Parallel()
	h := e2e.New(t)
	h.OK(append([]string{"create", "--empty", "--name", "s"}, flags...)...)
	return h
}

func shell(script string, flags ...string) []string {
	return append(append([]string{"exec", "s"}, flags...), "--", "bash", "-c", script)
}

// sleepers counts the session's sleep processes.
func sleepers(h *e2e.Home) string {
	return h.Shell("s", "cat /proc/[0-9]*/comm 2>&- | grep -cx sleep; true")
}

func TestStreamsAndExitCodes(t *testing.T) {
	h := withSession(t)
	for script, want := range map[string]e2e.Result{
		`echo out; echo err >&2; exit 3`:                 {Stdout: "out\n", Stderr: "err\n", Code: 3},
		`printf 'a\n\nb\rc\377\0'`:                       {Stdout: "a\n\nb\rc\xff\x00"},
		`printf '\342\202'; sleep 0.05; printf '\254'`:   {Stdout: "€"},
		`exec > >(tee /tmp/log) 2>&1; echo done`:         {Stdout: "done\n"},
		`cat; echo end`:                                  {Stdout: "end\n"},
		`tail -f /dev/null & echo started`:               {Stdout: "started\n"},
		`[ -t 0 ] || [ -t 1 ] || echo "no terminal"`:     {Stdout: "no terminal\n"},
		`echo "$0" '--help' "$(id -un) $HOME $PWD" >&1 `: {Stdout: "bash --help user /home/user /workspace\n"},
	} {
		if got := h.Run(shell(script)...); got != want {
			t.Errorf("%s: got %s\nwant %s", script, got, want)
		}
	}
	if got := h.OK(shell(`echo "$A $PWD"`, "--env", "A=b=c", "--cwd", "/tmp")...); got != "b=c /tmp" {
		t.Errorf("with --env and --cwd: %q", got)
	}
	h.Fails(api.ExitNotFound, []string{"exec", "s", "--", "no-such-program"}, "no-such-program")
	h.Fails(api.ExitNotFound, []string{"exec", "s", "--detach", "--", "no-such-program"}, "no-such-program")
	h.Fails(api.ExitNotExecutable, []string{"exec", "s", "--", "/etc/passwd"}, "/etc/passwd")
	if killed := h.Fails(137, shell(`kill -9 $$`)); strings.Contains(killed.Stderr, "memory") {
		t.Errorf("a plain SIGKILL is put down to memory: %s", killed)
	}

	t.Run("a live reader gets everything", func(t *testing.T) {
		got := h.For(t).Run(shell(`echo HEAD; seq 3000000; echo TAIL; exit 3`)...)
		if got.Code != 3 || strings.Count(got.Stdout, "\n") != 3000002 || !strings.HasSuffix(got.Stdout, "3000000\nTAIL\n") {
			t.Errorf("%d lines: %s", strings.Count(got.Stdout, "\n"), got)
		}
	})
	t.Run("stdin arrives whole", func(t *testing.T) {
		sum := sha256.New()
		cmd := h.Command("exec", "s", "--", "sha256sum")
		cmd.Stdin = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), 20<<20), sum)
		if got, want := h.For(t).Launch(cmd).Wait(), fmt.Sprintf("%x  -\n", sum.Sum(nil)); got.Stdout != want || got.Code != 0 {
			t.Errorf("got %s, want %s", got, want)
		}
	})
	t.Run("stdin that is not read holds nothing up", func(t *testing.T) {
		cmd := h.Command("exec", "s", "--", "sh", "-c", "head -c 3 | wc -c")
		cmd.Stdin = rand.NewChaCha8([32]byte{})
		if got := h.For(t).Launch(cmd).Wait(); got != (e2e.Result{Stdout: "3\n"}) {
			t.Error(got)
		}
	})
	t.Run("a conversation flows while another command hangs", func(t *testing.T) {
		h := h.For(t)
		talk := h.Start(shell(`while read -r line; do echo "got $line"; done`)...)
		talk.Type("one\n")
		talk.Await("got one")
		h.Shell("s", "true")
		talk.Type("two\n")
		_ = talk.Stdin.Close()
		if got := talk.Wait(); got != (e2e.Result{Stdout: "got one\ngot two\n"}) {
			t.Error(got)
		}
	})
}

func TestEndingACommand(t *testing.T) {
	h := withSession(t)
	const stubborn = `trap '' INT TERM; setsid sleep 600 & sleep 600 & echo ready; : >/tmp/ready; wait`
	for name, end := range map[string]func(*e2e.Home) (e2e.Result, int){
		"timeout": func(h *e2e.Home) (got e2e.Result, code int) {
			h.Shell("s", "rm -f /tmp/ready")
			for timeout := range testenv.Timeouts(t) {
				limit := api.Duration(timeout).String()
				if got = h.Fails(api.ExitTimedOut, shell(stubborn, "--timeout", limit), limit); h.Run(shell("test -e /tmp/ready")...).Code == 0 {
					break
				}
			}
			return got, api.ExitTimedOut
		},
		"Ctrl-C that is ignored": func(h *e2e.Home) (e2e.Result, int) {
			p := h.Start(shell(stubborn)...)
			p.Await("ready")
			p.Signal(syscall.SIGINT)
			return p.Wait(), 130
		},
		"SIGTERM that is handled": func(h *e2e.Home) (e2e.Result, int) {
			p := h.Start(shell(`trap 'exit 7' TERM; setsid sleep 600 & echo ready; wait`)...)
			p.Await("ready")
			p.Signal(syscall.SIGTERM)
			return p.Wait(), 7
		},
		"kill": func(h *e2e.Home) (e2e.Result, int) {
			id := h.OK(shell(stubborn, "--detach")...)
			p := h.Start("logs", "s", id, "--follow")
			p.Await("ready")
			h.OK("kill", "s", id)
			return p.Wait(), 137
		},
		"a closed stdout": func(h *e2e.Home) (e2e.Result, int) {
			cmd := h.Command(shell(`setsid sleep 600 & trap '' PIPE; yes ready`)...)
			stdout := testenv.Must(cmd.StdoutPipe())
			p := h.Launch(cmd)
			line := testenv.Must(bufio.NewReader(stdout).ReadString('\n'))
			_ = stdout.Close()
			result := p.Wait()
			result.Stdout = line + result.Stderr
			return result, 141
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := h.For(t)
			if got, code := end(h); got.Code != code || got.Stdout != "ready\n" {
				t.Errorf("want exit %d and the output so far, got %s", code, got)
			}
			if left := sleepers(h); left != "0" {
				t.Errorf("%s processes are left", left)
			}
		})
	}

	t.Run("other signals only pass through", func(t *testing.T) {
		p := h.For(t).Start(shell(`trap 'echo usr1' USR1; echo ready; until [ "$line" ]; do read -r -t 0.05 line; done`)...)
		p.Await("ready")
		p.Signal(syscall.SIGUSR1)
		p.Await("usr1")
		p.Type("bye\n")
		if got := p.Wait(); got.Code != 0 {
			t.Error(got)
		}
	})
	t.Run("a normal exit leaves daemons, and logs replays by offset", func(t *testing.T) {
		h := h.For(t)
		id := h.OK(shell(`setsid sleep 600 & printf 0123456789; exit 5`, "--detach")...)
		if got := h.Run("logs", "s", id, "--follow", "--offset", "4"); got != (e2e.Result{Stdout: "456789", Code: 5}) {
			t.Error(got)
		}
		if got := h.Run("logs", "s"); got != (e2e.Result{Stdout: "0123456789"}) {
			t.Error(got)
		}
		testenv.Eventually(t, "the daemon to be there", func() bool { return sleepers(h) == "1" })
	})
}

func TestLimitsAreNamedAndSurvived(t *testing.T) {
	testenv.Root(t)
	h := withSession(t, "--memory", "128m", "--pids", "64", "--disk", "32m", "--cpus", "1")
	h.Fails(137, shell(`exec dd if=/dev/zero of=/dev/null bs=512M count=1`), "out of memory (128m)")
	h.Fails(137, shell(`exec 3>big; for i in $(seq 600); do printf '%1000000s' >&3; sleep 0.01; done`), "32m")
	if got := h.Shell("s", "rm big; nproc"); got != "1" {
		t.Errorf("nproc is %s", got)
	}
	if got := h.Run("exec", "s", "--", "sh", "-c", `for i in $(seq 100); do tail -f --pid $$ -s 0.2 /dev/null & done`); got.Code == 0 || !strings.Contains(got.Stderr, "limit 64") {
		t.Errorf("past the pid limit: %s", got)
	}
	testenv.Eventually(t, "a command to start again", func() bool { return h.Run(shell("true")...).Code == 0 })
}
