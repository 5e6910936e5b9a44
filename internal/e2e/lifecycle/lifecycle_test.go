//go:build linux

// Package lifecycle_test parks, wakes, evicts, expires and loses sessions.
package lifecycle_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAsAnOrdinaryUser(t *testing.T) {
	e2e.AsUser(t, "TestFilesOutliveParksAndRestarts", "TestAKilledSandboxIsReportedAndReplaced", "TestAKilledClientLeaksNothing")
}

func status(h *e2e.Home, session string) api.Session {
	return h.JSON[api.Session]("status", session)
}

func awaitState(t *testing.T, h *e2e.Home, session string, state api.State) {
	t.Helper()
	testenv.Eventually(t, session+" to be "+string(state), func() bool { return status(h, session).State == state })
}

func countEvents(t *testing.T, h *e2e.Home, session string, kind api.EventType) (n int) {
	t.Helper()
	for event, err := range h.Client().Events(t.Context(), session, 0, false) {
		if err != nil {
			t.Fatal(err)
		}
		if event.Type == kind {
			n++
		}
	}
	return n
}

func names(h *e2e.Home) (names []string) {
	for _, session := range h.JSON[[]api.Session]("ls", "--all") {
		names = append(names, session.Name)
	}
	slices.Sort(names)
	return names
}

// killSandboxes ends the home's sandboxes as an outsider would.
func killSandboxes(t *testing.T, h *e2e.Home) {
	t.Helper()
	killed := 0
	for _, leak := range h.Leaks() {
		var pid int
		if _, err := fmt.Sscanf(leak, "process %d:", &pid); err == nil && syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed++
		}
	}
	if killed == 0 {
		t.Fatal("found no sandbox to kill")
	}
}

func nativeDirs(h *e2e.Home, kind string) []string {
	dirs, _ := filepath.Glob(filepath.Join(h.Dir, "native", kind, "*"))
	return dirs
}

func TestFilesOutliveParksAndRestarts(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	id := h.OK("create", "--empty", "--name", "work")
	sandbox := status(h, id).Sandbox
	for round, between := range []func(){
		func() { h.OK("park", id) },
		func() { h.OK("park", id); h.KillServer() },
		h.KillServer,
		func() { h.OK("stop") },
		func() { h.SignalServer(syscall.SIGTERM) },
	} {
		h.Shell("work", fmt.Sprintf("echo %d >> log; echo %[1]d >> ~/log", round))
		between()
	}
	if got, want := h.Shell("work", "cat log ~/log | tr -d '\n'"), "0123401234"; got != want {
		t.Errorf("the files hold %q, want %q", got, want)
	}
	if now := status(h, "work"); now.ID != id || now.Sandbox != sandbox {
		t.Errorf("the session is now %s in %s; it was %s in %s", now.ID, now.Sandbox, id, sandbox)
	}
	h.OK("park", id)
	if leaks := h.Leaks(); len(leaks) > 0 {
		t.Errorf("a parked session holds %q", leaks)
	}
}

func TestARunningCommandIsNeverIdle(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[pool]\nidle = '300ms'")
	id := h.OK("create", "--empty")
	if got := h.Shell(id, "sleep 1.5; echo attached"); got != "attached" {
		t.Errorf("got %q", got)
	}
	h.OK("exec", id, "--detach", "--", "sh", "-c", "sleep 3; echo detached > done")
	if state := status(h, id).State; state != api.StateRunning {
		t.Errorf("the state is %s", state)
	}
	h.KillServer()
	awaitState(t, h, id, api.StateParked)
	if got := h.Shell(id, "cat done"); got != "detached" {
		t.Errorf("got %q", got)
	}
}

func TestRacingRequestsGetOneSandbox(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	c := h.Client()
	var group sync.WaitGroup
	ids := make([]string, 20)
	for i := range ids {
		group.Go(func() {
			session, err := c.Create(t.Context(), api.CreateRequest{}, client.CreateOptions{IdempotencyKey: "once"})
			if ids[i] = session.ID; err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if ids = slices.Compact(ids); len(ids) != 1 {
		t.Fatalf("one key made the sessions %q", ids)
	}
	if _, err := c.Create(t.Context(), api.CreateRequest{Name: "other"}, client.CreateOptions{IdempotencyKey: "once"}); err == nil {
		t.Error("the key was accepted for another request")
	}

	h.OK("park", ids[0])
	for range 20 {
		group.Go(func() {
			if _, err := c.Exec(t.Context(), ids[0], api.ExecRequest{Argv: []string{"sh", "-c", "echo >> /tmp/visits"}}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if visits, wakes := h.Shell(ids[0], "wc -l < /tmp/visits"), countEvents(t, h, ids[0], api.EventWoken); visits != "20" || wakes != 1 {
		t.Errorf("%s commands met in one sandbox, after %d wakes", visits, wakes)
	}
}

func TestAFullPoolEvictsTheIdleAndQueuesTheRest(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[pool]\nmax_running = 2")
	for _, name := range []string{"a", "b"} {
		h.OK("create", "--empty", "--name", name)
	}
	h.Shell("a", "true")
	h.OK("create", "--empty", "--name", "c")
	if a, b := status(h, "a").State, status(h, "b").State; a != api.StateReady || b != api.StateParked {
		t.Fatalf("a is %s and b, the longest idle, is %s", a, b)
	}

	var holders []*e2e.Process
	for _, name := range []string{"a", "c"} {
		holder := h.Start("exec", name, "--", "sh", "-c", "echo holding; cat")
		holder.Await("holding")
		holders = append(holders, holder)
	}
	queued := h.Start("exec", "b", "--timeout", "2s", "--", "echo", "admitted")
	time.Sleep(2500 * time.Millisecond) // the wait must be longer than the command's timeout
	if state := status(h, "b").State; state != api.StateParked {
		t.Errorf("b is %s in a full pool", state)
	}
	_ = holders[0].Stdin.Close()
	if result := queued.Wait(); result.Code != 0 || result.Stdout != "admitted\n" {
		t.Error(result)
	}
	if state := status(h, "c").State; state != api.StateRunning {
		t.Errorf("the busy session is %s", state)
	}
}

func TestASmallerPoolStillAdoptsWhatIsRunning(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	for _, name := range []string{"a", "b", "idle"} {
		if h.OK("create", "--empty", "--name", name); name != "idle" {
			h.OK("exec", name, "--detach", "--", "sleep", "600")
		}
	}
	h.SignalServer(syscall.SIGTERM)
	h.Configure("[pool]\nmax_running = 1")
	awaitState(t, h, "idle", api.StateParked)
	for _, name := range []string{"a", "b"} {
		testenv.Same(t, "answers", h.Shell(name, "echo answers"))
		testenv.Same(t, api.StateRunning, status(h, name).State)
	}
}

func TestForcedRemovalAndStopDoNotWaitForTheQueue(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[pool]\nmax_running = 1")
	server := h.Serve()
	for _, name := range []string{"removed", "queued", "busy"} {
		h.OK("create", "--empty", "--name", name)
	}
	h.OK("exec", "busy", "--detach", "--", "sleep", "600")
	var waiting []*e2e.Process
	for _, name := range []string{"queued", "removed", "removed", "removed"} {
		waiting = append(waiting, h.Start("exec", name, "--", "true"))
	}
	testenv.Eventually(t, "both sessions to queue", func() bool {
		response := testenv.Must(http.Get(server.URL + "/metrics"))
		defer response.Body.Close()
		return strings.Contains(string(testenv.Must(io.ReadAll(response.Body))), "airlock_sandboxes_queued 2")
	})
	h.OK("rm", "--force", "removed")
	for _, p := range waiting[1:] {
		testenv.Same(t, api.ExitAirlock, p.Wait().Code)
	}
	h.OK("stop")
	if got := waiting[0].Wait(); got.Code != api.ExitAirlock || !strings.Contains(got.Stderr, "stopping") {
		t.Error(got)
	}
	testenv.Same(t, nil, h.Leaks())
}

func TestAKilledSandboxIsReportedAndReplaced(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	id := h.OK("create", "--empty")
	running := h.Start("exec", id, "--", "sh", "-c", "echo kept > file; echo started; sleep 600")
	running.Await("started")
	killSandboxes(t, h)
	if result := running.Wait(); result.Code != api.ExitAirlock || !strings.Contains(result.Stderr, "sandbox") {
		t.Errorf("the command's caller got %s", result)
	}
	awaitState(t, h, id, api.StateParked)
	if countEvents(t, h, id, api.EventSandboxGone) != 1 || h.Shell(id, "cat file") != "kept" {
		t.Error(h.OK("events", id))
	}

	h.OK("park", id)
	if err := os.Rename(filepath.Join(h.Dir, "native", "sandboxes", status(h, id).Sandbox), h.Path("taken")); err != nil {
		t.Fatal(err)
	}
	if h.Shell(id, "cat file") != "kept" || countEvents(t, h, id, api.EventReconnectFailed) != 1 {
		t.Error(h.OK("events", id))
	}
}

func TestAMissingWorkspaceIsAnError(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[retention]\nttl = '1ms'\nsweep = '1h'")
	id := h.OK("create", "--empty")
	h.Shell(id, "echo kept > file")
	killSandboxes(t, h) // so that the file is nowhere but on the volume, which expiry must then wait for
	awaitState(t, h, id, api.StateParked)
	volume := nativeDirs(h, "volumes")[0]
	if err := os.Rename(volume, h.Path("away")); err != nil {
		t.Fatal(err)
	}
	h.Fails(api.ExitAirlock, []string{"exec", id, "--", "ls"}, "is lost")
	if state := status(h, id).State; state != api.StateLost {
		t.Errorf("the state is %s", state)
	}
	h.OK("gc")
	if err := os.Rename(h.Path("away"), volume); err != nil {
		t.Fatal(err)
	}
	if got := h.Shell(id, "cat file"); got != "kept" {
		t.Errorf("once the volume is back, got %q", got)
	}
}

func TestAKilledClientLeaksNothing(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	for name, script := range map[string]string{"reader": "true", "writer": "echo work > file"} {
		run := h.Start("run", "--empty", "--name", name, "--", "sh", "-c", script+"; setsid sleep 600 & echo started; sleep 600")
		run.Await("started")
		run.Signal(syscall.SIGKILL)
	}
	awaitState(t, h, "writer", api.StateParked)
	testenv.Eventually(t, "only the work to be left", func() bool { return slices.Equal(names(h), []string{"writer"}) && len(h.Leaks()) == 0 })
	h.Fails(api.ExitAirlock, []string{"rm", "writer"}, "not applied", "--force")
}

func TestExpiryKeepsAnUnappliedPatch(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[retention]\nttl = '1ms'\nsweep = '1h'")
	for _, name := range []string{"clean", "changed", "crashed", "pinned", "live"} {
		h.OK("create", "--empty", "--name", name)
		if name == "changed" || name == "crashed" {
			h.Shell(name, "echo work > file")
		}
		if name == "crashed" { // so that nobody has looked at its files
			killSandboxes(t, h)
			awaitState(t, h, name, api.StateParked)
		} else if name != "live" {
			h.OK("park", name)
		}
	}
	h.OK("pin", "pinned")
	time.Sleep(2 * time.Millisecond)

	if planned := h.JSON[[]api.SweepAction]("gc", "--dry-run"); len(planned) < 3 || len(names(h)) != 5 {
		t.Errorf("a dry run planned %+v and left %q", planned, names(h))
	}
	h.OK("gc")
	if got := names(h); !slices.Equal(got, []string{"changed", "crashed", "live", "pinned"}) {
		t.Errorf("left %q", got)
	}
	for _, name := range []string{"changed", "crashed"} {
		if state, patch := status(h, name).State, h.OK("diff", name); state != api.StateClosed || !strings.Contains(patch, "+work") {
			t.Errorf("%s is %s, with the patch %q", name, state, patch)
		}
		h.Fails(api.ExitAirlock, []string{"exec", name, "--", "true"}, "has expired")
	}
}

func TestTheDiskCapSparesUnappliedChanges(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[retention]\ndisk_cap = '2500k'")
	h.Write("big", strings.Repeat("x", 1<<20))
	for _, name := range []string{"changed", "old", "young"} {
		h.OK("create", "--name", name)
		if name == "changed" {
			h.Shell(name, "echo work > file")
		}
		h.OK("park", name)
	}
	h.OK("gc")
	if got := names(h); !slices.Equal(got, []string{"changed", "young"}) {
		t.Errorf("left %q", got)
	}
}

func TestASweepRemovesOnlyItsOwnOrphans(t *testing.T) {
	t.Parallel()
	h, neighbour := e2e.New(t), e2e.New(t)
	theirs := neighbour.OK("create", "--empty")
	neighbour.Shell(theirs, "echo alive > /tmp/mark")

	// A database from before a session was made leaves its sandbox and volume without a record.
	h.OK("run", "--empty", "--", "true")
	h.OK("stop")
	database := filepath.Join(h.Dir, "airlock.db")
	earlier, err := os.ReadFile(database)
	if err != nil {
		t.Fatal(err)
	}
	h.OK("create", "--empty")
	h.SignalServer(syscall.SIGTERM)
	if err := os.WriteFile(database, earlier, 0o600); err != nil || len(h.Leaks()) == 0 {
		t.Fatal("there is no orphan:", err)
	}

	h.OK("gc")
	if left := slices.Concat(h.Leaks(), nativeDirs(h, "sandboxes"), nativeDirs(h, "volumes")); len(left) > 0 {
		t.Errorf("left %q", left)
	}
	if got := neighbour.Shell(theirs, "cat /tmp/mark"); got != "alive" {
		t.Errorf("the neighbour's sandbox has %q", got)
	}
}

func TestAllowlistsApplyAgainOnWake(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	id := h.OK("create", "--empty")
	h.OK("park", id)
	running := h.OK("create", "--empty")
	h.SignalServer(syscall.SIGTERM)
	h.Configure("images = ['python:3.12']")
	awaitState(t, h, running, api.StateParked)
	if reason := status(h, running).Reason; !strings.Contains(reason, "no longer allows") || len(h.Leaks()) > 0 {
		t.Errorf("the running session was parked because %q, and left %q", reason, h.Leaks())
	}
	h.Fails(api.ExitAirlock, []string{"exec", id, "--", "true"}, "does not allow the image host")
}

func TestRemovalDoesNotWaitForSetup(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	create := h.Start("create", "--empty", "--name", "slow", "--setup", "echo waiting; sleep 600")
	create.Await("waiting\n")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := h.Client().Remove(ctx, "slow", false); err != nil {
		t.Fatal(err)
	}
	if result := create.Wait(); result.Code == 0 || len(names(h)) > 0 {
		t.Errorf("create gave %s, and left %q", result, names(h))
	}
}

// The stages' names and the line's format are a public interface, so they are spelled out here.
func TestStageLines(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Write("file", "content")
	h.OK("run", "--setup", "true", "--", "true")
	id := h.OK("create", "--setup", "true")
	h.OK("park", id)
	h.Shell(id, "true")
	log, err := os.ReadFile(filepath.Join(h.Dir, "server.log"))
	if err != nil {
		t.Fatal(err)
	}
	lines := regexp.MustCompile(`(?m)\[timing\] stage=(\w+) ms=\d+ sandbox=\S+ session=[a-z0-9]+( mode=\w+)?$`).FindAllStringSubmatch(string(log), -1)
	var got []string
	for _, line := range lines {
		got = append(got, line[1]+line[2])
	}
	want := []string{
		"acquire_total", "mounts", "prepare_workspace", "probe_capabilities",
		"sandbox_start mode=create", "sandbox_start mode=reconnect", "setup mode=cache", "setup mode=run",
	}
	if slices.Sort(got); !slices.Equal(slices.Compact(got), want) || len(lines) != strings.Count(string(log), "[timing]") {
		t.Errorf("want %s in:\n%s", strconv.Quote(strings.Join(want, ", ")), log)
	}
}
