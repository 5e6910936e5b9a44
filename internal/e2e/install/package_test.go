//go:build linux

package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

// insideEnv makes the tests in the VM use the installed programs.
const insideEnv = "AIRLOCK_TEST_BIN=/usr/bin AIRLOCK_TEST_REQUIRE=all"

func insideVM(t *testing.T) {
	t.Helper()
	if !strings.Contains(read(t, "/proc/cmdline"), bootedForJob) {
		t.Skip("it changes the machine, so only TestVM runs it")
	}
}

// login runs a shell command in a login session, and returns what it printed.
func login(t *testing.T, user, command string) string {
	t.Helper()
	return run(t, "runuser", "--login", user, "--command", insideEnv+" "+command)
}

func TestPackage(t *testing.T) {
	insideVM(t)
	run(t, "dpkg", "--install", "/job/airlock.deb")
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := exec.Command("journalctl", "--lines", "80", "--no-hostname", "_TRANSPORT=stdout", "+", "_PID=1").CombinedOutput()
			t.Logf("the journal:\n%s", log)
		}
	})
	t.Run("Files", testFiles)
	t.Run("Service", testService)
	t.Run("LostLimits", testLostLimits)
	t.Run("Fixes", testFixes)
	for user, manager := range map[string]string{"root": "--system", "tester": "--user"} {
		t.Run("Login-"+user, func(t *testing.T) {
			wantTexts(t, login(t, user, "/job/install.test -test.v -test.run ^TestFromALogin$"), "--- PASS: TestFromALogin ")
		})
		t.Run("Conformance-"+user, func(t *testing.T) { testConformance(t, user, manager) })
	}
	t.Run("Removal", testRemoval)
}

func testFiles(t *testing.T) {
	testenv.Same(t, "", run(t, "dpkg", "--verify", "airlock"))
	testenv.Same(t, "disabled", run(t, "systemctl", "show", "--value", "--property", "UnitFileState", "airlock"))
	wantTexts(t, run(t, "bash", "-c", ". /usr/share/bash-completion/completions/airlock; complete -p airlock"), "__start_airlock")
	wantTexts(t, read(t, "/usr/share/zsh/vendor-completions/_airlock"), "#compdef airlock")
	wantTexts(t, read(t, "/usr/share/fish/vendor_completions.d/airlock.fish"), "complete -c airlock")
}

func testConformance(t *testing.T, user, manager string) {
	passed := login(t, user, "systemd-run "+manager+" --scope --quiet -p Delegate=yes /job/native.test -test.v"+
		" -test.run '^Test(ConformanceOnHost|ControlsAreTruthful|SandboxOutlivesAKilledServer)$'")
	// The suite leaves these out where the provider does not offer them.
	for _, test := range []string{"Contract/Freeze", "Limits/CPU", "Limits/Memory", "Limits/Pids"} {
		wantTexts(t, passed, "--- PASS: TestConformanceOnHost/"+test+" ")
	}
}

func controls(h *e2e.Home) map[api.ControlName]api.Control {
	byName := map[api.ControlName]api.Control{}
	for _, control := range h.JSON[[]api.ProviderCheck]("doctor")[0].Controls {
		byName[control.Name] = control
	}
	return byName
}

// wantToOutlive checks that a session's commands and limits outlive each of the events.
func wantToOutlive(t *testing.T, h *e2e.Home, events ...func()) {
	t.Helper()
	h.OK("create", "--empty", "--name", "kept", "--cpus", "0.5", "--memory", "64m", "--pids", "16")
	waiter := h.OK("exec", "kept", "--detach", "--", "sh", "-c", "mkfifo /tmp/go; cat /tmp/go")
	for _, event := range events {
		event()
		testenv.Same(t, "50000 100000\n67108864", h.Shell("kept", "cd /sys/fs/cgroup; cat cpu.max memory.max"))
	}
	h.Shell("kept", "test -p /tmp/go && echo outlived >/tmp/go")
	testenv.Same(t, "outlived", h.OK("logs", "kept", waiter, "--follow"))

	h.Shell("kept", `throttled() { while read -r key count; do [ $key != nr_throttled ] || break; done </sys/fs/cgroup/cpu.stat; }
		throttled; before=$count; until [ $count -gt $((before + 2)) ]; do throttled; done`)
	h.Fails(137, []string{"exec", "kept", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=256M", "count=1"}, "out of memory (64m)")
	h.Fails(2, []string{"exec", "kept", "--", "sh", "-c", "for i in $(seq 100); do sleep 600 & done"}, "too many processes (limit 16)")
}

func cgroupOf(t *testing.T, pid int) string {
	t.Helper()
	return strings.TrimSpace(strings.TrimPrefix(read(t, fmt.Sprint("/proc/", pid), "cgroup"), "0::"))
}

func TestFromALogin(t *testing.T) {
	insideVM(t)
	wantTexts(t, cgroupOf(t, os.Getpid()), "/session-")
	h := e2e.New(t)
	mainJob(t, h)
	var scopes []string
	wantScope := func() {
		t.Helper()
		h.OK("ls")
		scope := strings.TrimSuffix(cgroupOf(t, h.ServerPid()), "/airlock-main")
		if !strings.HasPrefix(filepath.Base(scope), "airlock-") || filepath.Ext(scope) != ".scope" {
			t.Errorf("the server runs in %s", scope)
		}
		scopes = append(scopes, scope)
	}
	wantScope()
	wantToOutlive(t, h, func() {
		h.KillServer()
		h.Env = append(h.Env, "XDG_RUNTIME_DIR=", "DBUS_SESSION_BUS_ADDRESS=") // as under an MCP client
		wantScope()
	}, func() {
		h.Serve()
		wantScope()
		testenv.Same(t, api.Control{Name: api.ControlMemory, State: api.Enforced, Detail: "cgroup v2"}, controls(h)[api.ControlMemory])
	})
	h.OK("stop")
	for _, scope := range scopes {
		testenv.Eventually(t, scope+" to go", func() bool {
			_, err := os.Stat("/sys/fs/cgroup" + scope)
			return os.IsNotExist(err)
		})
	}
}

func testService(t *testing.T) {
	testenv.Check(t, os.WriteFile("/etc/airlock/config.toml", []byte("listen = '127.0.0.1:7421'\n"), 0o644))
	run(t, "systemctl", "enable", "--now", "airlock")
	server := func() string { return run(t, "systemctl", "show", "--value", "--property", "MainPID", "airlock") }
	if apparmor := run(t, "apparmor_parser", "--version"); !strings.Contains(apparmor, "version 3.") {
		wantTexts(t, read(t, "/proc", server(), "attr/apparmor/current"), "usr.bin.airlock")
	} else if _, err := os.Lstat("/etc/apparmor.d/usr.bin.airlock"); err == nil {
		t.Errorf("the profile is installed for %s, which cannot read it", apparmor)
	}

	h := e2e.New(t)
	h.OK("remote", "add", "team", "http://127.0.0.1:7421", "--token", run(t, "sudo", "-u", "airlock", "airlock", "token", "create", "--user", "member"))
	h.Env = append(h.Env, "AIRLOCK_REMOTE=team")
	mainJob(t, h)
	replacedBy := func(command ...string) func() {
		return func() {
			before := server()
			run(t, command[0], command[1:]...)
			testenv.Eventually(t, "a new server", func() bool { now := server(); return now != before && now != "0" })
			run(t, "systemctl", "start", "airlock") // returns once it is ready
		}
	}
	wantToOutlive(t, h,
		replacedBy("systemctl", "restart", "airlock"),
		replacedBy("systemctl", "kill", "--signal", "KILL", "airlock"),
		replacedBy("dpkg", "--install", "/job/airlock.deb"))
	h.Shell("kept", "echo work >unapplied")
}

// Some versions of systemd do this to what KillMode=process leaves in a unit that they restart.
func testLostLimits(t *testing.T) {
	h := e2e.New(t)
	h.OK("create", "--empty", "--name", "s", "--memory", "64m")
	scope := filepath.Dir(cgroupOf(t, h.ServerPid()))
	h.KillServer()
	testenv.Check(t, os.WriteFile("/sys/fs/cgroup"+scope+"/cgroup.subtree_control", []byte("-cpu -memory -pids"), 0))
	testenv.Same(t, "67108864", h.Shell("s", "cat /sys/fs/cgroup/memory.max"))
}

// Doctor's fixes must work, for a user who has no manager, and then one without the cpu controller, as on Ubuntu 22.04.
func testFixes(t *testing.T) {
	const dropIns = "/etc/systemd/system/user@1001.service.d"
	testenv.Check(t, os.Mkdir(dropIns, 0o755))
	testenv.Check(t, os.WriteFile(dropIns+"/old.conf", []byte("[Service]\nDelegate=\nDelegate=memory pids\n"), 0o644))
	doctor := func() string {
		report := run(t, "setpriv", "--reuid", "second", "--regid", "second", "--clear-groups", "--reset-env", "sh", "-c", "airlock doctor && airlock stop")
		return strings.Join(strings.Fields(report), " ")
	}
	wantTexts(t, doctor(), "native works", "memory absent", "sudo loginctl enable-linger 1001")
	run(t, "loginctl", "enable-linger", "1001")
	run(t, "systemctl", "start", "user@1001") // returns once it is ready
	wantTexts(t, doctor(), "memory enforced", "cpu absent", "systemctl edit user@.service")
}

// The service is still running, with its session.
func testRemoval(t *testing.T) {
	run(t, "dpkg", "--purge", "airlock")
	for _, path := range []string{"/usr/bin/airlock", "/etc/airlock", "/etc/apparmor.d/usr.bin.airlock",
		"/etc/systemd/system/multi-user.target.wants/airlock.service", "/sys/fs/cgroup/airlock.slice/airlock-sandboxes.service"} {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
	testenv.Same(t, "", run(t, "find", "/proc", "-maxdepth", "1", "-ignore_readdir_race", "-user", "airlock"))
	testenv.Same(t, "work", run(t, "find", "/var/lib/airlock", "-name", "unapplied", "-exec", "cat", "{}", "+"))
}
