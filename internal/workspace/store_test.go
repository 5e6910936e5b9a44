//go:build unix

package workspace

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/tree/treetest"
)

func open(t testing.TB, dir string) (*Store, *Library) {
	store := testenv.Must(Open(dir))
	t.Cleanup(func() { testenv.Check(t, store.Close()) })
	return store, testenv.Must(store.Owner("member"))
}

// upload sends a directory as a client does, and returns the id and how many bytes that took.
func upload(t testing.TB, lib *Library, dir, base string) (id string, sent int) {
	t.Helper()
	files, _, err := tree.Scan(t.Context(), dir, tree.ScanOptions{})
	testenv.Check(t, err)
	contents := testenv.Must(tree.NewReader(dir, false))
	defer contents.Close()
	_, err = tree.Upload(testenv.Must(lib.Manifest(base)), files, func(e tree.Entry) (io.ReadCloser, error) { return contents.Open(e.Path) },
		func(write func(io.Writer) error) (missing []tree.Hash, err error) {
			var body bytes.Buffer
			testenv.Check(t, write(&body))
			sent += body.Len()
			receipt, err := lib.Receive(t.Context(), &body, base, "project", tree.MaxBytes)
			for _, hash := range receipt.Missing {
				missing = append(missing, testenv.Must(tree.ParseHash(hash)))
			}
			id = receipt.Tree
			return missing, err
		})
	testenv.Check(t, err)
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
	testenv.Check(t, err)
	all := map[string]string{}
	for _, e := range files {
		if e.Kind == tree.File {
			all[e.Path] = string(testenv.Must(io.ReadAll(testenv.Must(lib.OpenEntry(e)))))
		}
	}
	return all
}

func packBytes(lib *Library) (total int64) {
	for _, path := range testenv.Must(filepath.Glob(filepath.Join(lib.dir, "*"+packSuffix))) {
		total += testenv.Must(os.Stat(path)).Size()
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
	testenv.Same(t, files, contents(t, lib, second))
}

func TestOwnersShareNothing(t *testing.T) {
	s, member := open(t, t.TempDir())
	id, outsider := store(t, member, map[string]string{"a": "private"}), testenv.Must(s.Owner("outsider"))
	_, noTree := outsider.Manifest(id)
	_, noContent := outsider.Open(tree.Sum([]byte("private")))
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
		testenv.Must(tree.WriteContent(w, strings.NewReader(content)))
		tree.WriteNumber(w, 0)
		tree.WriteDelta(w, tree.Delta{spoiled}, tree.Hashes)
		testenv.Check(t, w.Flush())
		body.Truncate(body.Len() - cut)
		capacity, kind := int64(tree.MaxBytes), fault.Invalid
		if name == "no room" {
			capacity, kind = entry.Size, fault.Exhausted
		}
		if _, err := lib.Receive(t.Context(), &body, "", "", capacity); !fault.Is(err, kind) {
			t.Errorf("%s: %v", name, err)
		}
		testenv.Same(t, before, packBytes(lib))
	}
	testenv.Same(t, map[string]string{"a": "kept"}, contents(t, lib, kept))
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
			testenv.Check(t, s.Close())
			path := lib.packs[0].path + crash.suffix
			testenv.Check(t, os.WriteFile(path, crash.damage(testenv.Must(os.ReadFile(path))), 0))

			s, lib = open(t, dir)
			second := store(t, lib, map[string]string{"c": "later"})
			testenv.Check(t, s.Close())
			_, lib = open(t, dir)
			testenv.Same(t, files, contents(t, lib, first))
			testenv.Same(t, map[string]string{"c": "later"}, contents(t, lib, second))
		})
	}
}

func TestCollectKeepsRootsAndRecentTrees(t *testing.T) {
	dir := t.TempDir()
	s, lib := open(t, dir)
	rooted := store(t, lib, map[string]string{"a": "rooted"})
	dropped := store(t, lib, map[string]string{"a": big("d")})
	latest := store(t, lib, map[string]string{"a": "the project's latest"})
	roots := map[string][]string{"member": {rooted, ""}}
	testenv.Same(t, 0, testenv.Must(s.Collect(t.Context(), roots, time.Hour)))

	reading := testenv.Must(lib.Open(tree.Sum([]byte("rooted"))))
	if freed := testenv.Must(s.Collect(t.Context(), roots, 0)); freed < 3<<20 || packBytes(lib) > 1<<10 {
		t.Errorf("freed %d bytes and left %d", freed, packBytes(lib))
	}
	testenv.Same(t, "rooted", string(testenv.Must(io.ReadAll(reading))))
	if _, err := lib.Manifest(dropped); !fault.Is(err, fault.NotFound) {
		t.Errorf("a collected tree gave %v", err)
	}
	testenv.Check(t, s.Close())
	_, lib = open(t, dir)
	testenv.Same(t, map[string]string{"a": "rooted"}, contents(t, lib, rooted))
	testenv.Same(t, map[string]string{"a": "the project's latest"}, contents(t, lib, latest))
}

func TestAnOwnerWhoNeverPausesIsCollectedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const grace = 5 * time.Minute
		s, lib := open(t, t.TempDir())
		dropped := store(t, lib, map[string]string{"a": big("d")})
		var latest string
		for minute := range 20 {
			time.Sleep(time.Minute)
			latest = store(t, lib, map[string]string{"a": strconv.Itoa(minute)})
			testenv.Must(s.Collect(t.Context(), nil, grace))
		}
		if _, err := lib.Manifest(dropped); !fault.Is(err, fault.NotFound) || packBytes(lib) > 16<<10 {
			t.Errorf("%d bytes are left, and the unused tree gave %v", packBytes(lib), err)
		}
		testenv.Same(t, map[string]string{"a": "19"}, contents(t, lib, latest))
	})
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
	testenv.Must(s.Collect(t.Context(), map[string][]string{"member": ids}, 0))
	if left := packBytes(lib); left > 4<<20 {
		t.Errorf("%d bytes are left of one shared file", left)
	}
	testenv.Check(t, s.Close())
	_, lib = open(t, dir)
	for i, id := range ids {
		testenv.Same(t, files(i), contents(t, lib, id))
	}
}

// listOf is an upload of so many directories.
func listOf(entries int) []byte {
	dirs := make(tree.Manifest, entries)
	for i := range dirs {
		dirs[i] = tree.Entry{Path: fmt.Sprintf("%08d", i), Kind: tree.Dir, Mode: 0o755}
	}
	list := dirs.Encode(tree.Hashes)
	return append(binary.AppendUvarint([]byte{0}, uint64(len(list))), list...)
}

// stored starts an upload in a synctest bubble, and returns whether that has succeeded, or waits.
func stored(t *testing.T, lib *Library, body io.Reader) func() bool {
	var done atomic.Bool
	go func() {
		_, err := lib.Receive(t.Context(), body, "", "", tree.MaxBytes)
		done.Store(err == nil)
	}()
	synctest.Wait()
	return func() bool {
		synctest.Wait()
		return done.Load()
	}
}

func TestLargeListsTakeTurns(t *testing.T) {
	s, lib := open(t, t.TempDir())
	large := func() io.Reader { return bytes.NewReader(listOf(smallList + 1)) }
	small := func() io.Reader { return bytes.NewReader(listOf(smallList)) }
	synctest.Test(t, func(t *testing.T) {
		outsider := testenv.Must(s.Owner("outsider"))
		capture := lib.newReservation(t.Context())
		testenv.Check(t, capture.grow(tree.MaxEntries))
		own := stored(t, lib, large())
		testenv.Same(t, []bool{false, true, true}, []bool{own(), stored(t, lib, small())(), stored(t, outsider, large())()})
		capture.release()
		testenv.Same(t, true, own())

		var others [largeUploads]*reservation
		for i := range others {
			others[i] = testenv.Must(s.Owner(strconv.Itoa(i))).newReservation(t.Context())
			testenv.Check(t, others[i].forUpload(smallList+1))
		}
		further := stored(t, outsider, large())
		testenv.Same(t, []bool{false, true}, []bool{further(), stored(t, outsider, small())()})
		others[0].release()
		testenv.Same(t, []bool{true, true}, []bool{further(), stored(t, lib, large())()})
	})
}

func TestAStalledUploadHoldsUpNobody(t *testing.T) {
	_, lib := open(t, t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		upload := listOf(200_000)
		if len(upload) < spoolMemory {
			t.Fatal("the list does not reach the disk")
		}
		rest, send := io.Pipe()
		done := stored(t, lib, io.MultiReader(bytes.NewReader(upload[:len(upload)-1]), rest))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		capture := lib.newReservation(ctx)
		testenv.Check(t, capture.grow(tree.MaxEntries))
		capture.release()

		testenv.Must(send.Write(upload[len(upload)-1:]))
		testenv.Same(t, true, done())
		testenv.Same(t, nil, testenv.Must(filepath.Glob(filepath.Join(lib.dir, spoolPattern))))
	})
}

func TestNoChoiceOfNamesHidesATreesSize(t *testing.T) {
	_, lib := open(t, t.TempDir())
	var dirs tree.Manifest
	for i := 0; len(dirs) < 5*smallList; i++ {
		if path := fmt.Sprintf("%08d", i); crc32.ChecksumIEEE([]byte(path))%partEntries != 0 {
			dirs = append(dirs, tree.Entry{Path: path, Kind: tree.Dir, Mode: 0o755})
		}
	}
	if rough := lib.roughEntries(testenv.Must(lib.Save(dirs))); rough <= smallList {
		t.Errorf("%d entries pass for %d", len(dirs), rough)
	}
}

func TestLongPathsCountAgainstWhatIsRemembered(t *testing.T) {
	m, files := newMemory(), slices.Repeat(tree.Manifest{{Path: strings.Repeat("x", tree.MaxPath)}}, 20_000)
	m.put(remembered{path: "first", files: files})
	m.put(remembered{path: "second", files: files})
	_, first := m.get("first")
	_, second := m.get("second")
	testenv.Same(t, []bool{false, true}, []bool{first, second})
}
