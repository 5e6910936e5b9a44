//go:build unix

package tree_test

import (
	"archive/tar"
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/tree/treetest"
)

func TestTarAndExtractKeepATree(t *testing.T) {
	for seed := range uint64(10) {
		from, to := t.TempDir(), t.TempDir()
		treetest.Edit(t, rand.New(rand.NewPCG(seed, 0)), from, 200)
		var archive bytes.Buffer
		_, err := tree.Tar(t.Context(), &archive, from, tree.TarOptions{})
		testenv.Check(t, err)
		_, _, err = tree.Extract(&archive, to, nil)
		testenv.Check(t, err)
		same(t, treetest.Describe(t, from), treetest.Describe(t, to))
	}
}

func TestTarTakesWhatGlobsMatch(t *testing.T) {
	from := t.TempDir()
	treetest.Write(t, from, map[string]string{"dist/a/b.js": "", "src/c.xml": "", "src/d.go": "", "other/e": ""})
	globs, err := tree.ParseGlobs([]string{"dist", "**/*.xml"})
	testenv.Check(t, err)
	var archive bytes.Buffer
	_, err = tree.Tar(t.Context(), &archive, from, tree.TarOptions{Globs: globs})
	testenv.Check(t, err)
	files, _, err := tree.Extract(&archive, t.TempDir(), nil)
	testenv.Check(t, err)
	same(t, []string{"dist", "dist/a", "dist/a/b.js", "src", "src/c.xml"}, paths(files))
}

// archiveOf starts with a new content for the file "old". It stops short at a header that has a size.
func archiveOf(t testing.TB, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	testenv.Check(t, w.WriteHeader(&tar.Header{Name: "old", Mode: 0o644, Size: 3}))
	_, err := w.Write([]byte("new"))
	testenv.Check(t, err)
	for _, header := range headers {
		testenv.Check(t, w.WriteHeader(&header))
	}
	_ = w.Close()
	return archive.Bytes()
}

// yard returns a directory to unpack in, with a link to a neighbour, and their parent.
func yard(t testing.TB) (parent, dir string) {
	parent = t.TempDir()
	treetest.Write(t, parent, map[string]string{"in/old": "old", "in/dir/x": "", "out/secret": "s"})
	testenv.Check(t, os.Symlink("../out", filepath.Join(parent, "in/link")))
	return parent, filepath.Join(parent, "in")
}

func TestABadArchiveChangesNothing(t *testing.T) {
	parent, dir := yard(t)
	for name, archive := range map[string][]byte{
		"parent":                archiveOf(t, tar.Header{Name: "a/../../out/x"}),
		"absolute":              archiveOf(t, tar.Header{Name: parent + "/out/x"}),
		"through its own link":  archiveOf(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "../out"}, tar.Header{Name: "l/x"}),
		"through an older link": archiveOf(t, tar.Header{Name: "link/x"}),
		"hard link outside":     archiveOf(t, tar.Header{Name: "h", Typeflag: tar.TypeLink, Linkname: "../out/secret"}),
		"over a directory":      archiveOf(t, tar.Header{Name: "dir"}),
		"device":                archiveOf(t, tar.Header{Name: "d", Typeflag: tar.TypeChar}),
		"deep":                  archiveOf(t, tar.Header{Name: strings.Repeat("d/", tree.MaxDepth) + "x"}),
		"huge":                  archiveOf(t, tar.Header{Name: "huge", Size: tree.MaxBytes}),
		"cut off":               archiveOf(t, tar.Header{Name: "half", Size: 100}),
		"not an archive":        bytes.Repeat([]byte("text"), 1000),
	} {
		before := treetest.Describe(t, parent)
		if _, _, err := tree.Extract(bytes.NewReader(archive), dir, nil); err == nil || fault.Is(err, fault.Internal) {
			t.Errorf("%s: %v", name, err)
		}
		same(t, before, treetest.Describe(t, parent))
	}
}

func FuzzExtract(f *testing.F) {
	f.Add("a", "../out", byte(tar.TypeSymlink), "a/x")
	f.Add("a", "old", byte(tar.TypeLink), "link")
	f.Fuzz(func(t *testing.T, first, target string, kind byte, second string) {
		headers := []tar.Header{{Name: first, Linkname: target, Typeflag: kind, Mode: 0o755}, {Name: second, Mode: 0o755}}
		for _, header := range headers {
			if tar.NewWriter(new(bytes.Buffer)).WriteHeader(&header) != nil {
				return
			}
		}
		parent, dir := yard(t)
		before := treetest.Describe(t, filepath.Join(parent, "out"))
		_, _, _ = tree.Extract(bytes.NewReader(archiveOf(t, headers...)), dir, nil)
		same(t, before, treetest.Describe(t, filepath.Join(parent, "out")))
	})
}
