// Package cgroup gives each sandbox control groups, on
// cgroup v1 or v2, and says which limits this host lets it enforce.
package cgroup

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
)

// The controllers in use.
const (
	cpu     = "cpu"
	cpuacct = "cpuacct"
	memory  = "memory"
	pids    = "pids"
	freezer = "freezer"
)

// problem is why a controller cannot be used.
type problem struct{ cause, fix string }

const v1Fix = "run the server as root, or boot with systemd.unified_cgroup_hierarchy=1"

// Host is where this server may make cgroups.
type Host struct {
	parent   Group
	problems map[string]problem // by controller
	// swapLeak is set if there is swap that the kernel does not account.
	swapLeak bool
}

// Detect finds the usable controllers. On v2 it uses the given directory or else the server's own, and may
// move the processes there into a leaf. It tests access with a short-lived cgroup, whose name starts with prefix.
func Detect(prefix, given string) *Host {
	h := &Host{parent: Group{Dirs: map[string]string{}}, problems: map[string]problem{}}
	own := ownDirs()
	if h.parent.Unified = unified(own); h.parent.Unified {
		h.delegate(own[""], given)
	} else {
		for _, controller := range []string{cpu, cpuacct, memory, pids, freezer} {
			if own[controller] != "" {
				h.parent.Dirs[controller] = own[controller]
			}
		}
	}
	trial := h.Group(prefix + "trial-" + strings.ToLower(rand.Text()))
	for controller, dir := range trial.Dirs {
		err := errors.Join(os.Mkdir(dir, 0o755), unix.Access(filepath.Join(filepath.Dir(dir), trial.membersFile()), unix.W_OK))
		if err == nil && controller == cpu && !trial.Unified {
			_, err = os.Stat(filepath.Join(dir, "cpu.cfs_quota_us"))
		}
		if err == nil && controller == memory {
			_, unaccounted := os.Stat(filepath.Join(dir, trial.swapFile()))
			var system unix.Sysinfo_t
			h.swapLeak = unaccounted != nil && unix.Sysinfo(&system) == nil && system.Totalswap > 0
		}
		_ = os.Remove(dir)
		if err != nil {
			delete(h.parent.Dirs, controller)
			h.problems[controller] = problem{"this user cannot manage cgroups in " + filepath.Dir(dir), trial.pick(v1Fix, ownCgroupFix())}
		}
	}
	return h
}

func unified(own map[string]string) bool {
	return own[memory] == "" && own[pids] == "" && own[""] != ""
}

// ownDirs returns this process's cgroup directory for each v1 controller, and for v2 under "".
func ownDirs() map[string]string {
	dirs := map[string]string{}
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		for controller := range strings.SplitSeq(fields[1], ",") {
			for _, mount := range mounts {
				holds := mount.FSType == "cgroup2"
				if controller != "" {
					holds = slices.Contains(strings.Split(mount.VFSOptions, ","), controller)
				}
				if below, err := filepath.Rel(mount.Root, fields[2]); holds && err == nil && filepath.IsLocal(below) {
					dirs[controller] = filepath.Join(mount.Mountpoint, below)
				}
			}
		}
	}
	return dirs
}

// Controls reports on the CPU, memory and pid limits.
func (h *Host) Controls() []api.Control {
	var controls []api.Control
	for _, name := range []api.ControlName{api.ControlCPU, api.ControlMemory, api.ControlPids} {
		control := api.Control{Name: name, State: api.Absent}
		switch controller := string(name); {
		case controller == memory && h.swapLeak:
			control.Detail, control.Fix = "the kernel does not account for swap", "boot with swapaccount=1, or turn swap off"
		case h.parent.Dirs[controller] != "":
			control = api.Control{Name: name, State: api.Enforced, Detail: h.parent.pick("cgroup v1", "cgroup v2")}
		case h.problems[controller] != problem{}:
			control.Detail, control.Fix = h.problems[controller].cause, h.problems[controller].fix
		default:
			control.Detail, control.Fix = "the "+controller+" cgroup controller is not mounted", v1Fix
		}
		controls = append(controls, control)
	}
	return controls
}

// CanFreeze reports whether groups can be frozen.
func (h *Host) CanFreeze() bool { return h.parent.Dirs[freezer] != "" }

// Group returns the group of the given name, which need not exist.
func (h *Host) Group(name string) Group {
	group := Group{Unified: h.parent.Unified, Dirs: map[string]string{}}
	for controller, dir := range h.parent.Dirs {
		group.Dirs[controller] = filepath.Join(dir, name)
	}
	return group
}

// List returns the names, starting with prefix, of groups of which any part exists.
func (h *Host) List(prefix string) ([]string, error) {
	var names []string
	for _, dir := range h.parent.distinctDirs() {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), prefix) {
				names = append(names, entry.Name())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
