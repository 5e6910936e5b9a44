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
	same(t, "1", must(c.Checkpoint(ctx, id, "")).Name)
	if _, err := c.Checkpoint(ctx, id, "1"); !fault.Is(err, fault.Exists) {
		t.Errorf("a second checkpoint of the name gave %v", err)
	}
	h.Shell(id, "echo 2 | tee file ignored later >~/home; (while :; do touch later; sleep 0.01; done) >/dev/null 2>&1 &")

	now, earlier := must(c.Fork(ctx, id, api.ForkRequest{})).ID, must(c.Fork(ctx, id, api.ForkRequest{Checkpoint: "1"})).ID
	same(t, "setup 2 2 2 file ignored later", h.Shell(now, read+"; echo fork >file"))
	same(t, "setup 1 1 1 file ignored", h.Shell(earlier, read))
	same(t, []string{"file", "later"}, changed(t, c, now))

	undo := must(c.Rollback(ctx, id, "1"))
	same(t, "setup 1 1 1 file ignored", h.Shell(id, read))
	same(t, []string{"file"}, changed(t, c, id))
	h.OK("stop")
	h.OK("gc")
	c = h.Client()
	must(c.Rollback(ctx, id, undo.Name))
	same(t, "setup 2 2 2 file ignored later", h.Shell(id, read))

	check(t, c.RemoveCheckpoint(ctx, id, "1"))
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

	changes := must(c.Changes(ctx, id, client.ChangeOptions{Stat: true}))
	same(t, [2]int{1, 1}, [2]int{changes.Changes[0].Added, changes.Changes[0].Deleted})
	edited, odd := must(tree.ChangeOf(changes.Changes[0])), must(tree.ChangeOf(changes.Changes[1]))
	same(t, "b\xff", odd.Path)
	var contents []string
	check(t, c.Contents(ctx, id, []tree.Hash{edited.Old.Hash, tree.EmptyHash, odd.New.Hash}, func(_ tree.Hash, r io.Reader) error {
		contents = append(contents, string(must(io.ReadAll(r))))
		return nil
	}))
	same(t, []string{"old\n", "", "odd"}, contents)
	contains(t, string(must(io.ReadAll(must(c.Patch(ctx, id, client.ChangeOptions{Paths: []string{"a"}}))))), "-old\n+new\n")

	check(t, c.MarkApplied(ctx, id, changes.Tree, []string{odd.Path}))
	same(t, []string{"a"}, changed(t, c, id))
	check(t, c.MarkApplied(ctx, id, changes.Tree, nil))
	same(t, false, must(c.Session(ctx, id)).Changed)
	check(t, c.UnmarkApplied(ctx, id))
	same(t, []string{"a"}, changed(t, c, id))
	session := must(c.Session(ctx, id))
	same(t, true, session.Changed)
	same(t, api.StateParked, session.State)

	h.Shell(id, "echo newer >a")
	contains(t, string(must(io.ReadAll(must(c.Patch(ctx, id, client.ChangeOptions{Tree: changes.Tree}))))), "-old\n+new\n")
}

func TestArchives(t *testing.T) {
	h, ctx := e2e.New(t), t.Context()
	c := h.Client()
	id, _ := create(t, h, c, api.CreateRequest{})
	from := t.TempDir()
	treetest.Write(t, from, map[string]string{"dist/app": "app", "notes": "n"})
	var archive bytes.Buffer
	must(tree.Tar(ctx, &archive, from, tree.TarOptions{}))
	check(t, c.PutArchive(ctx, id, "new/dir", &archive))
	same(t, "user app", h.Shell(id, "echo $(stat -c %U new/dir/dist/app) $(cat new/dir/dist/app)"))

	get := func(path string, globs ...string) map[string]string {
		to, body := t.TempDir(), must(c.GetArchive(ctx, id, path, globs))
		defer body.Close()
		_, _, err := tree.Extract(body, to, nil)
		check(t, err)
		return treetest.Describe(t, to)
	}
	want := treetest.Describe(t, from)
	same(t, want, get("new/dir"))
	same(t, map[string]string{"notes": want["notes"]}, get("new/dir/notes"))
	delete(want, "notes")
	same(t, want, get("new/dir", "**/app"))

	for path, kind := range map[string]fault.Kind{"missing": fault.NotFound, "/proc/self": fault.Denied} {
		if _, err := c.GetArchive(ctx, id, path, nil); !fault.Is(err, kind) {
			t.Errorf("%s: %v", path, err)
		}
	}
	for header, kind := range map[*tar.Header]fault.Kind{{Name: "../escaped"}: fault.Invalid, {Name: "huge", Size: 20 << 30}: fault.Exhausted} {
		archive.Reset()
		check(t, tar.NewWriter(&archive).WriteHeader(header))
		if err := c.PutArchive(ctx, id, "refused", &archive); !fault.Is(err, kind) {
			t.Errorf("%s: %v", header.Name, err)
		}
	}
	same(t, "new", h.Shell(id, "ls -A"))
}

func peakMiB(status string) int {
	_, rest, _ := strings.Cut(status, "VmHWM:")
	return must(strconv.Atoi(strings.Fields(rest)[0])) >> 10
}

func TestALargeFileTakesLittleMemory(t *testing.T) {
	const size = 256 << 20
	h := e2e.New(t)
	h.Write("large", "start")
	check(t, os.Truncate(h.Project+"/large", size))
	c := h.Client()
	id, _ := create(t, h, c, api.CreateRequest{})
	sum := h.Shell(id, "echo end >>large; sha256sum <large")
	change := must(tree.ChangeOf(must(c.Changes(t.Context(), id, client.ChangeOptions{})).Changes[0]))
	contains(t, sum, change.New.Hash.String())
	same(t, size+4, change.New.Size)

	server := peakMiB(string(must(os.ReadFile("/proc/"+strconv.Itoa(h.ServerPid())+"/status"))))
	if guest := peakMiB(h.Shell(id, "cat /proc/1/status")); server > 100 || guest > 40 {
		t.Errorf("the server peaked at %d MiB and the guest at %d", server, guest)
	}
}
