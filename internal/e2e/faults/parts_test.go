//go:build linux

package faults

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAnEngineThatStopsAndReturns(t *testing.T) {
	t.Parallel()
	engine, h := dockertest.New(t), e2e.New(t)
	h.Env = append(h.Env, "DOCKER_HOST="+engine.Host)
	onDocker := []string{"--empty", "--provider", "docker", "--image", imagetest.Busybox(t)}
	withWork(h, "parked", onDocker...)
	h.OK("park", "parked")
	h.OK(append([]string{"create", "--name", "busy"}, onDocker...)...)
	running := h.Start("exec", "busy", "--", "sh", "-c", "echo kept > work; echo started; sleep 600")
	running.Await("started")

	engine.Kill()
	if got := running.Wait(); got.Code != api.ExitAirlock || !strings.Contains(got.Stderr, "sandbox") && !strings.Contains(got.Stderr, "engine") {
		t.Errorf("the running command: %s", got)
	}
	for _, command := range []string{"exec busy -- true", "exec parked -- true", "rm busy"} {
		refuses(t, h, command, "cannot reach the Docker engine")
	}
	h.Run("gc")
	h.KillServer()
	h.OK("run", "--empty", "--", "true")
	if diff := h.OK("diff", "parked"); !strings.Contains(diff, "+kept") {
		t.Errorf("with no engine, the diff is %q", diff)
	}

	testenv.Check(t, engine.Restart())
	wantWork(t, h, "busy", "parked")
}

func TestAnUpgradeUnderRunningSessions(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	built := h.Program
	// As a package manager does, this unlinks the programs that are running.
	install := func() {
		testenv.Must(exec.Command("cp", "--remove-destination", built, testenv.Guest(t), h.Path("")).Output())
	}
	install()
	h.Program = h.Path("airlock")
	old := h.Serve()
	token := old.Token("member")
	away := old.Remote(token)
	withWork(away, "parked")
	away.OK("park", "parked")
	withWork(away, "busy")
	running := away.Start("exec", "busy", "--", "sh", "-c", "echo before; read word; echo $word; exit 7")
	running.Await("before")

	install()
	withWork(away, "between")
	old.Signal(syscall.SIGTERM)
	testenv.Same(t, 0, old.Wait().Code)
	h.Serve("--listen", strings.TrimPrefix(old.URL, "http://"))

	running.Type("after\n")
	testenv.Same(t, e2e.Result{Stdout: "before\nafter\n", Code: 7}, running.Wait())
	wantWork(t, away, "parked", "busy", "between")
}
