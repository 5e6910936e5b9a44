//go:build linux

// Package servers tests the per-user server, and `airlock serve` as its operator and its users see it.
package servers

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAsOrdinaryUser(t *testing.T) {
	t.Parallel()
	e2e.AsUser(t, "TestRacingCommandsStartOneServerInALongPath", "TestNewerBuildTakesOver", "TestRemoteOverTLS")
}

// counter prints numbers until the file stop exists, then "end N", and exits with 9.
var counter = []string{"sh", "-c", `i=0; until [ -e /tmp/stop ]; do i=$((i+1)); echo $i; sleep 0.005; done; read -r word; echo "$word $i"; exit 9`}

// wantEachLineOnce ends a counter, through the session and its stdin, and checks all that it printed.
func wantEachLineOnce(t *testing.T, h *e2e.Home, p *e2e.Process) {
	t.Helper()
	h.Shell("s", "touch /tmp/stop")
	p.Type("end\n")
	got := p.Wait()
	var want strings.Builder
	count := strings.Count(got.Stdout, "\n") - 1
	for i := range count {
		fmt.Fprintln(&want, i+1)
	}
	fmt.Fprintln(&want, "end", count)
	if got != (e2e.Result{Stdout: want.String(), Code: 9}) {
		t.Errorf("want each line once and exit 9, got %s", got)
	}
}

func startCounter(h *e2e.Home) *e2e.Process {
	h.OK("create", "--empty", "--name", "s")
	p := h.Start(append([]string{"exec", "s", "--"}, counter...)...)
	p.Await("3\n")
	return p
}

func TestRacingCommandsStartOneServerInALongPath(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Dir = filepath.Join(h.Dir, strings.Repeat("a long name ", 12))
	var racers []*e2e.Process
	for range 8 {
		racers = append(racers, h.Start("run", "--empty", "--", "echo", "ok"))
	}
	for _, racer := range racers {
		if got := racer.Wait(); got.Code != 0 || got.Stdout != "ok\n" {
			t.Error(got)
		}
	}
	if log := string(testenv.Must(os.ReadFile(filepath.Join(h.Dir, "server.log")))); strings.Count(log, "server started") != 1 {
		t.Errorf("want one start:\n%s", log)
	}
	if mode := testenv.Must(os.Stat(filepath.Join(h.Dir, "airlock.sock"))).Mode().Perm(); mode != 0o600 {
		t.Errorf("the socket has mode %o", mode)
	}
}

func TestNewerBuildTakesOver(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	p := startCounter(h)
	before := h.ServerPid()

	newer := h.For(t)
	testenv.Must(exec.Command("cp", h.Program, testenv.Guest(t), h.Path("")).Output())
	newer.Program = h.Path("airlock")
	testenv.Check(t, os.Chtimes(newer.Program, time.Time{}, time.Now().Add(time.Hour)))
	newer.OK("ls")
	after := h.ServerPid()
	if program := testenv.Must(os.Readlink(fmt.Sprintf("/proc/%d/exe", after))); after == before || program != newer.Program {
		t.Fatalf("the server is still %s", program)
	}
	wantEachLineOnce(t, h, p)
	if h.ServerPid() != after {
		t.Error("the older build took over again")
	}
}

func TestChangedSettingsApplyButInterruptNoSetup(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	setup := h.Start("create", "--empty", "--setup", "echo ready; sleep 600")
	setup.Await("ready")
	before := h.ServerPid()
	h.Configure("[profiles.fresh]\n")
	if sessions := h.JSON[[]api.Session]("ls"); h.ServerPid() != before || sessions[0].State != api.StateSetup {
		t.Fatalf("the server left in the middle of %+v", sessions)
	}
	setup.Signal(syscall.SIGINT)
	setup.Wait()
	testenv.Eventually(t, "the new profile", func() bool { return h.Run("run", "--empty", "--profile", "fresh", "--", "true").Code == 0 })
}

const earlierSettings = "runs on the earlier settings"

func TestBrokenSettingsRunNothingAndEndNothing(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("")
	p := startCounter(h)
	before := h.ServerPid()
	settings := filepath.Join(h.Dir, "config.toml")
	written := testenv.Must(os.Stat(settings)).ModTime()
	for text, cause := range map[string]string{
		"linger =": "config.toml:1", "providers = ['dokcer']": "dokcer", "[requests]\nrate = 0": "requests.rate",
		"[network]\nprivate = ['lan']": "network.private", "[quota]\ndefault_plan = 'gold'": "gold",
		"[kubernetes]\nwarm_pods = -1": "warm_pods", "[profiles.default.turns]\nrounds = -1": "negative",
	} {
		h.Configure(text)
		testenv.Check(t, os.Chtimes(settings, time.Time{}, written))
		h.Fails(api.ExitAirlock, []string{"cp", settings, "s:copy"}, cause) // which goes on after its first call has failed
		if h.ServerPid() != before {
			t.Fatalf("the server left for %q", text)
		}
	}
	h.Configure("")
	wantEachLineOnce(t, h, p)
}

func TestCommandsRideOutHandOvers(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.OK("create", "--empty", "--name", "s")
	servers := map[int]bool{}
	for round := 0; round < 15 || len(servers) < 3; round++ {
		var running []*e2e.Process
		for i := range 4 {
			p := h.Start("exec", "s", "--", "cat")
			p.Type("whole")
			_ = p.Stdin.Close()
			if running = append(running, p); i == round%4 {
				h.Configure("")
			}
		}
		for _, p := range running {
			got := p.Wait()
			if strings.Count(got.Stderr, "\n") == 1 && strings.Contains(got.Stderr, earlierSettings) {
				got.Stderr = ""
			}
			if got != (e2e.Result{Stdout: "whole"}) {
				t.Fatalf("round %d: %s", round, got)
			}
		}
		if servers[h.ServerPid()] = true; round == 200 {
			t.Fatal("the server never gave way")
		}
	}
}

func TestServerKeepsARunningSessionsCredential(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Env = []string{"API_KEY=hunter22"}
	h.OK("create", "--empty", "--name", "s", "--credential", "API_KEY@api.example.invalid")
	before := h.ServerPid()
	h.Configure("")
	if got := h.Run("park", "s"); got.Code != 0 || !strings.Contains(got.Stderr, earlierSettings) {
		t.Errorf("want a word about the settings, got %s", got)
	}
	if h.ServerPid() != before {
		t.Error("the server gave way, and the credential went with it")
	}
	testenv.Eventually(t, "the server to give way", func() bool { h.OK("ls"); return h.ServerPid() != before })
}

func TestOutputResumesAfterTheServerIsKilled(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	p := startCounter(h)
	h.KillServer()
	wantEachLineOnce(t, h, p)
}

func TestBusyOutputSurvivesRestarts(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.OK("create", "--empty", "--name", "s")
	const lines = 6_000_000 // many times what the sandbox's log holds
	stdout, writer, err := os.Pipe()
	testenv.Check(t, err)
	defer stdout.Close()
	cmd := h.Command("exec", "s", "--", "seq", strconv.Itoa(lines))
	cmd.Stdout = writer
	p := h.Launch(cmd)
	testenv.Check(t, writer.Close())

	count := 0
	for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
		if count++; scanner.Text() != strconv.Itoa(count) {
			t.Fatalf("line %d is %q", count, scanner.Text())
		}
		switch count {
		case lines / 6:
			h.KillServer()
		case lines / 2:
			h.SignalServer(syscall.SIGTERM)
		}
	}
	if got := p.Wait(); got.Code != 0 || count != lines {
		t.Errorf("%d lines, then %s", count, got)
	}
}

func TestStartUpErrorsReachTheUser(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	for settings, cause := range map[string]string{"[pool]\nidel = '1s'": "config.toml:2: unknown key pool.idel", "providers = []": "providers", "[requests]\nrate = 0": "requests.rate"} {
		h.Configure(settings)
		h.Fails(api.ExitAirlock, []string{"ls"}, cause, "fix: ")
		h.Fails(api.ExitAirlock, []string{"serve", "--listen", "127.0.0.1:0"}, cause, "fix: ")
	}
	h.Configure("")

	testenv.Check(t, os.Chmod(h.Dir, 0o777))
	h.Fails(api.ExitAirlock, []string{"ls"}, "every user may write")
	testenv.Check(t, os.Chmod(h.Dir, 0o700))

	h.Fails(api.ExitAirlock, []string{"serve", "--tls-cert", "absent.pem"}, "--tls-key")
	busy := e2e.New(t).Serve()
	h.Fails(api.ExitAirlock, []string{"serve", "--listen", strings.TrimPrefix(busy.URL, "http://")}, "address already in use")
}

func TestServerLeavesWhenIdleOrStopped(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.OK("stop")
	if _, err := os.Stat(h.Dir); err == nil {
		t.Error("stop made a home")
	}
	h.Configure("linger = '1ms'")
	h.OK("create", "--empty", "--name", "s")
	h.OK("exec", "s", "--detach", "--", "sleep", "600")
	first := h.ServerPid()
	time.Sleep(2500 * time.Millisecond) // two of the server's looks at whether it is idle
	if h.ServerPid() != first {
		t.Fatal("the server left a running command")
	}

	h.OK("stop")
	if leaks := h.Leaks(); h.ServerPid() != 0 || len(leaks) > 0 {
		t.Errorf("after stop the server is %d, and left are %q", h.ServerPid(), leaks)
	}
	if state := h.JSON[api.Session]("status", "s").State; state != api.StateParked {
		t.Errorf("the session is %s", state)
	}
	testenv.Eventually(t, "the idle server to leave", func() bool {
		_, err := os.Stat(filepath.Join(h.Dir, "airlock.sock"))
		return err != nil
	})
}
