package providertest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/testenv"
)

// A command ends when its main process does, and waits for nothing that it was not given.
func (f *Fixture) testCommands(t *testing.T, s *Sandbox) {
	t.Run("PipesLeftOpen", func(t *testing.T) {
		s.Want(t, `sleep 7010 & echo done`, "done")
		if f.has("bash") {
			if got := s.Output(t, Command("bash", "-c", `exec > >(tee /tmp/l) 2>&1; echo done`)); got != "done" {
				t.Errorf("through tee: got %q, want done", got)
			}
		}
	})
	t.Run("NoInputAndNoTerminal", func(t *testing.T) { s.Want(t, `cat; test ! -t 0; test ! -t 1; echo end`, "end") })
	t.Run("NoSharedShell", func(t *testing.T) {
		s.Want(t, `cd /tmp; export LEFT=1`, "")
		s.Want(t, `echo "$PWD:$LEFT"`, "/workspace:")
	})
	t.Run("WhileAnotherHangs", func(t *testing.T) {
		hung, err := s.Start(t.Context(), Command("sleep", "7011"))
		testenv.Check(t, err)
		s.Want(t, `echo ok`, "ok")
		testenv.Check(t, s.Cancel(t.Context(), hung.ID))
	})
	t.Run("ExitCodes", func(t *testing.T) {
		s.Want(t, `echo text >/tmp/plain`, "")
		for program, want := range map[string]int{"false": 1, "/tmp/plain": 126, "no-such-program": 127} {
			if exit := s.Do(t, Command(program)).Exit; exit.Code != want {
				t.Errorf("%s: %+v, want %d", program, exit, want)
			}
		}
	})
	t.Run("Terminal", func(t *testing.T) {
		command := Shell(`stty size; echo direct >/dev/tty`)
		command.Terminal = &api.TerminalSize{Rows: 24, Cols: 100}
		if got := s.Output(t, command); got != "24 100\r\ndirect\r" {
			t.Errorf("on a terminal: got %q", got)
		}
	})
}

func testEndings(t *testing.T, s *Sandbox) {
	const stubborn = `setsid sleep 7020 & (trap '' TERM; exec sleep 7020) & (setsid sleep 7020 &); echo partial; : >/tmp/partial; sleep 7020`

	t.Run("Timeout", func(t *testing.T) {
		var result api.ExecResult
		for timeout := range testenv.Timeouts(t) {
			command := Shell(stubborn)
			command.Timeout = api.Duration(timeout)
			if result = s.Do(t, command); s.Do(t, Shell(`test -e /tmp/partial`)).Exit.Code == 0 {
				break
			}
		}
		if result.Exit.Code != 124 || result.Exit.Reason != api.TimedOut || string(result.Stdout.Head) != "partial\n" {
			t.Errorf("got %+v and %q, want 124 and the output so far", result.Exit, result.Stdout.Head)
		}
		if left := s.count(t, "7020"); left != 0 {
			t.Errorf("%d processes outlived the timeout", left)
		}
	})

	t.Run("Cancel", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		ended := make(chan error, 1)
		go func() {
			_, err := s.Exec(ctx, api.ExecRequest{Command: Shell(stubborn)})
			ended <- err
		}()
		testenv.Eventually(t, "the children to start", func() bool { return s.count(t, "7020") == 4 })
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want it cancelled", err)
		}
		testenv.Eventually(t, "the children to end", func() bool { return s.count(t, "7020") == 0 })
	})

	t.Run("DaemonKeepsPrinting", func(t *testing.T) {
		s.Want(t, `(while test ! -e /tmp/go; do sleep 0.02; done; seq 500000; touch /tmp/printed) &`, "")
		s.Want(t, `touch /tmp/go; while test ! -e /tmp/printed; do sleep 0.02; done`, "")
	})

	t.Run("OrphansAreReaped", func(t *testing.T) {
		s.Want(t, `for i in 1 2 3; do (true &); done`, "")
		testenv.Eventually(t, "no zombie to be left", func() bool {
			return !strings.Contains(s.Output(t, Shell(`cat /proc/[0-9]*/stat 2>/dev/null || true`)), ") Z ")
		})
	})

	t.Run("WorkloadSignalsItsGuest", func(t *testing.T) {
		s.Do(t, Command("sh", "-c", `for signal in HUP INT QUIT ABRT SEGV TERM USR1 STOP KILL; do kill -s $signal $PPID; done`))
		s.Want(t, `echo alive`, "alive")
	})
}

func testBytes(t *testing.T, s *Sandbox) {
	t.Run("Exact", func(t *testing.T) {
		result := s.Do(t, Shell(`printf 'a\n\nb\rc\377\000\303'; sleep 0.02; printf '\251'; printf err >&2; exit 7`))
		if got := string(result.Stdout.Head); got != "a\n\nb\rc\xff\x00é" || string(result.Stderr.Head) != "err" || result.Exit.Code != 7 {
			t.Errorf("got %q, %q and %+v", got, result.Stderr.Head, result.Exit)
		}
	})

	t.Run("RoundTrip", func(t *testing.T) {
		input := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(input)
		result, err := s.Exec(t.Context(), api.ExecRequest{Command: Command("cat"), Input: input, MaxOutput: 4 << 20})
		testenv.Check(t, err)
		if !bytes.Equal(result.Stdout.Head, input) {
			t.Errorf("%d bytes went in and %d others came out", len(input), len(result.Stdout.Head))
		}
	})

	const lines = 1_000_000
	long := Shell(`echo HEAD; seq 1 ` + strconv.Itoa(lines-1) + `; echo TAIL; exit 3`)
	whole := []byte("HEAD\n")
	for i := int64(1); i < lines; i++ {
		whole = append(strconv.AppendInt(whole, i, 10), '\n')
	}
	whole = append(whole, "TAIL\n"...)

	t.Run("TruncationShows", func(t *testing.T) {
		result := s.Do(t, long)
		out := result.Stdout
		if result.Exit.Code != 3 || len(out.Tail) == 0 || !bytes.HasPrefix(whole, out.Head) || !bytes.HasSuffix(whole, out.Tail) ||
			len(out.Head)+int(out.Omitted)+len(out.Tail) != len(whole) {
			t.Errorf("got %+v with %d + %d omitted + %d bytes, of %d", result.Exit, len(out.Head), out.Omitted, len(out.Tail), len(whole))
		}
	})

	t.Run("LiveReaderGetsEverything", func(t *testing.T) {
		output, err := s.Run(t.Context(), long)
		testenv.Check(t, err)
		defer output.Close()
		hash := sha256.New()
		for frame := (api.Frame{}); frame.Type != api.FrameExit; {
			frame, err = output.Next()
			testenv.Check(t, err)
			if frame.Type == api.FrameStdout {
				hash.Write(frame.Payload)
			}
		}
		if want := sha256.Sum256(whole); !bytes.Equal(hash.Sum(nil), want[:]) || output.Exit.Code != 3 {
			t.Errorf("the output differs, or its end: %+v", output.Exit)
		}
	})
}

const pythonProgram = `
import asyncio, multiprocessing, socket

async def echo(reader, writer):
    writer.write(await reader.read(4))
    writer.close()

async def ask(connecting):
    reader, writer = await connecting
    writer.write(b"ping")
    print((await reader.read()).decode())

async def main():
    await asyncio.start_server(echo, "127.0.0.1", 8123)
    await asyncio.start_unix_server(echo, "/tmp/echo.sock")
    await ask(asyncio.open_connection("localhost", 8123))
    await ask(asyncio.open_unix_connection("/tmp/echo.sock"))

with multiprocessing.Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
asyncio.run(main())
socket.gethostbyname(socket.gethostname())
`

// The hardening breaks no ordinary program.
func (f *Fixture) testOrdinaryPrograms(t *testing.T, s *Sandbox) {
	for name, c := range map[string]struct{ script, want string }{
		"Whoami":          {`whoami`, "user"},
		"StandardDevices": {`echo out >/dev/stdout; echo err >/dev/stderr; echo in | cat /dev/stdin; echo >/dev/null; head -c 3 /dev/urandom | wc -c`, "out\nin\n3"},
		"SharedMemory":    {`dd if=/dev/zero of=/dev/shm/big bs=1048576 count=200 2>/dev/null; wc -c </dev/shm/big; rm /dev/shm/big`, "209715200"},
		"RunFromAnywhere": {`for dir in /tmp /var/tmp ~ /workspace; do printf '#!/bin/sh\nprintf x' >$dir/run; chmod +x $dir/run; $dir/run; done`, "xxxx"},
		"RenameAndLink":   {`mkdir -p from/in; echo x >from/in/f; mv from to; ln to/in/f hard; ln -s hard soft; mkfifo fifo; cat soft`, "x"},
	} {
		t.Run(name, func(t *testing.T) { s.Want(t, c.script, c.want) })
	}
	if f.has("python3") {
		t.Run("Python", func(t *testing.T) {
			if got := s.Output(t, Command("python3", "-c", pythonProgram)); got != "[1, 2]\nping\nping" {
				t.Errorf("got %q", got)
			}
		})
	}
	if f.has("git") {
		t.Run("Git", func(t *testing.T) {
			s.Want(t, `git init -q repo; cd repo; mkdir a; touch a/f; git add a; git commit -qm first; git mv a b; git commit -qm second; git log --format=%s`, "second\nfirst")
		})
	}
}
