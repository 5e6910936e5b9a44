//go:build linux

package faults

import (
	"bytes"
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestALockedDatabase(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	withWork(h, "s")
	withWork(h, "other")
	db := testenv.Must(sql.Open("sqlite", filepath.Join(h.Dir, "airlock.db")))
	defer db.Close()
	holder := testenv.Must(db.Conn(t.Context()))
	defer holder.Close()
	testenv.Must(holder.ExecContext(t.Context(), "PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE"))

	testenv.Same(t, "kept", h.Shell("s", "cat work"))
	creation, checkpoint := []string{"create", "--empty", "--name", "new"}, []string{"checkpoint", "other", "first"}
	refused := []*e2e.Process{h.Start(creation...), h.Start(checkpoint...), h.Start("rm", "--force", "s")}
	for _, command := range refused {
		if got := command.Wait(); got.Code != api.ExitAirlock || strings.Count(got.Stderr, "airlock.db is locked") != 1 || !strings.Contains(got.Stderr, "try again") {
			t.Errorf("with the database locked: %s", got)
		}
	}
	testenv.Same(t, api.StateParked, h.JSON[api.Session]("status", "s").State)

	testenv.Must(holder.ExecContext(t.Context(), "ROLLBACK"))
	h.OK(creation...)
	h.OK(checkpoint...)
	wantWork(t, h, "s")
	h.KillServer()
	wantWork(t, h, "s")
}

func TestADamagedDatabase(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	withWork(h, "s")
	h.OK("checkpoint", "s", "early")
	h.OK("stop")
	path := filepath.Join(h.Dir, "airlock.db")
	backup := testenv.Must(os.ReadFile(path))
	const page = 4096
	for name, damaged := range map[string][]byte{
		"overwritten": bytes.Repeat([]byte("x"), len(backup)),
		"cut short":   backup[:len(backup)/2],
		"bad pages":   slices.Concat(backup[:page], bytes.Repeat([]byte("x"), len(backup)-page)),
		"bad record":  bytes.ReplaceAll(backup, []byte(`{"plan":`), []byte(`{"plan"?`)),
		"emptied":     {},
		"deleted":     nil,
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Check(t, os.WriteFile(path, damaged, 0o600))
			if damaged == nil {
				testenv.Check(t, os.Remove(path))
			}
			refuses(t, h.For(t), "gc", "restore", "backup")
			h.For(t).Run("stop")
			if now, _ := os.ReadFile(path); !bytes.Equal(now, damaged) {
				t.Error("the damaged file was written to")
			}
		})
	}
	testenv.Check(t, os.WriteFile(path, backup, 0o600))
	h.OK("rollback", "s", "early")
	wantWork(t, h, "s")
}
