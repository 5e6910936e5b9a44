//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/airlock-run/airlock/client"
)

// goSource returns a git repository of Go's own source tree.
func (r *rig) goSource() string {
	dir := filepath.Join(r.tempDir(), "src")
	output(exec.Command("cp", "-R", output(exec.Command("go", "env", "GOROOT"))+"/src/.", dir))
	output(exec.Command("chmod", "-R", "u+w", dir))
	commitAll(dir)
	return dir
}

// commitAll makes a packed repository of a directory, as a clone is.
func commitAll(dir string, options ...string) {
	for _, args := range [][]string{{"init"}, {"add", "--all", "--force"}, {"commit", "--message", "All"}, {"gc"}} {
		output(exec.Command("git", slices.Concat([]string{"-C", dir, "-c", "gc.auto=0", "-c", "user.name=bench", "-c", "user.email=bench@localhost"}, options, args)...))
	}
	syscall.Sync()
}

// copying samples `cp -a` of a directory. The copies stay until the measure ends,
// since ext4 is slow to make files just after many were deleted.
func (r *rig) copying(dir string) func() time.Duration {
	return func() time.Duration {
		target := r.tempDir()
		defer syscall.Sync()
		return timed(func() { output(exec.Command("cp", "-a", dir, target)) })
	}
}

// runAfterEdit samples a whole run, after a change to one file.
func (in *installation) runAfterEdit(dir string) func() time.Duration {
	return func() time.Duration {
		edit := time.Now().String()
		check(os.WriteFile(filepath.Join(dir, "README.vendor"), []byte(edit), 0o644))
		return timed(func() { in.airlock("run", "--dir", dir, "--", "grep", "-qF", edit, "README.vendor") })
	}
}

func (in *installation) afterEdit(session string, work func()) func() time.Duration {
	return func() time.Duration {
		in.exec(session, "sh", "-c", "echo >> README.vendor")
		return timed(work)
	}
}

func (in *installation) checkpointAfterEdit(session string) func() time.Duration {
	return in.afterEdit(session, func() { must(in.Checkpoint(in.ctx, session, "")) })
}

func (in *installation) diffAfterEdit(session string) func() time.Duration {
	return in.afterEdit(session, func() {
		if changes := must(in.Changes(in.ctx, session, client.ChangeOptions{})).Changes; len(changes) != 1 {
			check(fmt.Errorf("one edit gave %d changes", len(changes)))
		}
	})
}

func measureTree(r *rig) {
	dir := r.goSource()
	in := r.install()
	r.compare("Go's source: a whole run after a one-file edit", 7, in.runAfterEdit(dir), contender{"cp -a", r.copying(dir), 4})

	id := in.airlock("create", "--dir", dir)
	r.compare("Go's source: checkpoint after a small edit", 5, in.checkpointAfterEdit(id), contender{"cp -a", r.copying(dir), 10})
	r.compare("Go's source: diff after a small edit", 5, in.diffAfterEdit(id), contender{"cp -a", r.copying(dir), 10})

	r.compare("Go's source: the first run", 3, func() time.Duration {
		defer syscall.Sync()
		return r.install().runAfterEdit(dir)()
	}, contender{"docker cp", r.withDocker(func(d *docker) func() time.Duration {
		return func() time.Duration {
			id := d.container()
			defer syscall.Sync()
			return timed(func() { output(d.command("cp", dir, id+":/workspace")) })
		}
	}), 1})

	if os.Geteuid() == 0 {
		output(exec.Command("chown", "-R", fmt.Sprint(ordinaryUID), dir))
		rootless := r.installWith("", &syscall.Credential{Uid: ordinaryUID, Gid: ordinaryUID})
		r.compare("Go's source: a whole run after an edit, rootless", 5, rootless.runAfterEdit(dir), contender{"cp -a", r.copying(dir), 2})
	}
}

// thirtyThousandFiles fills deps/ as a package manager would.
const thirtyThousandFiles = `for p in $(seq 1500); do mkdir -p deps/$p/lib; for f in $(seq 20); do printf "%${f}00s" $p.$f > deps/$p/lib/$f.js; done; done`

func measureCache(r *rig) {
	dir, installed := r.tempDir(), r.tempDir()
	check(os.WriteFile(dir+"/.gitignore", []byte("deps/\n"), 0o644))
	install := exec.Command("sh", "-c", thirtyThousandFiles)
	install.Dir = installed
	output(install)

	cached, plain := r.install(), r.install()
	withSetup := func() {
		cached.airlock("run", "--dir", dir, "--setup", thirtyThousandFiles, "--", "test", "-f", "deps/1500/lib/20.js")
	}
	withSetup()
	r.compare("what a cached setup of 30,000 files adds to a run", 7, func() time.Duration {
		return timed(withSetup) - timed(func() { plain.airlock("run", "--dir", dir, "--", "true") })
	}, contender{"cp -a", r.copying(installed), 4})
}
