//go:build unix

package tree_test

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/tree/treetest"
)

func TestIgnoreAgreesWithGit(t *testing.T) {
	program, root := testenv.Program(t, "git"), t.TempDir()
	git := func(args ...string) string {
		out, err := exec.Command(program, append([]string{"-C", root, "-c", "core.excludesFile="}, args...)...).Output()
		testenv.Check(t, err)
		return string(out)
	}
	git("init", "--quiet", "--template=")
	files := map[string]string{}
	for _, dir := range []string{"", "a/", "a/b/", "a/b/a/", "ab/", "b/a/"} {
		for _, name := range []string{"x", "x.o", "B1", "#c", "!n", "s ", "[x]"} {
			files[dir+name] = ""
		}
	}
	treetest.Write(t, root, files)
	pieces := []string{"a", "b", "x", "*", "**", "*.o", "?", "a*", "[a-b]", "[!a]", "[[:upper:]][[:digit:]]", `\#c`, "#c", `\!n`, `s\ `, "x ", `\[x]`, "*b*"}

	r := rand.New(rand.NewPCG(1, 1))
	for range 150 {
		rules := map[string]string{}
		for _, name := range []string{".gitignore", "a/.gitignore"} {
			rules[name] = ""
			for range r.IntN(5) {
				line := []string{[]string{"", "", "!", "/", "!/"}[r.IntN(5)] + pieces[r.IntN(len(pieces))]}
				for r.IntN(3) == 0 {
					line = append(line, pieces[r.IntN(len(pieces))])
				}
				rules[name] += strings.Join(line, "/") + []string{"\n", "\n", "/\n", "\r\n"}[r.IntN(4)]
			}
		}
		treetest.Write(t, root, rules)
		want := strings.FieldsFunc(git("ls-files", "-z", "--others", "--exclude-standard"), func(c rune) bool { return c == 0 })
		slices.SortFunc(want, tree.Compare)
		listed := scan(t, root, tree.ScanOptions{IgnoreFiles: []string{".gitignore"}, Skip: func(path string, _ tree.Kind) bool { return path == ".git" }})
		if got := paths(slices.DeleteFunc(listed, func(e tree.Entry) bool { return e.Kind == tree.Dir })); !slices.Equal(want, got) {
			t.Logf("rules: %q", rules)
			same(t, want, got)
		}
	}
}

func TestGlobs(t *testing.T) {
	globs, err := tree.ParseGlobs([]string{"./dist/", "*.lock", "**/package.json", strings.Repeat("**/", 60) + strings.Repeat("*a", 60) + "b"})
	testenv.Check(t, err)
	for path, want := range map[string]bool{
		"dist/a/b.js": true, "yarn.lock": true, "package.json": true, "a/b/package.json": true,
		"src/dist": false, "a/yarn.lock": false, strings.Repeat("d/", 60) + strings.Repeat("a", 200): false,
	} {
		if globs.Match(path) != want {
			t.Errorf("%s: want %t", path, want)
		}
	}
	for _, outside := range []string{"../x", "/x", ""} {
		if _, err := tree.ParseGlobs([]string{outside}); err == nil {
			t.Errorf("%q was accepted", outside)
		}
	}
}
