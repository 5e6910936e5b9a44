//go:build linux

package commands

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func sessions(h *e2e.Home) []api.Session { return h.JSON[[]api.Session]("ls") }

func TestRunLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	got := h.Run("run", "--empty", "--setup", "echo preparing", "--", "sh", "-c", "echo out; exit 4")
	if got.Code != 4 || got.Stdout != "out\n" || !strings.Contains(got.Stderr, "preparing\n") {
		t.Errorf("only the command's bytes belong on stdout: %s", got)
	}
	h.OK("run", "--empty", "--rm", "--", "touch", "work")

	for _, args := range [][]string{
		{"run", "--empty", "--", "sh", "-c", "echo ready; exec sleep 600"},
		{"run", "--empty", "--setup", "echo ready; sleep 600", "--", "true"},
		{"create", "--empty", "--setup", "echo ready; sleep 600"},
	} {
		p := h.Start(args...)
		p.Await("ready")
		p.Signal(syscall.SIGINT)
		if got := p.Wait(); got.Code != 130 {
			t.Errorf("%q: %s", args, got)
		}
		if left := sessions(h); len(left) > 0 {
			t.Fatalf("%q left %+v", args, left)
		}
	}

	p := h.Start("run", "--empty", "--", "sh", "-c", "echo ready; exec sleep 600")
	p.Await("ready")
	p.Signal(syscall.SIGKILL)
	testenv.Eventually(t, "the killed command's session to go", func() bool { return len(sessions(h)) == 0 })
}

func TestRunKeepsWorkAndFailedSetup(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Fails(0, []string{"run", "--empty", "--name", "work", "--", "sh", "-c", "echo kept >file"}, "airlock diff")
	if state := h.JSON[api.Session]("status", "work").State; state != api.StateParked {
		t.Errorf("the session is %s", state)
	}
	h.Fails(api.ExitAirlock, []string{"rm", "work"}, "--force")
	if got := h.Shell("work", "cat file"); got != "kept" {
		t.Errorf("the file holds %q", got)
	}

	h.Fails(0, []string{"run", "--empty", "--", "truncate", "-s", "11G", "too-large-to-store"}, "the workspace changed")

	failed := h.Fails(api.ExitSetupFailed, []string{"run", "--empty", "--name", "broken", "--setup", "echo why; false", "--", "echo", "ran"}, "why")
	if failed.Stdout != "" || !strings.Contains(h.OK("logs", "broken"), "why") {
		t.Errorf("the command ran, or the log is gone: %s", failed)
	}

	h.Start("create", "--empty", "--name", "slow", "--setup", "echo begun; sleep 1; echo over; false").Await("begun")
	if got := h.Run("logs", "slow", "--follow"); got.Code != api.ExitSetupFailed || !strings.Contains(got.Stdout, "begun\nover\n") {
		t.Errorf("following a setup: %s", got)
	}
}

func TestLifecycleCommands(t *testing.T) {
	h := withSession(t)
	follower := h.Start("events", "s", "--follow")
	follower.Await(string(api.EventAgentStarted))
	h.OK("park", "s")
	follower.Await(string(api.EventParked))
	h.OK("pin", "s")
	if session := h.JSON[api.Session]("status", "s"); session.State != api.StateParked || !session.Pinned {
		t.Errorf("after park and pin: %+v", session)
	}
	process := h.OK(shell("sleep 600", "--detach")...)
	for args, texts := range map[string][]string{
		"status s":            {"running", "isolation", process, "sleep 600"},
		"ls":                  {"NAME", " s ", "running"},
		"events s":            {"session.created", "session.woken"},
		"doctor":              {"native", "isolation", "enforced"},
		"__complete exec s":   {"s\t"},
		"gc --dry-run --json": {"["},
	} {
		got := h.OK(strings.Fields(args)...)
		for _, text := range texts {
			if !strings.Contains(got, text) {
				t.Errorf("%s does not print %q:\n%s", args, text, got)
			}
		}
	}
	h.Fails(api.ExitAirlock, []string{"rm", "absent", "s"}, "absent")
	if got := follower.Wait(); got.Code != 0 || len(sessions(h)) > 0 {
		t.Errorf("rm stopped at the first failure, or the events did not end with their session: %s", got)
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Write("bad/airlock.toml", "[setup]\ncomands = ['true']\n")
	h.Write("caf\xe9/file", "")
	for args, cause := range map[string]string{
		"rnu":                                     "airlock run",
		"run --no-such-flag -- true":              "--no-such-flag",
		"run --empty":                             "CMD is missing",
		"run --setup npm ci -- true":              `"ci"`,
		"run --memory lots -- true":               `"lots" is not a size`,
		"run --timeout 5 -- true":                 `"5" is not a duration`,
		"run --empty --cpus -1 -- true":           "cpus",
		"run --dir /no/such/dir -- true":          "/no/such/dir",
		"run --dir bad -- true":                   "comands",
		"run --empty --secret NOT_SET -- true":    "NOT_SET",
		"run --empty --provider nope -- true":     "nope",
		"run --empty --profile nope -- true":      "nope",
		"run --empty --allow a*b -- true":         "a*b",
		"create --empty --name a/b":               "a/b",
		"exec absent -- true":                     "absent",
		"exec .. -- true":                         "..",
		"exec -- true now":                        "session",
		"run --empty ls -t":                       "put --",
		"exec absent ls -t":                       "put --",
		"run --empty ls -la":                      "needs --",
		"run --empty --setup false -- echo \xff":  "UTF-8, at argv/1",
		"run --empty --env A=\xff -- true":        "UTF-8, at env/A",
		"run --empty --setup \xff -- true":        "UTF-8, at setup/commands/0",
		"run --dir caf\xe9 -- true":               "UTF-8",
		"run --empty --memory 0 -- true":          "cannot be turned off",
		"run --empty --cpus nan -- true":          "--cpus",
		"run --empty --pids many -- true":         "--pids",
		"run --empty --output-dir o -- true":      "--output",
		"run --empty --workdir /usr -- true":      "/usr cannot be the workspace",
		"status":                                  "SESSION is missing",
		"status a b":                              `"b"`,
		"logs absent --offset -1":                 "--offset",
		"forward absent 80:http":                  "80:http",
		"--remote nowhere ls":                     "nowhere",
		"remote add x ftp://host --token t":       "address",
		"remote add x http://a.invalid --token t": "unencrypted",
		"token create":                            "--user",
		"token revoke nope":                       "no token has that id",
		"completion tcsh":                         "tcsh",
	} {
		got := h.Run(strings.Fields(args)...)
		message, fix, _ := strings.Cut(got.Stderr, "\n")
		if got.Code != api.ExitAirlock || got.Stdout != "" || !strings.Contains(got.Stderr, cause) ||
			!strings.HasPrefix(message, "airlock: ") || !strings.HasPrefix(fix, "  fix: ") || strings.Count(fix, "\n") != 1 {
			t.Errorf("%s: want 125 and one message with %q and a fix, got %s", args, cause, got)
		}
	}
	if left := sessions(h); len(left) > 0 {
		t.Errorf("bad input left %+v", left)
	}
}

func TestNeverStartsUnprotected(t *testing.T) {
	t.Parallel()
	refused := func(t *testing.T, h *e2e.Home, got e2e.Result, cause string) {
		t.Helper()
		if got.Code != api.ExitAirlock || got.Stdout != "" || !strings.Contains(got.Stderr, cause) || !strings.Contains(got.Stderr, "fix: ") {
			t.Errorf("want 125, %q and a fix, got %s", cause, got)
		}
		if doctor := h.Run("doctor"); doctor.Code == 0 || !strings.Contains(doctor.Stdout, cause) {
			t.Errorf("doctor: %s", doctor)
		}
	}
	run := []string{"run", "--empty", "--", "echo", "ran"}

	for name, guest := range map[string]string{"missing guest": "", "dynamic guest": testenv.Program(t, "ls")} {
		t.Run(name, func(t *testing.T) {
			h := e2e.New(t)
			for to, from := range map[string]string{"airlock": h.Program, "airlock-guest": guest} {
				if from != "" {
					testenv.Must(exec.Command("cp", from, h.Path(to)).Output())
				}
			}
			h.Program = h.Path("airlock")
			refused(t, h, h.Run(run...), "airlock-guest")
		})
	}

	t.Run("user namespaces forbidden", func(t *testing.T) {
		// The limit belongs to the test's own namespace; the one that it allows makes airlock an ordinary user.
		const forbid = `echo 1 >/proc/sys/user/max_user_namespaces && exec unshare --map-user=1000 --map-group=1000 "$@"`
		unshare := testenv.Program(t, "unshare")
		if output, err := exec.Command(unshare, "-Ur", "sh", "-c", forbid, "-", "true").CombinedOutput(); err != nil {
			testenv.Missing(t, "nested user namespaces (%s)", output)
		}
		h := e2e.New(t)
		cmd := h.Command(run...)
		cmd.Path, cmd.Args = unshare, append([]string{"unshare", "-Ur", "sh", "-c", forbid, "-"}, cmd.Args...)
		refused(t, h, h.Launch(cmd).Wait(), "user.max_user_namespaces")
	})
}

func TestServerIsNotToldTheShellsSecrets(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Env = []string{"SOME_API_KEY=hunter22"}
	inside := h.OK("run", "--empty", "--", "env")
	server := fmt.Sprintf("/proc/%d/", h.ServerPid())
	if strings.Contains(inside+string(testenv.Must(os.ReadFile(server+"environ"))), "hunter22") {
		t.Error("the variable reached the server or the sandbox")
	}
	if dir := testenv.Must(os.Readlink(server + "cwd")); dir != "/" {
		t.Errorf("the server holds %s", dir)
	}
}
