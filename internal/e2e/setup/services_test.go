//go:build linux

package setup_test

import (
	"path/filepath"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestASuiteRunsAgainstPostgres(t *testing.T) {
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(servers) == 0 {
		testenv.Missing(t, "Debian's postgresql")
	}
	h := homeWithSecret(t)
	h.Write("suite.sh", `set -e
psql -qc 'create table if not exists runs (n serial)' -c 'insert into runs default values' 2>/dev/null
psql -Atc 'select count(*) from runs'`)
	id := h.OK("create", "--secret", "TOKEN",
		"--setup", "export PATH="+filepath.Dir(servers[0])+":$PATH PGDATA=~/pg PGHOST=localhost PGDATABASE=postgres",
		"--setup", "initdb --no-sync",
		// As a standby it listens, and turns clients away until it is promoted.
		"--service", `env > ~/service-env; touch $PGDATA/standby.signal
			until sleep 1; pg_ctl promote; do :; done &
			exec postgres -k /tmp -c hot_standby=off -c fsync=off`)

	if got := h.OK("exec", id, "--", "sh", "suite.sh"); got != "1" {
		t.Errorf("the first run printed %q", got)
	}
	if state := h.JSON[api.Session]("status", id).State; state != api.StateReady {
		t.Errorf("with only a service running, the state is %s", state)
	}
	h.OK("park", id)
	if got := h.OK("exec", id, "--", "sh", "suite.sh"); got != "2" {
		t.Errorf("after a wake it printed %q", got)
	}
	if env := h.Shell(id, "cat ~/service-env"); holdsSecret([]byte(env)) {
		t.Errorf("the service has the secret: %s", env)
	}
}

func TestServicesAreReadyBeforeTheFirstCommand(t *testing.T) {
	testenv.Program(t, "redis-server")
	h := e2e.New(t)
	for _, service := range []string{"sleep 0.3; redis-server --save ''", "redis-server --save '' --daemonize yes"} {
		if got := h.OK("run", "--empty", "--service", service, "--", "redis-cli", "ping"); got != "PONG" {
			t.Errorf("%s: got %q", service, got)
		}
	}
	h.Fails(api.ExitAirlock, []string{"run", "--empty", "--service", "echo bad config; exit 3", "--", "true"}, "exit code 3", "bad config")
	if sessions := h.JSON[[]api.Session]("ls", "--all"); len(sessions) > 0 {
		t.Errorf("left behind: %+v", sessions)
	}
}
