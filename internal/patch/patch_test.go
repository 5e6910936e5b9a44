//go:build unix

package patch

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

type file struct {
	Content string
	Mode    fs.FileMode
}

type blobs map[tree.Hash]string

func (b blobs) entry(path string, files map[string]file) *tree.Entry {
	f, ok := files[path]
	if !ok {
		return nil
	}
	e := &tree.Entry{Path: path, Kind: tree.File, Mode: uint32(f.Mode.Perm()), Size: int64(len(f.Content)), Hash: sha256.Sum256([]byte(f.Content))}
	if f.Mode == fs.ModeSymlink {
		e.Kind, e.Target = tree.Symlink, f.Content
	}
	b[e.Hash] = f.Content
	return e
}

func (b blobs) open(e tree.Entry) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(b[e.Hash])), nil
}

func randomText(r *rand.Rand, lines int) string {
	var text strings.Builder
	for range lines {
		fmt.Fprint(&text, []string{"", "}", "-- x", "a\r", "\xff", fmt.Sprint(r.IntN(500))}[r.IntN(6)], "\n")
	}
	return text.String()
}

func randomFile(r *rand.Rand, like file) file {
	mode := []fs.FileMode{0o644, 0o755}[r.IntN(2)]
	switch r.IntN(8) {
	case 0:
		return file{fmt.Sprint("../target ", r.IntN(3)), fs.ModeSymlink}
	case 1:
		return file{"\x00" + randomText(r, r.IntN(200)), mode}
	case 2:
		return file{randomText(r, r.IntN(4)) + "no end", mode}
	case 3:
		return file{randomText(r, r.IntN(2)*400), mode}
	}
	lines := splitLines(like.Content)
	for range r.IntN(len(lines)/3 + 1) {
		lines[r.IntN(len(lines))] = randomText(r, r.IntN(3))
	}
	return file{strings.Join(lines, ""), mode}
}

func TestGitAppliesAndReversesRandomPatches(t *testing.T) {
	git := testenv.Program(t, "git")
	r := rand.New(rand.NewPCG(1, 2))
	names := []string{"plain", "two words", "end ", " start", "tab\t", "line\nbreak", `quo"te\`, "é", "bad\xff", "-dash", "a b/c", "a /b", "a b/a b"}
	before, after, content := map[string]file{}, map[string]file{}, blobs{}
	var patch bytes.Buffer
	for i := range 600 {
		path := fmt.Sprintf("%d/%s", i, names[i%len(names)])
		if r.IntN(6) > 0 {
			before[path] = randomFile(r, file{Content: randomText(r, r.IntN(600))})
		}
		if r.IntN(6) > 0 {
			after[path] = randomFile(r, before[path])
		}
		testenv.Check(t, Write(&patch, content.entry(path, before), content.entry(path, after), content.open))
	}

	dir := t.TempDir()
	for path, f := range before {
		path = filepath.Join(dir, path)
		testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if f.Mode == fs.ModeSymlink {
			testenv.Check(t, os.Symlink(f.Content, path))
		} else {
			testenv.Check(t, os.WriteFile(path, []byte(f.Content), f.Mode))
		}
	}
	apply := func(want map[string]file, args ...string) {
		cmd := exec.Command(git, append([]string{"apply", "--whitespace=nowarn"}, args...)...)
		cmd.Dir, cmd.Stdin = dir, bytes.NewReader(patch.Bytes())
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git apply %v: %v\n%s", args, err, output)
		}
		if diff := cmp.Diff(want, readFiles(t, dir, len(args) > 0, want)); diff != "" {
			t.Fatalf("git apply %v (-want +got):\n%s", args, diff)
		}
	}
	apply(after)
	apply(before, "--reverse")
}

// readFiles takes modes from want if asked to: git does not restore them all when it reverses a patch.
func readFiles(t *testing.T, dir string, skipModes bool, want map[string]file) map[string]file {
	files := map[string]file{}
	testenv.Check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		f, name := file{Mode: 0o644 | info.Mode()&0o100/0o100*0o111}, path[len(dir)+1:]
		if info.Mode()&fs.ModeSymlink != 0 {
			f.Mode = fs.ModeSymlink
			f.Content, err = os.Readlink(path)
		} else {
			var content []byte
			content, err = os.ReadFile(path)
			f.Content = string(content)
		}
		if skipModes {
			f.Mode = want[name].Mode
		}
		files[name] = f
		return err
	}))
	return files
}

func TestCount(t *testing.T) {
	var long, edited strings.Builder
	for i := range 5000 {
		fmt.Fprintln(&long, i)
		fmt.Fprintln(&edited, i, strings.Repeat("x", 1-min(i%10, 1)))
	}
	for name, c := range map[string]struct {
		before, after string
		want          Stat
	}{
		"one line":       {"a\nb\nc\n", "a\nB\nB\nc\n", Stat{Added: 2, Deleted: 1}},
		"final newline":  {"a", "a\n", Stat{Added: 1, Deleted: 1}},
		"binary":         {"a", "\x00", Stat{Binary: true}},
		"many far apart": {long.String(), strings.ReplaceAll(edited.String(), " \n", "\n"), Stat{Added: 500, Deleted: 500}},
		"nothing shared": {strings.Repeat("a\nb\n", 200_000), strings.Repeat("c\nd\n", 200_000), Stat{Added: 400_000, Deleted: 400_000}},
	} {
		content := blobs{}
		entry := func(text string) *tree.Entry { return content.entry("f", map[string]file{"f": {text, 0o644}}) }
		if got, err := Count(entry(c.before), entry(c.after), content.open); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
}

func TestMerge(t *testing.T) {
	const conflict = "conflict"
	for _, c := range [][4]string{ // base, ours, theirs, merged
		{"a b c d e ", "A b c d e ", "a b c d E F ", "A b c d E F "},
		{"a b c d e ", "b c d e ", "a b c x d e ", "b c x d e "},
		{"a b c d e ", "A b C d e ", "a b C d E ", "A b C d E "},
		{"a b c ", "a b c", "A b c ", "A b c"},
		{"a b c ", "a X c ", "a Y c ", conflict},
		{"a b c ", "A b c ", "a B c ", conflict},
		{"a ", "a x ", "a y ", conflict},
		{"a b c ", "a c ", "a B c ", conflict},
		{"\x00 b c ", "\x00 b C ", "x \x00 b c ", conflict},
		{"\x00", "\x00", "\x01", "\x01"},
	} {
		lines := func(words string) []byte { return []byte(strings.ReplaceAll(words, " ", "\n")) }
		for _, sides := range [][2]string{{c[1], c[2]}, {c[2], c[1]}} {
			got, ok := Merge(lines(c[0]), lines(sides[0]), lines(sides[1]))
			if !ok {
				got = []byte(conflict)
			}
			if !bytes.Equal(got, lines(c[3])) {
				t.Errorf("merge %q into %q: got %q, want %q", sides, c[0], got, c[3])
			}
		}
	}
}
