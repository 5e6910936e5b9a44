//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/daemon"
)

// ordinaryUID has no account, so it owns nothing on the machine.
const ordinaryUID = 61918

// rig is what the measures share: programs built from this checkout, and the peers.
type rig struct {
	ctx    context.Context
	dir    string
	shared *cleanups // run at the end
	own    *cleanups // run after the current measure

	root   string
	engine *docker

	outcomes []outcome
}

func (r *rig) prepare() {
	r.dir = must(os.MkdirTemp("", "airlock-bench-"))
	r.shared.add(func() { removeAll(r.dir) })
	check(os.Chmod(r.dir, 0o755))
	build := exec.CommandContext(r.ctx, "go", "build", "-o", r.dir+"/bin/", "github.com/airlock-run/airlock/cmd/...")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(build)
}

// tempDir returns a directory that lasts for the current measure.
func (r *rig) tempDir() string {
	dir := must(os.MkdirTemp(r.dir, ""))
	r.own.add(func() { removeAll(dir) })
	check(os.Chmod(dir, 0o755))
	return dir
}

func removeAll(dir string) {
	if os.RemoveAll(dir) != nil {
		_ = exec.Command("chmod", "-R", "u+rwX", dir).Run()
		check(os.RemoveAll(dir))
	}
}

// output runs a command that must succeed, and returns what it printed.
func output(cmd *exec.Cmd) string {
	var stdout, stderr bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		check(fmt.Errorf("%s: %w: %s", cmd, err, stderr.Bytes()))
	}
	return strings.TrimSpace(stdout.String())
}

// installation is a fresh AIRLOCK_HOME with default settings. It lasts for the current measure.
type installation struct {
	*rig
	*client.Client
	home config.Home
	user *syscall.Credential // nil for the benchmark's own
	env  []string
}

// install returns an installation whose per-user server is up.
func (r *rig) install() *installation { return r.installWith("", nil) }

func (r *rig) installWith(settings string, user *syscall.Credential) *installation {
	in := &installation{rig: r, home: config.HomeAt(r.tempDir()), user: user}
	check(os.WriteFile(in.home.ConfigFile(), []byte(settings), 0o644))
	if user != nil {
		check(os.Chown(in.home.State, int(user.Uid), int(user.Gid)))
		in.env = []string{"HOME=" + in.home.State}
	}
	in.airlock("ls")
	in.Client = must(client.New("unix://"+in.home.Socket(), client.Options{}))
	r.own.add(func() {
		in.Close()
		for id := range strings.FieldsSeq(in.airlock("ls", "--all", "--quiet")) {
			in.airlock("rm", "--force", id)
		}
		in.airlock("stop")
	})
	return in
}

func (in *installation) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(in.dir, "bin", "airlock"), args...)
	cmd.Dir = in.dir
	cmd.Env = append(append(os.Environ(), in.env...), "AIRLOCK_HOME="+in.home.State, "AIRLOCK_REMOTE=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: in.user}
	return cmd
}

// airlock runs the command line, which must succeed.
func (in *installation) airlock(args ...string) string { return output(in.command(args...)) }

func (in *installation) serverPid() int { return must(daemon.ReadStamp(in.home)).Pid }

func (in *installation) create(request api.CreateRequest) string {
	return must(in.Create(in.ctx, request, client.CreateOptions{})).ID
}

// exec runs a command by API, which must succeed.
func (in *installation) exec(session string, argv ...string) string {
	result := must(in.Exec(in.ctx, session, api.ExecRequest{Argv: argv}))
	if result.Exit.Code != 0 {
		check(fmt.Errorf("%q: %+v: %s", argv, result.Exit, result.Stderr.Bytes()))
	}
	return string(result.Stdout.Bytes())
}

func (in *installation) remove(session string) { check(in.Remove(in.ctx, session, true)) }
