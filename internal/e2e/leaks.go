//go:build linux

package e2e

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/daemon"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/store"
)

// Leaks lists the installation's processes, mounts and cgroups. With no running
// sandbox there should be none. The server itself does not count.
func (h *Home) Leaks() (leaks []string) {
	h.t.Helper()
	db, err := store.Open(context.Background(), h.paths().Database())
	h.check(err)
	prefix := provider.NamePrefix(db.Installation)
	h.check(db.Close())

	// A server that has just started a sandbox keeps a spare for a moment.
	for deadline := time.Now().Add(patience / 10); h.ServerPid() != 0 && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if spares, _ := filepath.Glob(filepath.Join(h.paths().State, "native", "sandboxes", prefix+"spare-*")); len(spares) == 0 {
			break
		}
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		cmdline, _ := os.ReadFile(process + "/cmdline") // empty for one that has ended
		for _, file := range []string{"cmdline", "cgroup", "mountinfo"} {
			if text, _ := os.ReadFile(filepath.Join(process, file)); len(cmdline) > 0 && bytes.Contains(text, []byte(prefix)) {
				leaks = append(leaks, "process "+filepath.Base(process)+": "+strings.ReplaceAll(string(cmdline), "\x00", " "))
				break
			}
		}
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for mount := range strings.Lines(string(mounts)) {
		if strings.Contains(mount, h.Dir) {
			leaks = append(leaks, "mount "+mount)
		}
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			leaks = append(leaks, "cgroup "+path)
			return fs.SkipDir
		}
		return nil
	})
	return leaks
}

func (h *Home) cleanUp() {
	defer h.removeFiles()
	if _, err := os.Stat(h.paths().Database()); err != nil {
		return // no server ever ran
	}
	h.Env = append(h.Env, "AIRLOCK_REMOTE=")
	log, _ := os.ReadFile(daemon.LogFile(h.paths()))
	if h.wantNoRace(string(log)); h.t.Failed() {
		h.t.Logf("the end of the server's log:\n%s", log[max(0, len(log)-4<<10):])
	}
	h.emptyAndStop()
	// A provider may finish its teardown a moment after it has answered.
	leaks := h.Leaks()
	for deadline := time.Now().Add(patience / 10); len(leaks) > 0 && time.Now().Before(deadline); leaks = h.Leaks() {
		time.Sleep(50 * time.Millisecond)
	}
	if len(leaks) > 0 {
		h.t.Errorf("left over after every session was removed:\n%s", strings.Join(leaks, "\n"))
	}
}

func (h *Home) emptyAndStop() {
	defer h.OK("stop")
	if sessions := h.JSON[[]api.Session]("ls", "--all"); len(sessions) > 0 {
		remove := []string{"rm", "--force"}
		for _, session := range sessions {
			remove = append(remove, session.ID)
		}
		// A transient session may end by itself meanwhile.
		if result := h.Run(remove...); len(h.JSON[[]api.Session]("ls", "--all")) > 0 {
			h.t.Errorf("remove the test's sessions: %s", result)
		}
	}
}

func (h *Home) removeFiles() {
	if os.RemoveAll(h.root) == nil {
		return
	}
	// Overlays' work directories and the base layer are closed even to their owner.
	_ = filepath.WalkDir(h.root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	if err := os.RemoveAll(h.root); err != nil {
		h.t.Errorf("remove the test's files: %v", err)
	}
}
