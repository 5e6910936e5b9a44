//go:build linux

package projects

import (
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

func TestGitWorksInside(t *testing.T) {
	u := newUser(t)
	testenv.Program(t, "git-lfs")
	const start = `git init -q; mkdir -p d; echo 1 >a; echo 1 >d/a; commit one; `
	const report = `git status --short .; git diff --relative .; git log --format='%an %s' . 2>/dev/null || true`
	for name, c := range map[string]struct{ script, dir string }{
		"worktree":     {start + `git worktree add -qb side ../linked`, "../linked"},
		"shallow":      {start + `echo 2 >a; commit two; git clone -q --depth 1 "file://$PWD" ../clone`, "../clone"},
		"unborn":       {`git init -q; echo 1 >a; git add a`, "."},
		"subdirectory": {start, "d"},
		"lfs":          {start + `git lfs install --local; git lfs track '*.bin'; echo large >x.bin; commit large`, "."},
		"submodules": {`for r in inner mid; do git init -q ../$r; (cd ../$r; echo 1 >a; commit $r); done; (cd ../mid; git submodule -q add ../inner; commit nest)
			` + start + `git submodule -q add ../mid; git submodule -q update --init --recursive; commit sub; rm -rf ../inner ../mid; echo 2 >mid/inner/a`, "."},
	} {
		top := u.in(name)
		top.sh(c.script)
		project := top.in(c.dir)
		project.sh(`echo edited >>a; echo staged >s; git add s; echo new >new`)
		want := project.sh(report)
		before := top.sh(`find . -printf '%p %T@ %C@\n'`)
		u.equal(project.run(report+`; git fsck --no-dangling >&2; commit inside`, "--rm"), want)
		u.equal(top.sh(`find . -printf '%p %T@ %C@\n'`), before)
	}
}

const (
	oddFiles = `mkdir -p empty ro; echo x >ro/f; chmod 555 ro; : >none; printf 'a\r\nb' >crlf; printf '\0\377' >binary; echo x >tool; chmod 750 tool; echo x >private; chmod 600 private
		ln -s nowhere dangling; ln -s /etc/passwd absolute; ln tool hard; mkfifo pipe
		for n in 'a b' "$(printf 'new\nline')" "$(printf 'bad\377')" -dash 'é*"\'; do echo x >"./$n"; done`
	listFiles = `find . -mindepth 1 ! -type s -printf '%p %y %m %l\n' -type f -printf '%p %n\n' -exec sha256sum {} + | LC_ALL=C sort`
)

func TestFilesSurviveTheTrip(t *testing.T) {
	u := newUser(t)
	u.sh(oddFiles)
	socket, err := net.Listen("unix", u.Project+"/socket")
	u.check(err)
	defer socket.Close()
	want := u.sh(listFiles)
	u.Write(".env", "KEY=1")
	result := u.Fails(0, script(listFiles), "socket", ".env")
	u.equal(result.Stdout, want+"\n")
	u.equal(u.OK("ls", "--quiet"), "")

	// Neither the size nor the time gives this edit away.
	u.sh(`cp -p private ../times; echo y >private; touch -r ../times private; chmod 755 ro`)
	u.equal(u.run(`cat private`), "y")
	u.Fails(125, script("true", "--dir", u.Path("user")), "home directory", "--empty")
	u.Fails(125, script("true", "--dir", "/"), "--empty")
}

func TestCopyBothWays(t *testing.T) {
	u := newUser(t)
	source, back := u.in("source"), u.in("back")
	source.sh(oddFiles + "; chmod 755 ro; head -c 32M /dev/urandom >large")
	u.OK("create", "--name", "s", "--empty")
	u.OK("cp", "source", "s:copy")
	u.equal(u.Shell("s", "cd copy; "+listFiles), source.sh(listFiles))
	u.Shell("s", "git init -q copy")
	u.Fails(0, []string{"cp", "s:copy/.", "back"}, ".git")
	u.equal(back.sh(listFiles), source.sh(listFiles))

	u.OK("cp", "source/tool", "s:/tmp")
	u.OK("cp", "source/tool", "s:new/")
	u.OK("cp", "source/tool", "s:~/bin/")
	u.equal(u.Shell("s", "cat ~/bin/tool"), "x")
	u.OK("cp", "s:/tmp/tool", "renamed")
	u.equal(u.sh("stat -c %a renamed")+u.OK("cp", "s:new/tool", "-"), "750x")
	u.Fails(125, []string{"cp", "s:missing", "renamed"}, "missing")
	u.Fails(125, []string{"cp", "s:new/tool", ".git/config"}, ".git")
	u.Fails(125, []string{"cp", "a", "b"}, "SESSION:PATH")
	u.Fails(125, []string{"cp", "s:new/tool", ""}, "is empty")
	u.Fails(125, []string{"cp", "source/tool", "s:odd\xff"}, "not UTF-8")

	cut := u.Start("cp", "-", "s:new/tool")
	large, err := os.Open(source.Project + "/large")
	u.check(err)
	defer large.Close()
	_, err = io.Copy(cut.Stdin, large)
	u.check(err)
	cut.Signal(syscall.SIGKILL)
	cut.Wait()
	u.equal(u.Shell("s", "cat new/tool"), "x")
}

func TestCallersToolchainsAreTheSameInside(t *testing.T) {
	u := newUser(t)
	u.Env = []string{} // the real home, where version managers are
	commands := []string{"go version"}
	for _, command := range []string{"node --version", "python3 --version", "rustc --version", "java --version"} {
		if program, _, _ := strings.Cut(command, " "); u.sh("command -v "+program+" || true") != "" {
			commands = append(commands, command)
		}
	}
	versions := strings.Join(commands, "; ")
	u.equal(u.run(versions), u.sh(versions))
}

func TestAMissingCommandNamesTheToolFlag(t *testing.T) {
	u := newUser(t)
	u.Write(u.Path("user/.local/bin/mytool"), "#!/bin/sh\necho mine\n")
	u.Write(u.Path("user/.local/bin/other"), "")
	u.Write(u.Path("data/file"), "data")
	u.sh("chmod +x ~/.local/bin/mytool")
	u.Env = append(u.Env, "PATH="+u.Path("user/.local/bin")+":"+os.Getenv("PATH"))
	u.Fails(127, []string{"run", "--", "mytool"}, "--tool mytool")
	u.Fails(123, script("true", "--setup", "mytool"), "--tool mytool")
	u.equal(u.run(`mytool; ls "$(dirname "$(command -v mytool)")"`, "--tool", "mytool"), "mine\nmytool")
	u.equal(u.run("cat "+u.Path("data/file")+"; ! touch "+u.Path("data/new"), "--mount", "../data"), "data")
}
