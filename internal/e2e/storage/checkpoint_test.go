//go:build linux

package storage_test

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/tree/treetest"
)

func TestCheckpointRollbackAndFork(t *testing.T) {
	h, ctx := e2e.New(t), t.Context()
	h.Write("file", "0\n")
	h.Write(".gitignore", "ignored\n")
	c := h.Client()
	id, _ := create(t, h, c, api.CreateRequest{Setup: api.Setup{Commands: []string{"export FROM=setup"}}})
	const read = "echo $FROM $(cat file ignored ~/home) $(ls)"
	h.Shell(id, "echo 1 | tee file ignored >~/home")
	testenv.Same(t, "1", testenv.Must(c.Checkpoint(ctx, id, "")).Name)
	if _, err := c.Checkpoint(ctx, id, "1"); !fault.Is(err, fault.Exists) {
		t.Errorf("a second checkpoint of the name gave %v", err)
	}
	h.Shell(id, "echo 2 | tee file ignored later >~/home; (while :; do touch later; sleep 0.01; done) >/dev/null 2>&1 &")

	now, earlier := testenv.Must(c.Fork(ctx, id, api.ForkRequest{})).ID, testenv.Must(c.Fork(ctx, id, api.ForkRequest{Checkpoint: "1"})).ID
	testenv.Same(t, "setup 2 2 2 file ignored later", h.Shell(now, read+"; echo fork >file"))
	testenv.Same(t, "setup 1 1 1 file ignored", h.Shell(earlier, read))
	testenv.Same(t, []string{"file", "later"}, changed(t, c, now))

	undo := testenv.Must(c.Rollback(ctx, id, "1"))
	testenv.Same(t, "setup 1 1 1 file ignored", h.Shell(id, read))
	testenv.Same(t, []string{"file"}, changed(t, c, id))
	h.OK("stop")
	h.OK("gc")
	c = h.Client()
	testenv.Must(c.Rollback(ctx, id, undo.Name))
	testenv.Same(t, "setup 2 2 2 file ignored later", h.Shell(id, read))

	testenv.Check(t, c.RemoveCheckpoint(ctx, id, "1"))
	if _, err := c.Rollback(ctx, id, "1"); !fault.Is(err, fault.NotFound) {
		t.Errorf("a removed checkpoint gave %v", err)
	}
}

func TestChangesAreServedWithoutWaking(t *testing.T) {
	h, ctx := e2e.New(t), t.Context()
	h.Write("a", "old\n")
	c := h.Client()
	id, _ := create(t, h, c, api.CreateRequest{})
	h.Shell(id, `echo new >a; printf odd >"$(printf 'b\377')"`)
	h.OK("park", id)

	changes := testenv.Must(c.Changes(ctx, id, client.ChangeOptions{Stat: true}))
	testenv.Same(t, [2]int{1, 1}, [2]int{changes.Changes[0].Added, changes.Changes[0].Deleted})
	edited, odd := testenv.Must(tree.ChangeOf(changes.Changes[0])), testenv.Must(tree.ChangeOf(changes.Changes[1]))
	testenv.Same(t, "b\xff", odd.Path)
	var contents []string
	testenv.Check(t, c.Contents(ctx, id, []tree.Hash{edited.Old.Hash, tree.EmptyHash, odd.New.Hash}, func(_ tree.Hash, r io.Reader) error {
		contents = append(contents, string(testenv.Must(io.ReadAll(r))))
		return nil
	}))
	testenv.Same(t, []string{"old\n", "", "odd"}, contents)
	contains(t, string(testenv.Must(io.ReadAll(testenv.Must(c.Patch(ctx, id, client.ChangeOptions{Paths: []string{"a"}}))))), "-old\n+new\n")

	testenv.Check(t, c.MarkApplied(ctx, id, changes.Tree, []string{odd.Path}, false))
	testenv.Same(t, []string{"a"}, changed(t, c, id))
	testenv.Check(t, c.MarkApplied(ctx, id, changes.Tree, nil, false))
	testenv.Same(t, false, testenv.Must(c.Session(ctx, id)).Changed)
	testenv.Check(t, c.UnmarkApplied(ctx, id))
	testenv.Same(t, []string{"a"}, changed(t, c, id))
	session := testenv.Must(c.Session(ctx, id))
	testenv.Same(t, true, session.Changed)
	testenv.Same(t, api.StateParked, session.State)

	h.Shell(id, "echo newer >a")
	contains(t, string(testenv.Must(io.ReadAll(testenv.Must(c.Patch(ctx, id, client.ChangeOptions{Tree: changes.Tree}))))), "-old\n+new\n")
}

func TestArchives(t *testing.T) {
	h, ctx := e2e.New(t), t.Context()
	c := h.Client()
	id, _ := create(t, h, c, api.CreateRequest{})
	from := t.TempDir()
	treetest.Write(t, from, map[string]string{"dist/app": "app", "notes": "n"})
	var archive bytes.Buffer
	testenv.Must(tree.Tar(ctx, &archive, from, tree.TarOptions{}))
	testenv.Check(t, c.PutArchive(ctx, id, "new/dir", &archive))
	testenv.Same(t, "user app", h.Shell(id, "echo $(stat -c %U new/dir/dist/app) $(cat new/dir/dist/app)"))

	get := func(path string, globs ...string) map[string]string {
		to, body := t.TempDir(), testenv.Must(c.GetArchive(ctx, id, path, globs))
		defer body.Close()
		_, _, err := tree.Extract(body, to, nil)
		testenv.Check(t, err)
		return treetest.Describe(t, to)
	}
	want := treetest.Describe(t, from)
	testenv.Same(t, want, get("new/dir"))
	testenv.Same(t, map[string]string{"notes": want["notes"]}, get("new/dir/notes"))
	delete(want, "notes")
	testenv.Same(t, want, get("new/dir", "**/app"))

	for path, kind := range map[string]fault.Kind{"missing": fault.NotFound, "/proc/self": fault.Denied} {
		if _, err := c.GetArchive(ctx, id, path, nil); !fault.Is(err, kind) {
			t.Errorf("%s: %v", path, err)
		}
	}
	for header, kind := range map[*tar.Header]fault.Kind{{Name: "../escaped"}: fault.Invalid, {Name: "huge", Size: 20 << 30}: fault.Exhausted} {
		archive.Reset()
		testenv.Check(t, tar.NewWriter(&archive).WriteHeader(header))
		if err := c.PutArchive(ctx, id, "refused", &archive); !fault.Is(err, kind) {
			t.Errorf("%s: %v", header.Name, err)
		}
	}
	testenv.Same(t, "new", h.Shell(id, "ls -A"))
}

func peakMiB(status string) int {
	_, rest, _ := strings.Cut(status, "VmHWM:")
	return testenv.Must(strconv.Atoi(strings.Fields(rest)[0])) >> 10
}

func TestALargeFileTakesLittleMemory(t *testing.T) {
	const size = 256 << 20
	h := e2e.New(t)
	h.Write("large", "start")
	testenv.Check(t, os.Truncate(h.Project+"/large", size))
	c := h.Client()
	id, _ := create(t, h, c, api.CreateRequest{})
	sum := h.Shell(id, "echo end >>large; sha256sum <large")
	change := testenv.Must(tree.ChangeOf(testenv.Must(c.Changes(t.Context(), id, client.ChangeOptions{})).Changes[0]))
	contains(t, sum, change.New.Hash.String())
	testenv.Same(t, size+4, change.New.Size)

	server := peakMiB(string(testenv.Must(os.ReadFile("/proc/" + strconv.Itoa(h.ServerPid()) + "/status"))))
	if guest := peakMiB(h.Shell(id, "cat /proc/1/status")); server > 100 || guest > 40 {
		t.Errorf("the server peaked at %d MiB and the guest at %d", server, guest)
	}
}
