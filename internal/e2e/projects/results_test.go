//go:build linux

package projects

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestReviewThenApply(t *testing.T) {
	u := newUser(t)
	u.sh(`git init -q; mkdir d; seq 9 >a; seq 9 >b; echo 1 >lock; echo 1 >d/gone; echo out >.gitignore; commit one`)
	before := u.files()
	u.Fails(125, []string{"diff"}, "no session")
	u.run(`sed -i s/9/nine/ a b; rm d/gone; echo >airlock.toml; echo x >out; echo x >.git/hooks-of-mine`, "--name", "s", "--setup", "echo 2 >lock")
	u.sameFiles(u.files(), before)

	stat := u.in("d").Fails(0, []string{"diff", "--stat"}, "setup changed lock")
	u.equal(stat.Stdout, "M  a             +1 -1\nA  airlock.toml  +1 -0\nM  b             +1 -1\nD  d/gone        +0 -1\n4 files changed, 3 insertions(+), 3 deletions(-)\n")
	if changes := u.JSON[api.Changes]("diff", "s").Changes; len(changes) != 4 {
		t.Errorf("got %+v", changes)
	}
	u.Fails(125, []string{"rm", "s"}, "--force")

	u.sh(`sed -i s/1/one/ a; sed -i s/9/NINE/ b`)
	edited := u.files()
	u.Fails(125, []string{"apply"}, "b: changed on both sides", "publish")
	u.Fails(125, []string{"apply", "--", "lock"}, "no changes to lock")
	u.equal(u.OK("apply", "--check", "--", "a"), "M  a (merged with your edits)")
	u.sameFiles(u.files(), edited)

	u.Fails(0, []string{"apply", "s", "a", "d", "airlock.toml"}, "review before the next run", "airlock.toml")
	u.equal(u.sh(`cat a | xargs; ls d`), "one 2 3 4 5 6 7 8 nine")
	u.sameFiles(u.files().Under(".git"), before.Under(".git"))
	u.equal(strings.Fields(u.OK("diff", "--stat"))[1], "b")

	u.OK("apply", "--undo")
	u.sameFiles(u.files(), edited)
	u.sh(`git checkout -q b`)
	u.OK("apply")
	u.OK("rm", "s")
	applied := u.files()
	u.Fails(0, []string{"apply", "--undo"}, "--redo")
	u.OK("apply", "--redo")
	u.sameFiles(u.files(), applied)
}

func TestUndoListsTheChangesAgain(t *testing.T) {
	u := newUser(t)
	u.run(`echo 1 >a; echo 1 >b`, "--name", "s")
	u.OK("apply", "--", "a")
	u.sh(`echo 1 >b`)
	u.Fails(0, []string{"apply"}, "has nothing that")
	u.equal(u.OK("apply", "--undo"), "D  a")
	u.OK("apply", "--redo")
	if said := u.Fails(0, []string{"apply", "--undo"}).Stderr; strings.Contains(said, "still counts") {
		t.Errorf("got %s", said)
	}
	u.equal(u.OK("apply"), "A  a")
}

func TestApplyNeverGuessesOrReachesGit(t *testing.T) {
	u := newUser(t)
	u.sh(`git init -q; echo 1 >a; commit one`)
	before := u.files()
	u.run(`echo 2 >a; mkdir .GIT; echo x >.GIT/config`, "--name", "one")
	u.run(`echo 3 >a`, "--name", "two")
	u.Fails(125, []string{"apply"}, "two, one")
	u.Fails(125, []string{"apply", "one"}, ".GIT")
	u.sameFiles(u.files(), before)
}

func TestADiffCannotSteerTheTerminal(t *testing.T) {
	u := newUser(t)
	u.run(`printf 'bad\033[2K\rgood\n' >"$(printf 'f\033[1A')"`)
	u.Env = append(u.Env, "NO_COLOR=1", "TERM=dumb")
	if shown := u.StartTerminal(24, 80, "diff").Wait().Stdout; strings.Contains(shown, "\x1b") || !strings.Contains(shown, `+bad\x1b[2K\rgood`) {
		t.Errorf("the terminal got %q", shown)
	}
	if piped := u.OK("diff"); !strings.Contains(piped, "+bad\x1b[2K\rgood") {
		t.Errorf("the pipe got %q", piped)
	}
}

func TestRunBringsResultsBack(t *testing.T) {
	u := newUser(t)
	u.sh(`echo 1 >a; echo dist >.gitignore`)
	const work = `echo 2 >a; mkdir dist; echo x >dist/app.js; echo x >dist/app.map`
	result := func() (r struct {
		Phase, Reason string
		Code          int `json:"exit_code"`
		Timings       []api.Timing
	}) {
		u.check(json.Unmarshal([]byte(u.sh("cat ../result")), &r))
		return r
	}

	u.Fails(3, script(work+"; exit 3", "--rm", "--apply", "--patch", "../patch", "--output", "dist/*.js", "--result", "../result"), "nothing was applied")
	u.equal(u.sh(`cat a; ls dist; git apply --numstat ../patch`), "1\napp.js\n1\t1\ta")
	if r := result(); r.Phase != "agent" || r.Reason != "exited" || r.Code != 3 || len(r.Timings) == 0 {
		t.Errorf("got %+v", r)
	}
	u.equal(u.run(work, "--rm", "--apply")+u.sh("cat a")+u.OK("ls", "--quiet"), "2")

	if patch := u.run("echo 3 >a", "--rm", "--patch", "-"); !strings.HasSuffix(patch, "-2\n+3") {
		t.Errorf("stdout has %q", patch)
	}

	// Work that could not be delivered outlives --rm.
	u.Fails(125, script(`echo 1 >dist`, "--rm", "--output", "dist", "--name", "kept"), "is kept")
	u.equal(u.Shell("kept", "cat dist"), "1")

	u.Fails(123, script("true", "--setup", "false", "--result", "../result"))
	if r := result(); r.Phase != "setup" || r.Reason != "setup_failed" || r.Code != 123 {
		t.Errorf("got %+v", r)
	}
	u.Fails(125, script("true", "--dir", "absent", "--result", "../result"), "absent")
	if r := result(); r.Phase != "setup" || r.Code != 125 {
		t.Errorf("the earlier run's result stands: %+v", r)
	}
}

func TestOutputSparesWhatTheUserEdited(t *testing.T) {
	u := newUser(t)
	u.sh(`seq 9 >both.xml; echo 1 >mine.xml; echo 1 >theirs.xml; echo 1 >gone.xml; echo old >private; chmod 600 private`)
	run := u.Start(script(`sed -i s/9/nine/ both.xml; echo 2 >theirs.xml; echo 2 >new.xml; until test -e /tmp/go; do sleep 0.05; done`,
		"--name", "s", "--apply", "--output", "*.xml")...)
	testenv.Eventually(t, "the session", func() bool { return u.Run("exec", "s", "--", "test", "-e", "new.xml").Code == 0 })
	u.sh(`sed -i s/1/one/ both.xml mine.xml; rm gone.xml`)
	u.Run("exec", "s", "--", "touch", "/tmp/go") // the run may end it
	if ended := run.Wait(); ended.Code != 0 || !strings.Contains(ended.Stderr, "merges): both.xml, gone.xml, mine.xml") {
		t.Errorf("got %+v", ended)
	}
	u.equal(u.sh(`cat *.xml | xargs`), "one 2 3 4 5 6 7 8 nine one 2 2")

	u.OK("cp", "s:new.xml", "private")
	u.equal(u.sh(`cat private; stat -c %a private`), "2\n600")
}

func TestADiffNamesWhatItCannotHold(t *testing.T) {
	u := newUser(t)
	u.run(`touch a; mkdir -p ` + strings.Repeat("d/", 300))
	u.Fails(0, []string{"diff"}, "leave out /workspace/d/d/", "too deep")
}

func TestALockfileThatSetupMadeIsAdded(t *testing.T) {
	u := newUser(t)
	u.sh(`echo 1 >manifest`)
	u.run(`echo 2 | tee manifest >>lock`, "--setup", "cp manifest lock; touch unchanged")
	u.equal(u.OK("apply"), "A  lock\nM  manifest")
	u.equal(u.sh(`cat lock`), "1\n2")
}

func TestPublishLeavesNoWorkUnmentioned(t *testing.T) {
	u := newUser(t)
	u.sh(`git init -q; echo 1 >a; commit one`)
	u.Fails(0, script(`git checkout -qb side; echo 2 >a; commit side; git checkout -q main
		git init -q 'new lib'; cd 'new lib'; echo 1 >f; commit inner; git init -q deeper; echo 1 >deeper/g`, "--name", "s"))
	u.Fails(0, []string{"publish", "s"}, "has more in: side")
	u.equal(u.sh(`git ls-tree -r --name-only airlock/s`), "a\nnew lib/deeper/g\nnew lib/f")

	u.sh(`mkdir in out; echo 1 >in/f; echo 1 >out/f; echo 1 >out/g; commit two; git sparse-checkout set in; git update-index --assume-unchanged a`)
	u.run(`mkdir out; echo 2 | tee a in/f out/f`, "--name", "unseen")
	u.Fails(0, []string{"publish", "unseen"}, "not on the branch", ": a", "out/f")
	u.equal(u.sh(`git diff --name-only main airlock/unseen`), "in/f")

	u.sh(`git init -q ../lib; (cd ../lib; echo 1 >f; commit lib); git submodule -q add ../lib in/lib; commit three`)
	u.run(`echo 3 | tee in/f in/lib/new`, "--name", "sub")
	u.Fails(0, []string{"publish", "sub"}, "inside submodules")

	u.Fails(125, []string{"publish", "s", "--branch", "airlock"}, "--branch")
	u.sh(`git checkout -q --orphan unborn`)
	u.Fails(125, []string{"publish", "s", "--branch", "unborn"}, "already exists")
}

func TestPublish(t *testing.T) {
	u := newUser(t)
	testenv.Program(t, "git-lfs")
	u.sh(`git init -q; git lfs install --local; git lfs track '*.bin'; mkdir d; echo 1 >d/a; echo 1 >hidden; echo hidden >.airlockignore; commit one`)
	const work = `echo 2 >a; commit first; echo 3 >a; commit second; echo large >new.bin`
	u.run(work, "--name", "top")
	u.in("d").run(work, "--name", "part")
	u.sh(`echo later >later; commit later; echo staged >s; git add s; printf '#!/bin/sh\ntouch ran\n' >.git/hooks/reference-transaction; chmod +x .git/hooks/*`)
	const state = `ls; cksum .git/index; git rev-parse HEAD`
	before := u.sh(state)

	u.equal(u.OK("publish", "top"), "airlock/top")
	u.equal(u.sh(`git log --format=%s airlock/top; git ls-tree --name-only airlock/top | xargs; git cat-file --filters airlock/top:new.bin`),
		"Uncommitted work of session top\nsecond\nfirst\none\n.airlockignore .gitattributes a d hidden new.bin\nlarge")
	u.OK("publish", "part", "--branch", "part", "-m", "rest")
	u.equal(u.sh(`git log --format=%s part; git diff --name-only main~ part | xargs; git fsck --no-dangling`), "rest\nsecond\nfirst\none\nd/a d/new.bin")
	u.Fails(125, []string{"publish", "top"}, "already exists", "--branch")

	u.OK("create", "--name", "idle", "--dir", u.in("../clone").sh(`git clone -q ../project . 2>/dev/null; pwd`))
	u.Fails(125, []string{"publish", "idle"}, "no work")

	u.run(`tree=$(printf '100644 blob %s\t.git\n' $(git hash-object -w d/a) | git mktree); git update-ref HEAD $(git commit-tree -p HEAD -m bad $tree)`, "--name", "unsound")
	objects := u.sh(`find .git/objects | sort`)
	u.Fails(125, []string{"publish", "unsound"}, "not sound")
	u.equal(u.sh(`find .git/objects | sort`), objects)
	u.equal(u.sh(state), before)
}

func TestCheckpointRollbackAndFork(t *testing.T) {
	u := newUser(t)
	u.sh(`echo 1 >a`)
	u.OK("create", "--name", "s")
	u.Shell("s", `echo 2 >a; echo 2 >~/h`)
	u.equal(u.OK("checkpoint", "s", "two"), "two")
	u.Shell("s", `echo 3 >a; rm ~/h; touch b`)
	u.OK("fork", "s", "--name", "three")
	u.OK("rollback", "s", "two")
	u.equal(u.Shell("s", `cat a ~/h; ls`), "2\n2\na")
	u.Fails(125, []string{"rollback", "s", "missing"}, "missing")
	u.OK("checkpoint", "s", "two", "--rm")
	if saved := u.JSON[[]api.Checkpoint]("checkpoint", "s", "--list"); len(saved) != 1 {
		t.Errorf("want only what the rollback replaced, got %+v", saved)
	}
	u.OK("apply", "three")
	u.equal(u.sh(`cat a; ls`), "3\na\nb")
}

func TestARemoteDoesNotChooseWhereToWrite(t *testing.T) {
	u := newUser(t)
	server := u.Serve()
	remote := user{server.Remote(server.Token("member")), t}
	remote.sh(`echo 1 >a`)
	remote.run(`echo 2 >a`, "--name", "s")
	remote.in("../elsewhere").Fails(125, []string{"apply", "s"}, "--dir")
	remote.OK("apply")
	u.equal(remote.sh(`cat a`), "2")
}
