//go:build unix

package workspace

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/tree/treetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t testing.TB, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func open(t testing.TB, dir string) (*Store, *Library) {
	store := must(Open(dir))
	t.Cleanup(func() { check(t, store.Close()) })
	return store, must(store.Owner("ann"))
}

// upload sends a directory as a client does, and returns the id and how many bytes that took.
func upload(t testing.TB, lib *Library, dir, base string) (id string, sent int) {
	t.Helper()
	files, _, err := tree.Scan(t.Context(), dir, tree.ScanOptions{})
	check(t, err)
	contents := must(tree.NewReader(dir, false))
	defer contents.Close()
	_, err = tree.Upload(must(lib.Manifest(base)), files, func(e tree.Entry) (io.ReadCloser, error) { return contents.Open(e.Path) },
		func(write func(io.Writer) error) (missing []tree.Hash, err error) {
			var body bytes.Buffer
			check(t, write(&body))
			sent += body.Len()
			receipt, err := lib.Receive(&body, base, "project", tree.MaxBytes)
			for _, hash := range receipt.Missing {
				missing = append(missing, must(tree.ParseHash(hash)))
			}
			id = receipt.Tree
			return missing, err
		})
	check(t, err)
	return id, sent
}

func store(t testing.TB, lib *Library, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	treetest.Write(t, dir, files)
	id, _ := upload(t, lib, dir, "")
	return id
}

func contents(t testing.TB, lib *Library, id string) map[string]string {
	t.Helper()
	files, err := lib.Manifest(id)
	check(t, err)
	all := map[string]string{}
	for _, e := range files {
		if e.Kind == tree.File {
			all[e.Path] = string(must(io.ReadAll(must(lib.OpenEntry(e)))))
		}
	}
	return all
}

func packBytes(lib *Library) (total int64) {
	for _, path := range must(filepath.Glob(filepath.Join(lib.dir, "*"+packSuffix))) {
		total += must(os.Stat(path)).Size()
	}
	return total
}

func big(fill string) string { return strings.Repeat(fill, 3<<20) }

func TestAnEditCostsItsOwnSize(t *testing.T) {
	_, lib := open(t, t.TempDir())
	dir, files := t.TempDir(), map[string]string{"big": big("a"), "copy": big("a")}
	for i := range 3000 {
		files["src/"+strconv.Itoa(i)] = strconv.Itoa(i)
	}
	treetest.Write(t, dir, files)
	first, _ := upload(t, lib, dir, "")
	before := packBytes(lib)
	if before > 4<<20 {
		t.Errorf("equal files took %d bytes", before)
	}

	files["src/7"] = "edited"
	treetest.Write(t, dir, map[string]string{"src/7": "edited"})
	second, sent := upload(t, lib, dir, first)
	if stored := packBytes(lib) - before; sent > 200 || stored > 50<<10 {
		t.Errorf("one edit sent %d bytes and stored %d", sent, stored)
	}
	same(t, files, contents(t, lib, second))
}

func TestOwnersShareNothing(t *testing.T) {
	s, ann := open(t, t.TempDir())
	id, bob := store(t, ann, map[string]string{"a": "private"}), must(s.Owner("bob"))
	_, noTree := bob.Manifest(id)
	_, noContent := bob.Open(tree.Sum([]byte("private")))
	if !fault.Is(noTree, fault.NotFound) || !fault.Is(noContent, fault.NotFound) {
		t.Errorf("another owner got %v and %v", noTree, noContent)
	}
}

func TestABadUploadStoresNothing(t *testing.T) {
	_, lib := open(t, t.TempDir())
	kept := store(t, lib, map[string]string{"a": "kept"})
	before, content := packBytes(lib), big("x")
	entry := tree.Entry{Path: "f", Kind: tree.File, Size: int64(len(content)), Hash: tree.Sum([]byte(content))}
	for name, spoil := range map[string]func(*tree.Entry) (cut int){
		"escapes":    func(e *tree.Entry) int { e.Path = "../f"; return 0 },
		"wrong size": func(e *tree.Entry) int { e.Size--; return 0 },
		"no hash":    func(e *tree.Entry) int { e.Hash = tree.Hash{}; return 0 },
		"no room":    func(*tree.Entry) int { return 0 },
		"cut off":    func(*tree.Entry) int { return 1 << 20 },
	} {
		var body bytes.Buffer
		w, spoiled := bufio.NewWriter(&body), entry
		cut := spoil(&spoiled)
		tree.WriteNumber(w, 1)
		must(tree.WriteContent(w, strings.NewReader(content)))
		tree.WriteNumber(w, 0)
		tree.WriteDelta(w, tree.Delta{spoiled}, tree.Hashes)
		check(t, w.Flush())
		body.Truncate(body.Len() - cut)
		capacity, kind := int64(tree.MaxBytes), fault.Invalid
		if name == "no room" {
			capacity, kind = entry.Size, fault.Exhausted
		}
		if _, err := lib.Receive(&body, "", "", capacity); !fault.Is(err, kind) {
			t.Errorf("%s: %v", name, err)
		}
		same(t, before, packBytes(lib))
	}
	same(t, map[string]string{"a": "kept"}, contents(t, lib, kept))
}

func TestACrashLosesNothingCommitted(t *testing.T) {
	files := map[string]string{"a": "one", "b": big("b"), "empty": ""}
	tail := func(data string) func([]byte) []byte { return func(old []byte) []byte { return append(old, data...) } }
	for name, crash := range map[string]struct {
		suffix string
		damage func([]byte) []byte
	}{
		"no index":         {indexSuffix, func([]byte) []byte { return nil }},
		"half a record":    {indexSuffix, func(old []byte) []byte { return old[:recordLength+7] }},
		"a zeroed record":  {indexSuffix, func(old []byte) []byte { clear(old[:recordLength]); return old }},
		"a torn blob":      {packSuffix, tail("\xff\x00\x00\x00\x00\x00\x00\x00torn")},
		"unwritten blocks": {packSuffix, tail(strings.Repeat("\x00", 5000))},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s, lib := open(t, dir)
			first := store(t, lib, files)
			check(t, s.Close())
			path := lib.packs[0].path + crash.suffix
			check(t, os.WriteFile(path, crash.damage(must(os.ReadFile(path))), 0))

			s, lib = open(t, dir)
			second := store(t, lib, map[string]string{"c": "later"})
			check(t, s.Close())
			_, lib = open(t, dir)
			same(t, files, contents(t, lib, first))
			same(t, map[string]string{"c": "later"}, contents(t, lib, second))
		})
	}
}

func TestCollectKeepsRootsAndRecentTrees(t *testing.T) {
	dir := t.TempDir()
	s, lib := open(t, dir)
	rooted := store(t, lib, map[string]string{"a": "rooted"})
	dropped := store(t, lib, map[string]string{"a": big("d")})
	latest := store(t, lib, map[string]string{"a": "the project's latest"})
	roots := map[string][]string{"ann": {rooted, ""}}
	same(t, 0, must(s.Collect(t.Context(), roots, time.Hour)))

	reading := must(lib.Open(tree.Sum([]byte("rooted"))))
	if freed := must(s.Collect(t.Context(), roots, 0)); freed < 3<<20 || packBytes(lib) > 1<<10 {
		t.Errorf("freed %d bytes and left %d", freed, packBytes(lib))
	}
	same(t, "rooted", string(must(io.ReadAll(reading))))
	if _, err := lib.Manifest(dropped); !fault.Is(err, fault.NotFound) {
		t.Errorf("a collected tree gave %v", err)
	}
	check(t, s.Close())
	_, lib = open(t, dir)
	same(t, map[string]string{"a": "rooted"}, contents(t, lib, rooted))
	same(t, map[string]string{"a": "the project's latest"}, contents(t, lib, latest))
}

func TestUploadsAtOnce(t *testing.T) {
	dir := t.TempDir()
	s, lib := open(t, dir)
	files := func(i int) map[string]string { return map[string]string{"shared": big("s"), "own": strconv.Itoa(i)} }
	ids := make([]string, 6)
	var group sync.WaitGroup
	for i := range ids {
		group.Go(func() { ids[i] = store(t, lib, files(i)) })
	}
	group.Wait()
	must(s.Collect(t.Context(), map[string][]string{"ann": ids}, 0))
	if left := packBytes(lib); left > 4<<20 {
		t.Errorf("%d bytes are left of one shared file", left)
	}
	check(t, s.Close())
	_, lib = open(t, dir)
	for i, id := range ids {
		same(t, files(i), contents(t, lib, id))
	}
}
