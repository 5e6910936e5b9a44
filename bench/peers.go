//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// The peers get Airlock's default limits.
const (
	peerCPUs   = 2
	peerMemory = 4 << 30
	peerPids   = 1024
)

func installed(programs ...string) bool {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return false
		}
	}
	return true
}

// busyboxRoot returns a root filesystem for the peers. It needs a static busybox.
func (r *rig) busyboxRoot() string {
	if r.root == "" {
		r.root = filepath.Join(r.dir, "busybox")
		for _, dir := range []string{"bin", "dev", "proc", "sys", "tmp", "workspace"} {
			check(os.MkdirAll(filepath.Join(r.root, dir), 0o755))
		}
		busybox := must(exec.LookPath("busybox"))
		check(os.WriteFile(r.root+"/bin/busybox", must(os.ReadFile(busybox)), 0o755))
		for applet := range strings.FieldsSeq(output(exec.Command(busybox, "--list"))) {
			if applet != "busybox" {
				check(os.Symlink("busybox", r.root+"/bin/"+applet))
			}
		}
	}
	return r.root
}

// runc samples `runc run` of true with limits, and with Docker's seccomp profile if asked.
func (r *rig) runc(withSeccomp bool) func() time.Duration {
	if !installed("runc", "busybox") || os.Geteuid() != 0 {
		return nil
	}
	bundle := r.tempDir()
	output(exec.Command("runc", "spec", "--bundle", bundle))
	var spec specs.Spec
	check(json.Unmarshal(must(os.ReadFile(bundle+"/config.json")), &spec))
	spec.Root.Path = r.busyboxRoot()
	spec.Process.Terminal, spec.Process.Args, spec.Process.Rlimits = false, []string{"/bin/true"}, nil
	spec.Linux.Resources.Memory = &specs.LinuxMemory{Limit: new(int64(peerMemory))}
	spec.Linux.Resources.CPU = &specs.LinuxCPU{Quota: new(int64(peerCPUs * 100_000)), Period: new(uint64(100_000))}
	spec.Linux.Resources.Pids = &specs.LinuxPids{Limit: new(int64(peerPids))}
	if withSeccomp {
		spec.Linux.Seccomp = must(seccomp.GetDefaultProfile(&spec))
	}
	check(os.WriteFile(bundle+"/config.json", must(json.Marshal(spec)), 0o644))
	name := fmt.Sprint("airlock-bench-", os.Getpid())
	return whole(func() { output(exec.Command("runc", "--root", bundle+"/state", "run", "--bundle", bundle, name)) })
}

// bubblewrap samples bwrap of true. It sets up no cgroup, overlay or seccomp filter, so it is a floor.
func (r *rig) bubblewrap() func() time.Duration {
	if !installed("bwrap", "busybox") {
		return nil
	}
	root := r.busyboxRoot()
	return whole(func() {
		output(exec.Command("bwrap", "--unshare-all", "--ro-bind", root, "/", "--proc", "/proc", "--dev", "/dev", "/bin/true"))
	})
}
