package workspace

import (
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/guesttest"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/tree/treetest"
)

// fixture is a volume that a real guest, with no capabilities, serves.
type fixture struct {
	*Volume
	t     *testing.T
	guest *link.Guest
}

func newFixture(t *testing.T) fixture {
	_, lib := open(t, t.TempDir())
	f := fixture{Volume: lib.Volume("volume", t.TempDir()), t: t, guest: guesttest.Start(t, nil)}
	f.Home = t.TempDir()
	return f
}

func (f fixture) at(path string) string { return filepath.Join(f.workdir, path) }

func (f fixture) reset(to Snapshot) {
	f.t.Helper()
	testenv.Check(f.t, f.Restore(f.t.Context(), f.guest, to))
}

func (f fixture) read(against *Baseline) Captured {
	f.t.Helper()
	got, err := f.Capture(f.t.Context(), f.guest, CaptureOptions{Against: against})
	testenv.Check(f.t, err)
	return got
}

func (f fixture) changed(base Baseline) (paths []string) {
	f.t.Helper()
	for _, change := range testenv.Must(f.lib.Changes(base, f.read(&base).Workspace)) {
		paths = append(paths, change.Path)
	}
	return paths
}

func (f fixture) sh(script string) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = f.workdir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	if output, err := cmd.CombinedOutput(); err != nil {
		f.t.Fatalf("%v: %s", err, output)
	}
}

func inode(path string) uint64 { return testenv.Must(os.Lstat(path)).Sys().(*syscall.Stat_t).Ino }

func TestRestoreAndCaptureKeepRandomTrees(t *testing.T) {
	f := newFixture(t)
	for seed := range uint64(5) {
		r, project, base := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), ""
		treetest.Edit(t, r, project, 100)
		for range 4 {
			treetest.Edit(t, r, project, 25)
			base, _ = upload(t, f.lib, project, base)
			f.reset(Snapshot{Workspace: base})
			testenv.Same(t, treetest.Describe(t, project), treetest.Describe(t, f.workdir))
			testenv.Same(t, nil, treetest.Describe(t, f.Home))
			baseline := Baseline{Source: base, Start: base}
			if got := f.read(&baseline); got.Written || got.Workspace != base {
				t.Fatalf("seed %d: an untouched workspace gave %+v", seed, got)
			}

			treetest.Edit(t, r, f.workdir, 25)
			treetest.Edit(t, r, f.Home, 10)
			want, wantHome, checkpoint := treetest.Describe(t, f.workdir), treetest.Describe(t, f.Home), f.read(nil)
			treetest.Edit(t, r, f.workdir, 25)
			now, _, err := tree.Scan(t.Context(), f.workdir, tree.ScanOptions{})
			testenv.Check(t, err)
			testenv.Same(t, nil, tree.Diff(now, testenv.Must(f.lib.Manifest(f.read(&baseline).Workspace))))
			f.reset(checkpoint.Snapshot)
			testenv.Same(t, want, treetest.Describe(t, f.workdir))
			testenv.Same(t, wantHome, treetest.Describe(t, f.Home))
		}
	}
}

func TestASealedVolumeFollowsRandomEdits(t *testing.T) {
	for seed := range uint64(5) {
		f, r, project, base := newFixture(t), rand.New(rand.NewPCG(seed, 1)), t.TempDir(), ""
		treetest.Edit(t, r, project, 100)
		for range 10 {
			treetest.Edit(t, r, project, 1+r.IntN(8))
			base, _ = upload(t, f.lib, project, base)
			f.reset(Snapshot{Workspace: base})
			f.Seal()
			testenv.Same(t, treetest.Describe(t, project), treetest.Describe(t, f.workdir))
			testenv.Same(t, nil, f.changed(Baseline{Source: base, Start: base}))
		}
	}
}

func TestASealServesOneRestore(t *testing.T) {
	f := newFixture(t)
	files := Snapshot{Workspace: store(t, f.lib, map[string]string{"d/a": "1", "gone/b": "2"})}
	f.reset(files)
	want := treetest.Describe(t, f.workdir)
	f.Seal()
	testenv.Check(t, os.RemoveAll(f.at("gone"))) // as if the volume was lost, and made anew
	f.reset(files)
	testenv.Same(t, want, treetest.Describe(t, f.workdir))

	treetest.Overwrite(t, f.at("d/a"))
	f.reset(files)
	testenv.Same(t, want, treetest.Describe(t, f.workdir))
}

func TestNothingOfAnEarlierSessionSurvives(t *testing.T) {
	f, project := newFixture(t), t.TempDir()
	treetest.Write(t, project, map[string]string{"untouched": "1", "forged": "2", "marked": "3", "linked": "4", "setuid": "5", "dir/in": "6", "swapped/in": "7"})
	id, _ := upload(t, f.lib, project, "")
	f.reset(Snapshot{Workspace: id})
	untouched := testenv.Must(os.Open(f.at("untouched"))) // held, so that its inode is not used again
	defer untouched.Close()

	treetest.Overwrite(t, f.at("forged"))
	outside := t.TempDir()
	treetest.Write(t, f.workdir, map[string]string{"locked/deeper/secret": "x"})
	for _, path := range []string{".", "marked", "dir"} {
		if err := unix.Setxattr(f.at(path), "user.note", []byte("x"), 0); err != nil {
			testenv.Missing(t, "extended attributes: %v", err)
		}
	}
	for _, err := range []error{
		os.Link(f.at("linked"), filepath.Join(outside, "link")), unix.Chmod(f.at("setuid"), 0o4644), unix.Chmod(f.at("dir"), 0o2000),
		os.RemoveAll(f.at("swapped")), os.Symlink(outside, f.at("swapped")),
		os.Chmod(f.at("locked/deeper"), 0), os.Chmod(f.at("locked"), 0), os.Chmod(f.workdir, 0),
	} {
		testenv.Check(t, err)
	}
	f.reset(Snapshot{Workspace: id})

	testenv.Same(t, treetest.Describe(t, project), treetest.Describe(t, f.workdir))
	testenv.Same(t, []string{"link"}, slices.Collect(maps.Keys(treetest.Describe(t, outside))))
	testenv.Same(t, true, os.SameFile(testenv.Must(untouched.Stat()), testenv.Must(os.Stat(f.at("untouched")))))
	testenv.Same(t, false, inode(f.at("linked")) == inode(filepath.Join(outside, "link")))
	for _, path := range []string{".", "marked", "dir"} {
		testenv.Same(t, 0, testenv.Must(unix.Listxattr(f.at(path), nil)))
		if path != "." {
			testenv.Same(t, testenv.Must(os.Stat(filepath.Join(project, path))).ModTime(), testenv.Must(os.Stat(f.at(path))).ModTime())
		}
	}
}

func TestNamesCannotHideBehindADirectorysTime(t *testing.T) {
	f := newFixture(t)
	id := store(t, f.lib, map[string]string{"d/a": "1", "d/b": "2"})
	f.reset(Snapshot{Workspace: id})
	when := testenv.Must(os.Stat(f.at("d"))).ModTime()
	treetest.Write(t, f.workdir, map[string]string{"d/hidden": "3"})
	testenv.Check(t, os.Chtimes(f.at("d"), when, when))
	testenv.Same(t, []string{"d/hidden"}, f.changed(Baseline{Start: id}))
	f.reset(Snapshot{Workspace: id})
	testenv.Same(t, 2, len(testenv.Must(os.ReadDir(f.at("d")))))

	fewer := testenv.Must(f.lib.Manifest(id)).Filter(func(e *tree.Entry) bool { return e.Path != "d/b" })
	f.reset(Snapshot{Workspace: testenv.Must(f.lib.Save(fewer))})
	testenv.Same(t, 1, len(testenv.Must(os.ReadDir(f.at("d")))))
}

func TestRestoreDoesNotBelieveACapture(t *testing.T) {
	f := newFixture(t)
	var filesystem unix.Statfs_t
	if testenv.Check(t, unix.Statfs(f.workdir, &filesystem)); filesystem.Type == unix.TMPFS_MAGIC {
		t.Skip("no stamp is believed on tmpfs")
	}
	id := store(t, f.lib, map[string]string{"setup.sh": "honest"})
	f.reset(Snapshot{Workspace: id})
	treetest.Overwrite(t, f.at("setup.sh"))

	// What a subverted guest would like the server to hold: the honest hash, with the new stamp.
	lie := slices.Clone(testenv.Must(f.lib.Manifest(id)))
	stat := testenv.Must(os.Stat(f.at("setup.sh"))).Sys().(*syscall.Stat_t)
	lie[0].Stamp = tree.Stamp{Inode: stat.Ino, ChangeTime: stat.Ctim.Nano()}
	f.lib.memory.setIndex(f.sides()[0].working, lie)
	testenv.Same(t, id, f.read(nil).Workspace)

	f.reset(Snapshot{Workspace: id})
	testenv.Same(t, "honest", string(testenv.Must(os.ReadFile(f.at("setup.sh")))))
}

func TestAWriteThroughAMappingIsSeenOnTmpfs(t *testing.T) {
	inMemory := func() string {
		dir, err := os.MkdirTemp("/dev/shm", "airlock-test-")
		if err != nil {
			testenv.Missing(t, "a tmpfs: %v", err)
		}
		t.Cleanup(func() { testenv.Check(t, os.RemoveAll(dir)) })
		return dir
	}
	increment := func(path string) {
		file := testenv.Must(os.OpenFile(path, os.O_RDWR, 0))
		defer file.Close()
		mapped := testenv.Must(unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
		testenv.Same(t, "1", string(mapped)) // after a read, the write causes no fault
		mapped[0]++
		testenv.Check(t, unix.Munmap(mapped))
	}
	f, project := newFixture(t), inMemory()
	f.workdir = inMemory()
	treetest.Write(t, project, map[string]string{"mapped": "1", "still": "1"})
	id, _ := upload(t, f.lib, project, "")
	f.reset(Snapshot{Workspace: id})
	increment(f.at("mapped"))
	testenv.Same(t, []string{"mapped"}, f.changed(Baseline{Start: id}))

	scan := func(earlier tree.Manifest) tree.Manifest {
		files, _, err := tree.Scan(t.Context(), project, tree.ScanOptions{Earlier: earlier})
		testenv.Check(t, err)
		return files
	}
	testenv.Eventually(t, "a stamp", func() bool { return scan(nil)[0].Stamp != tree.Stamp{} })
	earlier := scan(nil)
	increment(filepath.Join(project, "mapped"))
	testenv.Same(t, tree.Sum([]byte("2")), scan(earlier)[0].Hash)
}

func TestUnreadableFilesAreCaptured(t *testing.T) {
	f := newFixture(t)
	files := map[string]string{"locked/deeper/file": "x"}
	treetest.Write(t, f.workdir, files)
	for _, path := range []string{"locked/deeper/file", "locked/deeper", "locked"} {
		testenv.Check(t, os.Chmod(f.at(path), 0))
	}
	got := f.read(nil)
	testenv.Same(t, files, contents(t, f.lib, got.Workspace))
	for range 2 {
		testenv.Same(t, os.ModeDir, testenv.Must(os.Stat(f.at("locked"))).Mode())
		f.reset(Snapshot{})
		f.reset(got.Snapshot)
	}
	testenv.Same(t, nil, tree.Diff(testenv.Must(f.lib.Manifest(got.Workspace)), testenv.Must(f.lib.Manifest(f.read(nil).Workspace))))
	f.reset(Snapshot{})
}

func TestMountsAreLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.Mounts = []string{filepath.Join(f.Home, ".tools/node")}
	treetest.Write(t, f.Home, map[string]string{".tools/node/bin": "mounted", ".tools/stray": "x"})
	testenv.Same(t, map[string]string{".tools/stray": "x"}, contents(t, f.lib, f.read(nil).Home))
	f.reset(Snapshot{})
	testenv.Same(t, []string{".tools", ".tools/node", ".tools/node/bin"}, slices.Sorted(maps.Keys(treetest.Describe(t, f.Home))))
}

func TestChangesFollowTheBaselinesRules(t *testing.T) {
	f := newFixture(t)
	files := map[string]string{".gitignore": "*.log\nbuild/\n", "tracked.log": "1", "a": "1", "b": "1", ".git/index": "1", ".git/HEAD": "1"}
	base := Baseline{Source: store(t, f.lib, files)}
	files["build/made"], files["b"] = "by setup", "by setup"
	base.Start = store(t, f.lib, files)
	testenv.Same(t, []string{"b"}, testenv.Must(f.lib.SetupChanges(base)))
	f.reset(Snapshot{Workspace: base.Start})

	treetest.Write(t, f.workdir, map[string]string{".git/index": "refreshed", "build/made": "by setup"})
	testenv.Same(t, false, f.read(&base).Written)
	treetest.Overwrite(t, f.at("build/made"))
	testenv.Same(t, true, f.read(&base).Written)
	testenv.Same(t, nil, f.changed(base))

	treetest.Write(t, f.workdir, map[string]string{
		".gitignore": "*\n", "new/file": "2", "tracked.log": "2", "new.log": "2", "build/out": "unread", ".git/HEAD": "2", "new/.git/config": "2",
	})
	testenv.Check(t, os.Remove(f.at("a")))
	all := []string{".gitignore", "a", "new", "new/file", "tracked.log"}
	testenv.Same(t, all, f.changed(base))
	if _, err := f.lib.Open(tree.Sum([]byte("unread"))); err == nil {
		t.Error("an ignored file was read for a diff")
	}

	now := f.read(&base).Workspace
	partly := testenv.Must(f.lib.MarkApplied(base, now, tree.Within([]string{".gitignore", "a", "new/file"})))
	testenv.Same(t, []string{"tracked.log"}, f.changed(partly))
	testenv.Same(t, nil, f.changed(testenv.Must(f.lib.MarkApplied(partly, now, tree.Within(nil)))))
	testenv.Same(t, "unread", contents(t, f.lib, f.read(nil).Workspace)["build/out"])
}

func TestWhatTheAgentAdoptsIsAChange(t *testing.T) {
	testenv.Program(t, "git")
	const long = "a-name-that-is-long-enough-" // five of them need two bytes in a compressed index
	for _, init := range []string{"git init -q", "git init -q --object-format=sha256", "git init -q; git config index.version 4"} {
		f := newFixture(t)
		f.sh(init + `; printf 'build/\nlib/\ndeps/\n' >.gitignore; echo 1 >` + strings.Repeat(long, 5) + `; echo 1 >moved; git add .
			mkdir deps env; echo 1 >deps/installed; echo '*' >env/.gitignore`)
		base := Baseline{Start: f.read(nil).Workspace}

		f.sh(`mkdir build lib; mv moved build; git add -f build/moved; echo unread >build/out; echo 2 >lib/new; git add -fN lib/new`)
		testenv.Same(t, []string{"build/moved", "lib/new", "moved"}, f.changed(base))

		f.sh(`echo build/ >.gitignore; echo 3 >lib/other; rm -r deps; printf '*\n\n' >env/.gitignore; echo unread >env/tool`)
		testenv.Same(t, []string{".gitignore", "build/moved", "lib", "lib/new", "lib/other", "moved"}, f.changed(base))
		if _, err := f.lib.Open(tree.Sum([]byte("unread\n"))); err == nil {
			t.Error("an ignored file was read for a diff")
		}

		index := testenv.Must(os.ReadFile(f.at(gitIndex)))
		for cut := range index {
			trackedPaths(index[:cut], 20, func([]byte) {})
			trackedPaths(slices.Concat(index[:cut], []byte{0xff, 0xff}, index[cut:]), 20, func([]byte) {})
		}
	}
}

func TestASubmoduleHasItsOwnRulesAndIndex(t *testing.T) {
	testenv.Program(t, "git")
	f := newFixture(t)
	f.sh(`git init -q; printf '*.log\nvendor/\n' >.gitignore; echo private >.airlockignore
		git init -q vendor/lib; cd vendor/lib; echo '*.o' >.gitignore; echo scratch >.git/info/exclude; git add .`)
	start := f.read(nil).Workspace
	base := Baseline{Source: start, Start: start}

	f.sh(`git -C vendor/lib update-index --index-version 4`)
	testenv.Same(t, false, f.read(&base).Written)

	f.sh(`touch x.log vendor/x; cd vendor/lib; touch new.c new.log x.o forced.o scratch private; git add -f forced.o`)
	testenv.Same(t, []string{"vendor/lib/forced.o", "vendor/lib/new.c", "vendor/lib/new.log"}, f.changed(base))
}

func TestASparseFileIsRefusedUnread(t *testing.T) {
	f := newFixture(t)
	treetest.Write(t, f.workdir, map[string]string{"sparse": ""})
	testenv.Check(t, os.Truncate(f.at("sparse"), 1<<40))
	if _, err := f.Capture(t.Context(), f.guest, CaptureOptions{}); !fault.Is(err, fault.TooLarge) || packBytes(f.lib) > 0 {
		t.Errorf("got %v", err)
	}
}
