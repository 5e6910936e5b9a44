//go:build linux

// Package setup_test follows a session through its two phases.
package setup_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAsAnOrdinaryUser(t *testing.T) {
	e2e.AsUser(t,
		"TestThePhasesShareFilesAndExportsAndNothingElse", "TestSetupFailsClosed", "TestAnInterruptedSetupHasNoAgentPhase",
		"TestSecretsReachNoOutputOrSavedState", "TestASecretLeftInAFileFailsSetup", "TestSecretFilesExistOnlyDuringSetup",
		"TestPackagesInstallInSetupAndRunOffline", "TestASuiteRunsAgainstPostgres")
}

func eventTypes(events []api.Event) (types []api.EventType) {
	for _, event := range events {
		if event.Type != api.EventNotice {
			types = append(types, event.Type)
		}
	}
	return types
}

func storedEvents(t *testing.T, c *client.Client, session string) (events []api.Event) {
	t.Helper()
	for event, err := range c.Events(t.Context(), session, 0, false) {
		if err != nil {
			t.Fatal(err)
		}
		events = append(events, event)
	}
	return events
}

func TestThePhasesShareFilesAndExportsAndNothingElse(t *testing.T) {
	h := e2e.New(t)
	h.Env = append(h.Env, "OF_THE_SHELL=leaked")
	h.Write(".venv/bin/activate", `export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH`)
	seconds := fmt.Sprint("7654.", os.Getpid())
	id := h.OK("create", "--env", "PLAIN=1", "--env", "DROPPED=1",
		"--setup", `export A='b "c"`+"\n"+`d'; LOCAL=1; unset DROPPED; . .venv/bin/activate; mkdir sub; cd sub`,
		"--setup", `echo "$LOCAL" > built; echo home > ~/kept; echo tmp > /tmp/gone`,
		"--setup", "setsid sleep "+seconds+" >/dev/null 2>&1 &")
	// Only the host can tell: the agent's sandbox would not see a process of another.
	for _, file := range testenv.Must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if cmdline, _ := os.ReadFile(file); string(cmdline) == "sleep\x00"+seconds+"\x00" {
			t.Errorf("setup's process lives on, as %s", filepath.Dir(file))
		}
	}

	const show = `echo "$A|$PLAIN|${DROPPED-}${LOCAL-}${OF_THE_SHELL-}|$VIRTUAL_ENV|${PATH%%:*}"`
	const want = "b \"c\"\nd|1||/workspace/.venv|/workspace/.venv/bin"
	if got := h.Shell(id, show); got != want {
		t.Errorf("a command sees %q, want %q", got, want)
	}
	onTerminal := h.StartTerminal(24, 80, "exec", id, "-t", "--", "sh", "-c", show).Wait()
	if got := strings.ReplaceAll(onTerminal.Stdout, "\r", ""); !strings.Contains(got, want) {
		t.Errorf("a terminal sees %q, want %q", got, want)
	}
	if got := h.Shell(id, `cat built ~/kept; ls -A /tmp /dev/shm | grep -c '^[^/]'; grep -l '765[4]' /proc/[0-9]*/cmdline; true`); got != "1\nhome\n0" {
		t.Errorf("the agent phase finds %q", got)
	}
	h.OK("park", id)
	h.KillServer()
	if got := h.Shell(id, show); got != want {
		t.Errorf("after a park and a restart, a command sees %q", got)
	}

	order := []api.EventType{api.EventCreated, api.EventSetupStarted, api.EventSetupFinished, api.EventAgentStarted, api.EventParked, api.EventWoken}
	if got := eventTypes(storedEvents(t, h.Client(), id)); !slices.Equal(got, order) {
		t.Errorf("events are %v, want %v", got, order)
	}
}

func TestEventsStreamWhileSetupRuns(t *testing.T) {
	h := e2e.New(t)
	c := h.Client()
	// Setup cannot be told to go on, so the test ends it, and must have heard of its start by then.
	create := h.Start("create", "--empty", "--name", "slow", "--setup", "echo waiting; sleep 600")
	create.Await("waiting\n")
	var got []api.Event
	for event, err := range c.Events(t.Context(), "slow", 0, true) {
		if err != nil {
			t.Fatal(err)
		}
		if got = append(got, event); event.Type == api.EventSetupStarted {
			create.Signal(syscall.SIGKILL)
		} else if event.Type == api.EventSetupFailed {
			break
		}
	}
	if want := []api.EventType{api.EventCreated, api.EventSetupStarted, api.EventSetupFailed}; !slices.Equal(eventTypes(got), want) {
		t.Errorf("heard %v, want %v", eventTypes(got), want)
	}
}

func TestSetupFailsClosed(t *testing.T) {
	h := e2e.New(t)
	for name, c := range map[string]struct {
		flags []string
		want  string
	}{
		"exit code":      {[]string{"--setup", "exit 7"}, "`exit 7` failed with exit code 7"},
		"left of a pipe": {[]string{"--setup", "false | cat"}, "`false | cat` failed"},
		"left of and":    {[]string{"--setup", "false && true", "--setup", "true"}, "`false && true` failed"},
		"in the middle":  {[]string{"--setup", "false; true"}, "exit code 1"},
		"after set +e":   {[]string{"--setup", "set +e; false", "--setup", "true"}, "exit code 1"},
		"not found":      {[]string{"--setup", "no-such-program"}, "exit code 127"},
		"bad syntax":     {[]string{"--setup", "echo 'open"}, "exit code 2"},
		"early exit":     {[]string{"--setup", "exit 0", "--setup", "true"}, "before the later commands"},
		"not UTF-8":      {[]string{"--setup", `export ODD=$(printf '\377')`}, `"ODD", which is not UTF-8`},
		"full disk":      {[]string{"--setup", "head -c 3M /dev/zero > ~/f", "--disk", "1m"}, "out of disk space (1m)"},
		"timeout":        {[]string{"--setup", "sleep 600", "--setup-timeout", "2s"}, "timed out after 2s"},
	} {
		t.Run(name, func(t *testing.T) {
			h := h.For(t)
			args := slices.Concat([]string{"run", "--empty", "--name", "job", "--setup", "echo first-step >&2"}, c.flags, []string{"--", "echo", "agent"})
			if result := h.Fails(api.ExitSetupFailed, args, "first-step", c.want); result.Stdout != "" {
				t.Errorf("stdout has %q", result.Stdout)
			}
			if session := h.JSON[api.Session]("status", "job"); session.State != api.StateSetupFailed {
				t.Errorf("the state is %s", session.State)
			}
			if log := h.OK("logs", "job"); !strings.Contains(log, "first-step") {
				t.Errorf("the log is %q", log)
			}
			h.Fails(api.ExitAirlock, []string{"exec", "job", "--", "true"}, "has no agent phase")
			if slices.Contains(eventTypes(storedEvents(t, h.Client(), "job")), api.EventAgentStarted) {
				t.Error("the agent phase started")
			}
		})
	}
	if leaks := h.Leaks(); len(leaks) > 0 {
		t.Errorf("failed setups left %q", leaks)
	}
}

func TestAnInterruptedSetupHasNoAgentPhase(t *testing.T) {
	for name, interrupt := range map[string]func(*e2e.Home, context.CancelFunc){
		"the client leaves":  func(_ *e2e.Home, cancel context.CancelFunc) { cancel() },
		"the server stops":   func(h *e2e.Home, _ context.CancelFunc) { h.SignalServer(syscall.SIGTERM) },
		"the server crashes": func(h *e2e.Home, _ context.CancelFunc) { h.KillServer() },
	} {
		t.Run(name, func(t *testing.T) {
			h := e2e.New(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			request := api.CreateRequest{Name: "job", Setup: api.Setup{Commands: []string{"echo started; sleep 600"}}}
			_, err := h.Client().Create(ctx, request, client.CreateOptions{Progress: func(step api.Progress) {
				if len(step.Output) > 0 {
					interrupt(h, cancel)
				}
			}})
			if err == nil {
				t.Fatal("the session was created")
			}
			testenv.Eventually(t, "setup to fail and its processes to end", func() bool {
				return h.JSON[api.Session]("status", "job").State == api.StateSetupFailed && len(h.Leaks()) == 0
			})
			h.Fails(api.ExitAirlock, []string{"exec", "job", "--", "true"}, "has no agent phase")
		})
	}
}
