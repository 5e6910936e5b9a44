//go:build unix

package tree_test

import (
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/tree/treetest"
)

func same[T any](t testing.TB, want, got T) {
	t.Helper()
	testenv.Same(t, want, got, cmpopts.IgnoreFields(tree.Entry{}, "Stamp"))
}

func scan(t testing.TB, root string, options tree.ScanOptions) tree.Manifest {
	t.Helper()
	files, _, err := tree.Scan(t.Context(), root, options)
	testenv.Check(t, err)
	testenv.Check(t, files.Validate())
	return files
}

// settled scans once every file is old enough to have a stamp.
func settled(t testing.TB, root string) (files tree.Manifest) {
	t.Helper()
	testenv.Eventually(t, "stamps", func() bool {
		files = scan(t, root, tree.ScanOptions{})
		return !slices.ContainsFunc(files, func(e tree.Entry) bool { return e.Kind == tree.File && e.Stamp == tree.Stamp{} })
	})
	return files
}

func paths(files tree.Manifest) (all []string) {
	for _, e := range files {
		all = append(all, e.Path)
	}
	return all
}

func TestAnEarlierScanHidesNoChange(t *testing.T) {
	for seed := range uint64(10) {
		r, root := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		treetest.Edit(t, r, root, 150)
		earlier := settled(t, root)
		for range 6 {
			treetest.Edit(t, r, root, 20)
			now := scan(t, root, tree.ScanOptions{Earlier: earlier})
			same(t, scan(t, root, tree.ScanOptions{}), now)
			same(t, len(treetest.Describe(t, root)), len(now))

			applied, err := earlier.Apply(earlier.DeltaTo(now))
			testenv.Check(t, err)
			same(t, now, applied)
			decoded, err := tree.Decode(now.Encode(tree.Hashes | tree.Times | tree.Stamps))
			if testenv.Check(t, err); !slices.Equal(now, decoded) {
				t.Fatalf("seed %d: decoded %v, want %v", seed, decoded, now)
			}
			earlier = now
		}
	}
}

func TestWhatWasLeftOutBeforeIsFound(t *testing.T) {
	root := t.TempDir()
	treetest.Write(t, root, map[string]string{"d/a": "1", "d/b": "2"})
	want := settled(t, root)
	for _, options := range []tree.ScanOptions{{Paths: []string{"d/a"}}, {Skip: func(path string, _ tree.Kind) bool { return path == "d/b" }}} {
		same(t, want, scan(t, root, tree.ScanOptions{Earlier: scan(t, root, options)}))
	}
}

func TestOnlyTouchedFilesAreRead(t *testing.T) {
	root := t.TempDir()
	treetest.Write(t, root, map[string]string{"d/kept": "1", "d/forged": "2"})
	earlier := settled(t, root)
	treetest.Overwrite(t, filepath.Join(root, "d/forged"))
	now := scan(t, root, tree.ScanOptions{Earlier: earlier, ListOnly: true})
	if now.Find("d/kept").Unread() || !now.Find("d/forged").Unread() {
		t.Errorf("got %+v, want only d/forged unread", now)
	}
}

func TestScanChoosesEntries(t *testing.T) {
	root := t.TempDir()
	treetest.Write(t, root, map[string]string{
		".gitignore": "\ufeff*.log\r\nbuild/\r\n", "a.log": "", "build/x": "", "src/.gitignore": "!keep.log\n", "src/keep.log": "", "src/b.log": "",
	})
	testenv.Check(t, os.Symlink("src", filepath.Join(root, "link")))
	same(t, []string{".gitignore", "link", "src", "src/.gitignore", "src/keep.log"}, paths(scan(t, root, tree.ScanOptions{IgnoreFiles: []string{".gitignore"}})))
	same(t, []string{"build", "link", "src", "src/b.log"}, paths(scan(t, root, tree.ScanOptions{Paths: []string{"src/b.log", "build", "gone", "link/keep.log"}})))
}

func TestASocketIsNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	listener, err := net.Listen("unix", "socket")
	testenv.Check(t, err)
	defer listener.Close()
	files, skipped, err := tree.Scan(t.Context(), ".", tree.ScanOptions{})
	testenv.Check(t, err)
	same(t, nil, files)
	same(t, []tree.Skipped{{Path: "socket", Reason: "a socket or a device"}}, skipped)
}

func TestReaderFollowsNoLink(t *testing.T) {
	root := t.TempDir()
	treetest.Write(t, root, map[string]string{"dir/file": "x"})
	testenv.Check(t, os.Symlink("dir", filepath.Join(root, "to-dir")))
	testenv.Check(t, os.Symlink("dir/file", filepath.Join(root, "to-file")))
	files, err := tree.NewReader(root, false)
	testenv.Check(t, err)
	defer files.Close()
	for _, path := range []string{"to-dir/file", "to-file", "dir"} {
		if _, err := files.Open(path); !tree.Vanished(err) {
			t.Errorf("open %s: %v", path, err)
		}
	}
}
