//go:build linux

package network

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

// team is a server that restarts with other settings, and a member who follows it to its new port.
type team struct {
	h, member *e2e.Home
	token     string
}

func newTeam(h *e2e.Home, settings string) team {
	h.Configure(settings)
	server := h.Serve()
	token := server.Token("member")
	return team{h, server.Remote(token), token}
}

func (t team) restart(settings string) {
	t.h.SignalServer(syscall.SIGTERM)
	t.h.Configure(settings)
	t.serve()
}

func (t team) serve() {
	t.member.OK("remote", "remove", "team")
	t.member.OK("remote", "add", "team", t.h.Serve().URL, "--token", t.token)
}

func TestThePerUserServerLeavesTheTeamsSessionsAlone(t *testing.T) {
	h := newHome(t)
	const settings = "profiles.large.limits.pids = 2000\n"
	team := newTeam(h, settings)
	member := team.member
	running := member.OK(words("create --empty --profile large")...)
	process := member.OK("exec", running, "--detach", "--", "sleep", "7051")
	clean := member.OK(words("create --empty")...)
	member.Shell(clean, "head -c 3000000 /dev/urandom >~/big")
	member.OK("park", clean)
	events := member.OK("events", running) + member.OK("events", clean)

	// To the per-user server, this is as if serve had had --config.
	h.SignalServer(syscall.SIGTERM)
	h.Configure("retention.disk_cap = '1m'\nprofiles.default.limits.cpus = 1\n")
	h.OK("gc")
	for _, command := range []string{"exec " + clean + " -- true", "fork " + clean + " --name copy", "egress " + clean + " --allow a.test", "logs " + running + " " + process, "diff " + running, "rm " + running} {
		h.Fails(api.ExitAirlock, words(command), "`airlock serve`, which is not running")
	}
	h.Configure("linger = '1ms'")
	h.OK(words("run --empty -- true")...)
	testenv.Eventually(t, "the per-user server to leave", func() bool {
		_, err := os.Stat(filepath.Join(h.Dir, "airlock.sock"))
		return err != nil
	})

	h.Configure(settings)
	team.serve()
	testenv.Same(t, events, member.OK("events", running)+member.OK("events", clean))
	testenv.Same(t, api.StateRunning, member.JSON[api.Session]("status", running).State)
	member.Shell(clean, "test -s ~/big")

	h.SignalServer(syscall.SIGTERM)
	h.OK("stop")
	testenv.Same(t, nil, h.Leaks())
}

func TestATightenedProfileBindsExistingSessions(t *testing.T) {
	h := newHome(t)
	port := serve(t, hello)
	h.Write(h.Path("key"), token)
	const hosts = "[profiles.default]\nhosts = {'a.test' = '127.0.0.1', 'b.test' = '127.0.0.1', 'c.test' = '127.0.0.1'}\n"
	generous := hosts + fmt.Sprintf("agent.allow = ['a.test', 'b.test']\ncredentials = [{name = 'HELD', host = 'd.test', from = 'file:%s'}]\n", h.Path("key"))
	const strict = hosts + "agent.allow = ['a.test']\n"
	team := newTeam(h, generous)
	member := team.member
	reach := func(session string) string {
		return member.Shell(session, `for host in a b c; do curl -sf -o /dev/null http://$host.test:`+port+` && printf $host; done; printf " ${HELD:+held}"`)
	}
	live := member.OK(words("create --empty --name live")...)
	h.OK("egress", live, "--allow", "c.test") // the operator's own grant
	member.Shell("live", "sleep 7050 >/dev/null 2>&1 & echo $! >pid; head -c 3000000 /dev/urandom >big")
	member.OK(words("create --empty --name parked")...)
	member.OK("park", "parked")
	wantReach := func(session, want string) {
		t.Helper()
		if got := strings.TrimSpace(reach(session)); got != want {
			t.Errorf("%s reaches %q, want %q", session, got, want)
		}
	}
	wantReach("live", "abc held")

	team.restart(strict)
	member.OK(words("fork parked --name fork")...)
	wantReach("live", "ac")
	wantReach("parked", "a")
	wantReach("fork", "a")
	member.Shell("live", "kill -0 $(cat pid)")
	want(t, "the status", member.OK("status", "live"), "no allow rule b.test", "no credential HELD@d.test")
	want(t, "the events", member.OK("events", "live"), `the profile "default" has changed`, "ask the operator")

	member.OK(words("egress parked --deny a.test")...)
	team.restart(generous)
	wantReach("live", "abc held")
	wantReach("parked", "held") // its owner has restated its rules

	sandbox := member.JSON[api.Session]("status", "live").Sandbox
	team.restart(generous + "limits = {cpus = 1, disk = '1m'}\n")
	if got := member.Shell("fork", "echo $GOMAXPROCS"); got != "1" {
		t.Errorf("the fork has %s CPUs", got)
	}
	if after := member.JSON[api.Session]("status", "live"); after.Sandbox == sandbox || after.Limits.CPUs != 1 {
		t.Errorf("the running session has the sandbox %s, as it had %s, and the limits %+v", after.Sandbox, sandbox, after.Limits)
	}
	want(t, "the changes that are over the new limit", member.OK("diff", "live", "--stat"), "big")
}

func TestWorkComesOutOfASessionWhoseImageIsNoLongerAllowed(t *testing.T) {
	h := newHome(t)
	h.OK(words("create --empty --name s")...)
	h.Shell("s", "echo work >notes.txt")
	h.OK("checkpoint", "s", "first")
	h.SignalServer(syscall.SIGTERM)
	h.Configure("images = ['python:3.12']")

	want(t, "the diff", h.OK("diff", "s"), "+work")
	for _, command := range []string{"exec s -- true", "fork s --name copy", "fork s --name copy --checkpoint first", "rollback s first"} {
		h.Fails(api.ExitAirlock, words(command), "does not allow the image host", "airlock diff")
	}
	h.Fails(api.ExitAirlock, words("rm s"), "not applied")
	testenv.Same(t, nil, h.Leaks())
}

func TestWorkComesOutOfASessionThatItsProfileBars(t *testing.T) {
	h := newHome(t)
	team := newTeam(h, "profiles.gone.agent.services = [{command = 'echo started >>starts', ready = 'test -s starts'}]\nprofiles.rooted.root = true\n")
	member := team.member
	member.Write("notes.txt", "before\n")
	for _, profile := range []string{"gone", "rooted"} {
		member.OK("create", "--name", profile, "--profile", profile)
		member.OK("checkpoint", profile, "first")
	}
	member.OK(words("create --name untouched --profile rooted")...)
	member.Shell("gone", "echo after >notes.txt")
	member.Shell("rooted", "sudo sh -c 'umask 77; echo private >roots'")

	team.restart("profiles.rooted.root = false\n")
	for session, cause := range map[string]string{"gone": `no longer has the profile "gone"`, "rooted": "it has root"} {
		if got := member.JSON[api.Session]("status", session); got.State != api.StateParked || !strings.Contains(got.Reason, "profile") {
			t.Errorf("%s is %s because %q", session, got.State, got.Reason)
		}
		for _, command := range []string{"exec %s -- true", "fork %s --name copy", "fork %s --name copy --checkpoint first"} {
			member.Fails(api.ExitAirlock, words(fmt.Sprintf(command, session)), cause, "airlock diff")
		}
		member.Fails(api.ExitAirlock, []string{"rm", session}, "not applied")
		member.OK("apply", session)
		member.Fails(api.ExitAirlock, words("exec "+session+" -- true"), cause)
		member.OK("rm", session)
	}
	member.OK("rm", "untouched")
	for name, content := range map[string]string{"notes.txt": "after\n", "starts": "started\n", "roots": "private\n"} {
		if got := string(testenv.Must(os.ReadFile(filepath.Join(member.Project, name)))); got != content {
			t.Errorf("%s holds %q, want %q", name, got, content)
		}
	}
}
