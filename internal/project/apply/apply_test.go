//go:build unix

package apply

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

// scene is a user's directory, and a session's changes to what that once was.
type scene struct {
	*testing.T
	Target
	changes []tree.Change
	content map[tree.Hash]string
}

func newScene(t *testing.T, base, ours, theirs string) *scene {
	root := t.TempDir()
	s := &scene{T: t, Dir: filepath.Join(root, "ours"), Journal: filepath.Join(root, "journal"), content: map[tree.Hash]string{}}
	s.changes = tree.Diff(s.make(base), s.make(base+"\n"+theirs))
	testenv.Check(t, os.Mkdir(s.Dir, 0o755))
	s.edit(s.Dir, base+"\n"+ours)
	return s
}

func (s *scene) edit(dir, script string) tree.Manifest {
	s.Helper()
	cmd := exec.Command("sh", "-ec", "umask 022\n"+script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		s.Fatalf("%s: %v\n%s", script, err, output)
	}
	m, _, err := tree.Scan(s.Context(), dir, tree.ScanOptions{})
	testenv.Check(s.T, err)
	for _, e := range m {
		if e.Kind == tree.File {
			content, err := os.ReadFile(filepath.Join(dir, e.Path))
			testenv.Check(s.T, err)
			s.content[e.Hash] = string(content)
		}
	}
	return m
}

func (s *scene) make(script string) tree.Manifest { return s.edit(s.TempDir(), script) }
func (s *scene) now() tree.Manifest               { return s.edit(s.Dir, "") }

func (s *scene) fetch(hashes []tree.Hash, store func(tree.Hash, io.Reader) error) error {
	for _, hash := range hashes {
		if err := store(hash, strings.NewReader(s.content[hash])); err != nil {
			return err
		}
	}
	return nil
}

func (s *scene) apply() error {
	_, err := s.Apply(s.Context(), s.changes, s.fetch, "note")
	return err
}

func (s *scene) expect(want tree.Manifest) {
	s.Helper()
	for _, c := range tree.Diff(want, s.now()) {
		s.Errorf("%s (-want +got):\n%s", c.Path, cmp.Diff(c.Old, c.New))
	}
}

const (
	everyKind   = `seq 9 >f; seq 9 >g; echo 1 >gone; echo 1 >x; mkdir -p d/e old; echo 1 >d/e/f; echo 1 >old/f; ln -s f l; ln -s d m`
	everyChange = `sed -i s/9/nine/ f; chmod +x g; rm -r gone x d old l m; mkdir -p x/y m empty; echo 2 >x/y/z; echo 2 >d; ln -s /nowhere l; echo 2 >m/n`
)

func TestApplyMergesAndUndoKeepsLaterEdits(t *testing.T) {
	const ours, later = `sed -i s/1/one/ f g; echo mine >mine`, `sed -i s/5/five/ f`
	s := newScene(t, everyKind, ours, everyChange)
	before := s.now()
	result, err := s.Check(s.changes, s.fetch)
	if err != nil || !cmp.Equal(result.Merged, []string{"f"}) {
		t.Fatalf("got %+v, %v", result, err)
	}
	s.expect(before)
	for range 2 {
		testenv.Check(t, s.apply())
		s.expect(s.make(everyKind + "\n" + ours + "\n" + everyChange))
	}
	s.edit(s.Dir, later)
	if _, note, err := s.Undo(t.Context(), ""); err != nil || note != "note" {
		t.Fatalf("got %q, %v", note, err)
	}
	s.expect(s.make(everyKind + "\n" + ours + "\n" + later))
	if _, _, err := s.Undo(t.Context(), ""); !fault.Is(err, fault.NotFound) {
		t.Errorf("a second undo: got %v", err)
	}
	if _, _, err := s.Redo(t.Context(), "note"); err != nil {
		t.Fatal(err)
	}
	s.expect(s.make(everyKind + "\n" + ours + "\n" + everyChange + "\n" + later))
}

func TestRemovedDirectoryKeepsTheUsersFiles(t *testing.T) {
	s := newScene(t, `mkdir -p d/e; touch d/a d/e/b`, `touch d/e/mine`, `rm -r d`)
	testenv.Check(t, s.apply())
	s.expect(s.make(`mkdir -p d/e; touch d/e/mine`))
}

func TestSandboxCannotOpenFilesToOthers(t *testing.T) {
	s := newScene(t, `touch f`, ``, `mkdir d; touch g; chmod 7777 f g d`)
	testenv.Check(t, s.apply())
	s.expect(s.make(`mkdir d; touch f g; chmod 755 f g`))
}

func TestConflictsAreNamedAndChangeNothing(t *testing.T) {
	for _, c := range [][3]string{ // ours, theirs, the error
		{`echo 2 >f`, `echo 3 >f`, "f: changed on both sides"},
		{`rm f`, `echo 3 >f`, "f: changed, and no longer here"},
		{`echo 2 >f`, `rm f`, "f: deleted, and changed here"},
		{`echo 2 >.env`, `echo 3 >.env`, ".env: added"},
		{`touch d/mine`, `rm -r d; touch d`, "d: replaced by a file"},
		{`mv d e; ln -s e d`, `touch d/new`, "d: a symbolic link"},
		{`mv d e; ln -s e d`, `echo 3 >d/f`, "d/f: changed, and no longer here"},
		{`mv f g; ln -s g f`, `echo 3 >f`, "f: changed on both sides"},
	} {
		s := newScene(t, `echo 1 >f; mkdir d; echo 1 >d/f`, c[0], "touch a; "+c[1])
		before := s.now()
		if err := s.apply(); !fault.Is(err, fault.Conflict) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: got %v", c, err)
		}
		s.expect(before)
	}
}

func TestHostileChangesAreRefused(t *testing.T) {
	s := newScene(t, `mkdir .git state; ln -s .git link`, ``, `echo text >a`)
	s.Protected = []string{"state"}
	before, good := s.now(), s.changes[0]
	add := func(e tree.Entry) tree.Change { return tree.Change{Path: e.Path, New: &e} }
	file := func(path string) tree.Change { e := *good.New; e.Path = path; return add(e) }
	forged := file("forged")
	forged.New.Hash[0]++
	cases := [][]tree.Change{
		{add(tree.NewSymlink("l", ".git")), file("l/config")}, {good}, {forged},
		{{Path: "b", New: file(".git/config").New}}, {{Path: "b"}},
	}
	for _, path := range []string{
		".git/config", ".GIT/config", "d/.git", ".git /x", ".git./x", "GIT~1/x", ".g\u200cit/x", ".git::$INDEX_ALLOCATION/x", `d\.git\x`,
		"../out", "/abs", "d/../../out", "", "link/config", "State/trusted", temporaryName, strings.Repeat("d/", tree.MaxDepth) + "f",
	} {
		cases = append(cases, []tree.Change{file(path)})
	}
	for _, changes := range cases {
		if s.changes = append([]tree.Change{good}, changes...); s.apply() == nil {
			t.Errorf("%q was accepted", changes[0].Path)
		}
		s.expect(before)
	}
}

func TestCrashAfterAnyStepIsTakenBack(t *testing.T) {
	s := newScene(t, everyKind, ``, everyChange)
	before := s.now()
	for done := range len(stepsOf(s.changes)) + 1 {
		tx, err := s.begin()
		testenv.Check(t, err)
		result, err := tx.plan(s.changes, s.fetch, fromSandbox)
		testenv.Check(t, err)
		testenv.Check(t, tx.prepare(journal{changes: result.Changes}))
		testenv.Check(t, tx.perform(t.Context(), stepsOf(result.Changes)[:done]))
		testenv.Check(t, tx.root.WriteFile(temporaryName, []byte("half"), 0o600))
		tx.close()
		if !s.Interrupted() {
			t.Fatal("the crash left no trace")
		}
		testenv.Check(t, s.Recover())
		s.expect(before)
	}
}

func TestEditDuringApplyIsKept(t *testing.T) {
	s := newScene(t, `echo 1 >a; echo 1 >z`, ``, `echo 2 >a; rm z; mkdir z`)
	_, err := s.Apply(t.Context(), s.changes, func(hashes []tree.Hash, store func(tree.Hash, io.Reader) error) error {
		s.edit(s.Dir, `echo saved >a`)
		return s.fetch(hashes, store)
	}, "")
	if err == nil {
		t.Error("the apply went through")
	}
	s.expect(s.make(`echo saved >a; echo 1 >z`))
}
