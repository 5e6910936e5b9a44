//go:build linux

package storage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// install leaves, in each place that the cache must keep, a mark that no other run of it leaves.
const (
	install  = `export MARK=$(cat /proc/sys/kernel/random/uuid); mkdir -p deps; ls >deps/saw; echo $MARK | tee deps/mark >~/mark`
	readMark = `test "$MARK" = "$(cat deps/mark)" && test "$MARK" = "$(cat ~/mark)" && echo $MARK`
)

func TestSetupCache(t *testing.T) {
	h := e2e.New(t)
	h.Write("lock", "1")
	h.Write("src/main", "1")
	h.Write(".gitignore", "deps/\n")
	last := ""
	run := func(notice string, flags ...string) {
		t.Helper()
		result := h.Fails(0, slices.Concat([]string{"run", "--setup", install}, flags, []string{"--", "sh", "-c", readMark}), "setup cache "+notice)
		if hit := notice == "hit"; hit != (result.Stdout == last) {
			t.Fatalf("%s: the mark was %q and is %q", notice, last, result.Stdout)
		}
		last = result.Stdout
	}
	run("miss: none is cached")
	run("hit")
	testenv.Check(t, os.Chtimes(filepath.Join(h.Project, "lock"), time.Now(), time.Now()))
	run("hit")
	h.OK("stop")
	run("hit")
	h.Write("lock", "2")
	run("miss: lock changed")
	run("miss: --no-cache", "--no-cache")
	run("hit")
	run("miss: the environment changed", "--env", "A=b")
	run("miss: the network policy changed", "--setup-allow", "example.test")

	run("miss", "--setup-input", "lock")
	h.Write("src/main", "2")
	run("hit", "--setup-input", "lock")
	testenv.Same(t, "deps\nlock\n2", h.OK("run", "--setup", install, "--setup-input", "lock", "--", "cat", "deps/saw", "src/main"))

	h.Write(h.Path("data/set"), "1")
	run("miss", "--mount", h.Path("data"))
	h.Write(h.Path("data/set"), "2")
	run("miss: a mount or a toolchain changed", "--mount", h.Path("data"))
}

func TestWhatAnAgentWroteIsNeverCached(t *testing.T) {
	h := e2e.New(t)
	h.Write("lock", "1")
	mark := h.OK("run", "--rm", "--setup", install, "--", "sh", "-c", readMark+"; echo agent | tee deps/mark lock >~/mark")
	testenv.Same(t, mark+"\n1", h.OK("run", "--setup", install, "--", "sh", "-c", readMark+"; cat lock"))
}

func TestAFailedSetupIsNotCached(t *testing.T) {
	h := e2e.New(t)
	for range 2 {
		h.Fails(api.ExitSetupFailed, []string{"run", "--setup", "touch half; false", "--", "true"}, "setup cache miss")
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	for setting, reason := range map[string]string{`cache_ttl = "1ns"`: "miss", `cache_size = "1k"`: "miss: none is cached"} {
		h := e2e.New(t)
		h.Configure("[retention]\n" + setting)
		for range 2 {
			h.Fails(0, []string{"run", "--setup", "seq 1000 >made", "--", "test", "-s", "made"}, "setup cache "+reason)
		}
	}
}

func TestEqualSetupsRunOnceForEachOwner(t *testing.T) {
	h := e2e.New(t)
	h.Write("lock", "1")
	server := h.Serve()
	clients := map[string]*client.Client{"member": server.Client(server.Token("member")), "outsider": server.Client(server.Token("outsider"))}
	owners := []string{"member", "member", "member", "outsider"}
	marks := make([]string, len(owners))
	var group sync.WaitGroup
	for i, owner := range owners {
		group.Go(func() {
			id, _ := create(t, h, clients[owner], api.CreateRequest{Setup: api.Setup{Commands: []string{install, "sleep 0.3"}}})
			result := testenv.Must(clients[owner].Exec(t.Context(), id, api.ExecRequest{Argv: []string{"sh", "-c", readMark}}))
			marks[i] = string(result.Stdout.Head)
		})
	}
	group.Wait()
	if marks[0] == "" || marks[1] != marks[0] || marks[2] != marks[0] || marks[3] == marks[0] {
		t.Errorf("the marks are %q", marks)
	}

	h.Write("private", "member's")
	tree, _, err := clients["member"].UploadDir(t.Context(), h.Project)
	testenv.Check(t, err)
	if _, err := clients["outsider"].Create(t.Context(), api.CreateRequest{Tree: tree}, client.CreateOptions{}); !fault.Is(err, fault.NotFound) {
		t.Errorf("another owner's tree gave %v", err)
	}
}

func TestARootLayerIsCachedAndShared(t *testing.T) {
	h := e2e.New(t)
	flags := []string{"--image", imagetest.Busybox(t), "--setup-root", "--setup", "cat /proc/sys/kernel/random/uuid >/installed; echo x >made"}
	first := h.OK(append([]string{"create"}, flags...)...)
	mark := h.Shell(first, "cat /installed")
	fork := testenv.Must(h.Client().Fork(t.Context(), first, api.ForkRequest{}))
	h.OK("rm", first)
	h.OK("gc")
	testenv.Same(t, mark, h.Shell(fork.ID, "cat /installed"))
	h.OK("rm", fork.ID)
	h.OK("gc")
	testenv.Same(t, mark, h.OK(slices.Concat([]string{"run", "--rm"}, flags, []string{"--", "sh", "-c", "echo y >made && cat /installed"})...))
}

func TestWhatSetupChangedIsReported(t *testing.T) {
	h := e2e.New(t)
	h.Write("lock", "1")
	c := h.Client()
	for range 2 {
		id, notices := create(t, h, c, api.CreateRequest{Setup: api.Setup{Commands: []string{"echo 2 >lock; touch new"}}})
		contains(t, notices, "setup changed lock;")
		changes := testenv.Must(c.Changes(t.Context(), id, client.ChangeOptions{}))
		testenv.Same(t, api.Changes{Tree: changes.Tree, SetupChanged: []string{"lock"}}, changes)
	}
}

func TestASpareVolumeKeepsNothing(t *testing.T) {
	h := e2e.New(t)
	h.Write("kept", "1")
	h.Write("dir/forged", "1")
	const describe = `stat -c '%i %z' kept; find . ~ -printf '%p %M %n %u\n' | sort; cat dir/forged`
	first := h.OK("run", "--", "sh", "-c", describe)
	h.OK("run", "--rm", "--", "sh", "-ec", `
		touch -r dir/forged /tmp/time; printf 2 >dir/forged; touch -r /tmp/time dir/forged; ln dir/forged link
		mkdir -p ~/.cache/a locked/b; chmod 0 ~/.cache locked/b locked dir; chmod 1777 . ~`)
	testenv.Same(t, first, h.OK("run", "--", "sh", "-c", describe))
	h.OK("stop")
	testenv.Same(t, first, h.OK("run", "--", "sh", "-c", describe))

	// Too deep to clear: the session gets a new volume instead.
	h.OK("run", "--rm", "--", "mkdir", "-p", strings.Repeat("d/", 400))
	_, want, _ := strings.Cut(first, "\n")
	_, got, _ := strings.Cut(h.OK("run", "--", "sh", "-c", describe), "\n")
	testenv.Same(t, want, got)
}

func TestALargeSpareIsTidiedAndMissesNoEdit(t *testing.T) {
	h := e2e.New(t)
	for i := range 3000 {
		h.Write(fmt.Sprintf("%d/%d", i%10, i), "")
	}
	h.Write("1/forged", "1")
	const show = `cat 1/forged 2/2; find . ~ -type f | wc -l`
	h.OK("run", "--rm", "--", "sh", "-ec", `touch -r 1/forged /tmp/time; printf 2 >1/forged; touch -r /tmp/time 1/forged; touch 3/left ~/left`)
	testenv.Same(t, "13001", h.OK("run", "--", "sh", "-c", show))
	h.Write("2/2", "edit ")
	testenv.Check(t, os.Remove(filepath.Join(h.Project, "4/4")))
	testenv.Same(t, "1edit 3000", h.OK("run", "--", "sh", "-c", show))
}

func TestAKeptSessionKeepsItsVolume(t *testing.T) {
	h := e2e.New(t)
	h.Write("file", "project")
	for _, name := range []string{"one", "two", "three"} {
		testenv.Same(t, "project", h.OK("run", "--name", name, "--", "sh", "-c", "cat file; printf "+name+" >file"))
	}
	h.OK("gc")
	for _, name := range []string{"one", "two", "three"} {
		testenv.Same(t, name, h.Shell(name, "cat file"))
	}
}
