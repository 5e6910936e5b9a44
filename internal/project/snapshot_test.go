//go:build unix

package project

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

// fixture is a user's home, with a project called p in it.
type fixture struct {
	*testing.T
	dir  string
	home config.Home
}

func newFixture(t *testing.T) fixture {
	testenv.Program(t, "git")
	dir, err := filepath.EvalSymlinks(t.TempDir())
	testenv.Check(t, err)
	f := fixture{t, dir, config.HomeAt(filepath.Join(dir, "airlock"))}
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	f.sh(".", `mkdir p; printf '[user]\nname=A\nemail=a@example.com\n[init]\ndefaultBranch=main\n[protocol "file"]\nallow=always\n' >.gitconfig`)
	return f
}

func (f fixture) path(dir string) string {
	if filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(f.dir, dir)
}

func (f fixture) sh(dir, script string) string {
	f.Helper()
	cmd := exec.Command("sh", "-ec", "commit() { git add -A; git commit -qm \"$1\"; }\n"+script)
	cmd.Dir = f.path(dir)
	output, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func (f fixture) expect(dir, script, want string) {
	f.Helper()
	if diff := cmp.Diff(want, f.sh(dir, script)); diff != "" {
		f.Errorf("%s (-want +got):\n%s", script, diff)
	}
}

func (f fixture) open(dir string) *Project {
	f.Helper()
	p, err := Open(f.home, f.path(dir))
	testenv.Check(f.T, err)
	return p
}

// copyIn writes a snapshot to a new directory.
func (f fixture) copyIn(dir string) (string, *Snapshot) {
	f.Helper()
	s, err := f.open(dir).Snapshot(f.Context())
	testenv.Check(f.T, err)
	defer s.Close()
	testenv.Check(f.T, s.Manifest.Validate())
	s.Remember(Uploaded{ID: "last", Files: s.Manifest})
	inside := f.TempDir()
	for _, e := range s.Manifest {
		switch path := filepath.Join(inside, e.Path); e.Kind {
		case tree.Dir:
			err = os.Mkdir(path, 0o755)
		case tree.Symlink:
			err = os.Symlink(e.Target, path)
		case tree.FIFO:
			err = syscall.Mkfifo(path, 0o644)
		case tree.File:
			r, openErr := s.Open(e)
			testenv.Check(f.T, openErr)
			content, _ := io.ReadAll(r)
			if r.Close(); tree.Sum(content) != e.Hash {
				f.Errorf("%s is not what the manifest says", e.Path)
			}
			err = os.WriteFile(path, content, fs.FileMode(e.Mode))
		}
		testenv.Check(f.T, err)
	}
	return inside, s
}

const dirtyWork = `echo more >>a; echo staged >s; git add s; echo after >>s; echo new >untracked; echo soon >intent; git add -N intent; rm -f b`

func TestGitSaysInsideWhatItSaidOutside(t *testing.T) {
	const start = `git init -q; echo 1 >a; echo 1 >b; echo '*.log' >.gitignore; commit one; echo 2 >a; echo x >kept.log; git add -f kept.log; commit two; echo x >x.log; `
	const report = `git status --short --branch; git diff; git diff --cached; git log --format='%H %s' 2>/dev/null || true; git describe --always 2>/dev/null || true; git submodule status --recursive | cut -d"(" -f1`
	for name, c := range map[string]struct{ script, dir string }{
		"plain":         {start + `git tag -am v1 v1 HEAD~; git update-ref refs/remotes/origin/main HEAD~; git remote add origin https://example.com/r; git branch -qu origin/main`, "p"},
		"no commit yet": {`git init -q; echo 1 >a; git add a`, "p"},
		"empty":         {`git init -q`, "p"},
		"detached":      {start + `git checkout -q HEAD~`, "p"},
		"sha256":        {strings.Replace(start, "-q;", "-q --object-format=sha256;", 1), "p"},
		"worktree":      {start + `git worktree add -qb side ../w HEAD~`, "w"},
		"shallow":       {start + `git clone -q --depth 1 "file://$PWD" ../w`, "w"},
		"partial":       {start + `git config uploadpack.allowFilter true; git clone -q --filter=blob:none "file://$PWD" ../w`, "w"},
		"shared":        {start + `git clone -q --shared . ../w`, "w"},
		"sparse":        {start + `mkdir d e; echo 1 >d/f; echo 1 >e/f; commit three; git sparse-checkout set --sparse-index d`, "p"},
		"split index":   {start + `git update-index --split-index --index-version 4`, "p"},
		"conflict":      {start + `echo 3 >b; git stash -q; echo 4 >b; commit four; git stash pop -q >/dev/null || true`, "p"},
		"odd names":     {start + `for n in 'a b' "$(printf 'n\nl')" "$(printf 'x\377')" 'flags: 1' -d; do echo 1 >"./$n"; done; ln -s /nowhere l; commit odd`, "p"},
		"any case":      {start + `git config core.ignoreCase true; echo Two >>.git/info/exclude; mkdir D; echo Three >D/.gitignore; touch y.LOG twO D/threE`, "p"},
		"linked dir":    {start + `mkdir d; echo 1 >d/f; commit three; mv d e; ln -s e d`, "p"},
		"excludes":      {start + `echo one >>.git/info/exclude; mkdir -p ~/.config/git; echo two >~/.config/git/ignore; touch one two`, "p"},
		"submodules": {`for r in in mid; do git init -q ../$r; (cd ../$r; echo $r >f.log; commit $r); done
			(cd ../mid; git submodule -q add ../in in; commit nest); ` + start + `git submodule -q add ../mid deps/mid; git submodule -q update --init --recursive
			commit sub; rm -rf ../in ../mid; echo edit >>deps/mid/in/f.log; echo new >deps/mid/new.log`, "p"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.sh("p", c.script)
			for _, step := range []string{"true", dirtyWork} {
				f.sh(c.dir, step)
				inside, _ := f.copyIn(c.dir)
				f.expect(inside, report, f.sh(c.dir, report))
				if name != "partial" {
					f.sh(inside, `git fsck --no-dangling; test ! -e x.log; test ! -e .git/objects/info/alternates`)
				}
			}
		})
	}
}

func TestLargeFilesWorkOffline(t *testing.T) {
	testenv.Program(t, "git-lfs")
	f := newFixture(t)
	f.sh("p", `git init -q; git lfs install --local; git lfs track '*.bin'; echo old >a.bin; commit one; echo large >a.bin; commit two`)
	inside, _ := f.copyIn("p")
	f.expect(inside, `find .git/lfs/objects -type f | wc -l; rm a.bin; git checkout -q a.bin; cat a.bin; git status --short`, "1\nlarge\n")
}

func TestSubdirectoryGetsOnlyItsOwnHistory(t *testing.T) {
	f := newFixture(t)
	f.sh("p", `git init -q; mkdir -p apps/web; echo 1 >apps/web/a; echo 1 >apps/web/b; echo sibling >other; printf '*.log\n/apps/*/dist/\n/untracked\n' >.gitignore
		echo apps/web/private >.airlockignore; commit one; echo 2 >other; commit elsewhere; echo 2 >apps/web/a; commit two`)
	f.sh("p/apps/web", dirtyWork+`; mkdir dist; touch dist/f x.log`)
	want := f.sh("p/apps/web", `git status --short .; git log --format='%an %ad %s' .`)
	f.sh("p/apps/web", `touch private`)
	inside, _ := f.copyIn("p/apps/web")
	f.expect(inside, `git fsck; git status --short; git log --format='%an %ad %s'`, want)
	f.expect(inside, `ls; git cat-file --batch-all-objects --batch | grep -ac sibling || true`, "a\nintent\ns\nuntracked\n0\n")
}

func TestRulesFromAboveMeanTheSameInside(t *testing.T) {
	f := newFixture(t)
	f.sh("p", `git init -q; mkdir -p apps/web/d ~/.config/git; touch apps/web/a; commit one
		printf '%s\n' '**/web/local' 'apps/**/web/**/deep' '**/apps/**/*.tmp' '!**/web/d/kept.tmp' '**/other/x' >.gitignore; echo '**/web/private' >.airlockignore
		echo '* own=user above=user user' >~/.config/git/attributes; echo 'a last=info' >.git/info/attributes
		printf '%s\n' '* own=above above=above' 'apps/** all' '**/web/d/* below' '*.c language=C/C++' '"apps/web/a b" quoted' >.gitattributes
		cd apps/web; echo '* own=own last=own' >.gitattributes; touch local d/local d/deep d/x.tmp d/kept.tmp x`)
	const report = `git ls-files --others --exclude-standard; git check-attr --all a 'a b' x.c | sort; cd d; git check-attr --all f | sort`
	want := f.sh("p/apps/web", report)
	f.sh("p/apps/web", `touch private`)
	inside, _ := f.copyIn("p/apps/web")
	f.expect(inside, report, want)
	f.expect(inside, `ls . d | xargs`, ".: a d x d: kept.tmp local\n")
}

func TestSecretsStayOut(t *testing.T) {
	f := newFixture(t)
	f.sh("p", `git init -q; echo tracked >.npmrc; echo hidden >private; printf 'private\n' >.airlockignore; commit one
		git checkout -qb other; echo SECRET >f; commit SECRET; git tag SECRET; git checkout -q main
		echo SECRET >.npmrc; git stash -q; echo SECRET >.git/hooks/pre-commit; echo SECRET >../key
		git remote add origin https://SECRET:SECRET@example.com/r?SECRET; git config http.extraHeader SECRET; git config core.excludesFile ~/key
		mkdir -p d/.aws; for n in .env .env.local d/id_rsa d/.aws/credentials; do echo SECRET >$n; done; touch .env.example
		mkdir state; echo SECRET >state/remotes`)
	f.home = config.HomeAt(f.path("p/state"))
	const search = `grep -rl SECRET . || true; git cat-file --batch-all-objects --batch | grep -a SECRET || true`
	inside, snapshot := f.copyIn("p")
	f.expect(inside, search+`; git status --short; git remote get-url origin; ls -A`, "?? .env.example\nhttps://example.com/r\n.airlockignore\n.env.example\n.git\n.npmrc\nd\n")
	var named []string
	for _, left := range snapshot.LeftOut {
		named = append(named, left.Path)
	}
	if diff := cmp.Diff([]string{".env", ".env.local", "d/.aws", "d/id_rsa"}, named); diff != "" {
		t.Error(diff)
	}

	// What the mirror once held goes when HEAD or the index moves away from it.
	for _, step := range [][2]string{{"git checkout -q other", "git checkout -q main"}, {"git add .env", "git reset -q"}, {"git add .env; git commit -qm env", "git reset -q HEAD~"}} {
		f.sh("p", step[0])
		f.copyIn("p")
		f.sh("p", step[1])
		inside, _ = f.copyIn("p")
		f.expect(inside, search+"; git fsck", "")
	}
}

func TestAnotherProjectsHistoryIsNotDrawnIn(t *testing.T) {
	for _, script := range []string{
		`echo 'gitdir: ../other/.git' >.git`,
		`ln -s ../other/.git .git`,
		`mkdir .git; cp ../other/.git/HEAD .git; echo ../../other/.git >.git/commondir`,
	} {
		f := newFixture(t)
		f.sh(".", `git init -q other; cd other; touch a; commit one; cd ../p; touch mine; `+script)
		inside, _ := f.copyIn("p")
		f.expect(inside, `ls -A`, "mine\n")
	}
}

func TestChangedRulesBringFilesIn(t *testing.T) {
	f := newFixture(t)
	f.sh("p", `git init -q; mkdir d; touch d/a d/b d/c; echo a >.gitignore; echo b >.airlockignore; echo c >.git/info/exclude`)
	testenv.Eventually(t, "the files to be old enough to vouch for", func() bool {
		_, s := f.copyIn("p")
		return s.Manifest.Find(".airlockignore").Stamp != tree.Stamp{}
	})
	f.sh("p", `: >.gitignore; : >.airlockignore; : >.git/info/exclude`)
	inside, _ := f.copyIn("p")
	f.expect(inside, `ls d`, "a\nb\nc\n")
}

func TestOutsideGitIgnoreFilesStillApply(t *testing.T) {
	f := newFixture(t)
	f.sh(".", `git init -q; echo '*' >.gitignore`) // dotfiles, kept in git
	f.sh("p", `mkdir -p d/build e; echo build/ >.gitignore; echo b >d/.airlockignore; printf '*\n!keep\n' >e/.gitignore; touch a d/b d/c d/build/x e/keep e/drop .env`)
	inside, _ := f.copyIn("p")
	f.expect(inside, `find . -type f | LC_ALL=C sort | xargs`, "./.gitignore ./a ./d/.airlockignore ./d/c ./e/keep\n")
}

func TestRepositoryRunsNothingAndIsOnlyRead(t *testing.T) {
	f := newFixture(t)
	f.sh("p", `git init -q; echo 1 >a; echo '* filter=x diff=x' >.gitattributes; commit one; echo 2 >a; mkdir -p .git/lfs/objects
		printf '#!/bin/sh\ntouch ~/ran\n' >~/hook; chmod +x ~/hook
		for h in post-index-change reference-transaction; do cp ~/hook .git/hooks/$h; done
		for k in core.fsmonitor core.pager core.sshCommand filter.x.clean filter.x.process diff.x.textconv; do git config $k ~/hook; done`)
	const state = `find . -printf '%p %T@ %C@\n'`
	before := f.sh("p", state)
	inside, _ := f.copyIn("p")
	f.expect("p", state, before)
	f.expect(inside, `git status --short; test ! -e ~/ran`, " M a\n")
}

func TestWarmSnapshotStartsNoGitAndMissesNothing(t *testing.T) {
	f := newFixture(t)
	f.sh("p", `git init -q; echo 1 >a; commit one`)
	path := os.Getenv("PATH")
	testenv.Eventually(t, "a snapshot that needs no git", func() bool {
		t.Setenv("PATH", path)
		f.copyIn("p")
		t.Setenv("PATH", "")
		s, err := f.open("p").Snapshot(t.Context())
		return err == nil && s.Close() == nil
	})
	t.Setenv("PATH", path)
	f.sh("p", `cp -p a ../times; echo 2 >a; touch -r ../times a; git tag v1`)
	inside, _ := f.copyIn("p")
	f.expect(inside, `cat a; git tag`, "2\nv1\n")
}

func TestOpenRefusesWhatIsNoProject(t *testing.T) {
	f := newFixture(t)
	f.sh(".", "ln -s . link")
	for _, dir := range []string{"/", f.dir, filepath.Dir(f.dir), f.path("link"), f.path("missing"), f.path(".gitconfig")} {
		if _, err := Open(f.home, dir); !fault.Is(err, fault.Invalid) || !strings.Contains(fault.HintOf(err), "--dir") {
			t.Errorf("%s: got %v", dir, err)
		}
	}
}
