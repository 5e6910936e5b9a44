//go:build linux

package security

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	e2e.AsUser(t, "TestEachPhaseHasItsOwnNamespaces")
}

func TestEachPhaseHasItsOwnNamespaces(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	const list = "for kind in user mnt pid net ipc uts cgroup; do readlink /proc/self/ns/$kind; done"
	inside := strings.Fields(h.OK("run", "--rm", "--empty", "--setup", list+" > setup", "--", "sh", "-c", "cat setup; "+list))
	testenv.Same(t, 14, len(inside))
	for _, namespace := range inside {
		kind, _, _ := strings.Cut(namespace, ":")
		if namespace == testenv.Must(os.Readlink("/proc/self/ns/"+kind)) {
			t.Errorf("a sandbox shares the host's %s namespace", kind)
		}
	}
}

// TestStateIsClosedToOtherUsers starts from a home that anyone may enter, as one made with mkdir is.
func TestStateIsClosedToOtherUsers(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	testenv.Check(t, os.Mkdir(h.Dir, 0o755))
	const private = "the-users-own-words"
	h.Write("file", private)
	token := h.OK("token", "create", "--user", "member")
	h.OK("create", "--name", "s", "--env", "PLAIN="+private, "--setup", "cp file ~/copy; cat file")
	h.OK("checkpoint", "s")
	h.OK("stop")

	holders := 0
	testenv.Check(t, filepath.WalkDir(h.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil // an overlay's work directory is closed even to its owner
		}
		content, _ := os.ReadFile(path)
		if bytes.Contains(content, []byte(token)) {
			t.Errorf("%s holds a token", path)
		}
		if bytes.Contains(content, []byte(private)) {
			if holders++; openToOthers(h.Dir, path) {
				t.Errorf("any user can read %s", path)
			}
		}
		return nil
	}))
	if holders < 3 {
		t.Errorf("the search is blind: it found %d files, of the database, the content and the volume", holders)
	}
}

func openToOthers(top, path string) bool {
	for need := fs.FileMode(0o044); testenv.Must(os.Stat(path)).Mode()&need != 0; path, need = filepath.Dir(path), 0o011 {
		if path == top {
			return true
		}
	}
	return false
}

// An unprivileged user could not read most of these anyway, so only a look at the mounts shows that they are covered.
func TestTheKernelsFilesAreCovered(t *testing.T) {
	t.Parallel()
	testenv.Same(t, "", e2e.New(t).OK("run", "--empty", "--", "sh", "-c", `
		for file in kcore keys timer_list; do test ! -f /proc/$file || echo "$file is not masked"; done
		grep -q ' /proc/sys ro,' /proc/self/mountinfo || echo "/proc/sys is writable"`))
}
