// Package cgroup gives each sandbox control groups below the server's own, on
// cgroup v1 or v2, and says which limits this host lets it enforce.
package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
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

// serverLeaf holds the server on v2, where a cgroup with processes cannot limit its children.
const serverLeaf = "airlock-server"

// Host is where this server may make cgroups.
type Host struct {
	parent   Group
	problems map[string]error // by controller
	// swapLeak is set if there is swap that the kernel does not account.
	swapLeak bool
}

// Detect finds the usable controllers. On v2 it may move the process into a
// leaf of its cgroup. It tests access with a short-lived cgroup, whose name starts with prefix.
func Detect(prefix string) *Host {
	h := &Host{parent: Group{Dirs: map[string]string{}}, problems: map[string]error{}}
	own := ownDirs()
	if h.parent.Unified = own[memory] == "" && own[pids] == "" && own[""] != ""; h.parent.Unified {
		h.delegate(own[""])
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
			h.problems[controller] = fmt.Errorf("this user cannot manage cgroups in %s", filepath.Dir(dir))
		}
	}
	return h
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

// delegate hands the controllers of the server's v2 cgroup down to its children.
func (h *Host) delegate(dir string) {
	if filepath.Base(dir) == serverLeaf {
		dir = filepath.Dir(dir)
	}
	// These two need no controller on v2.
	h.parent.Dirs[freezer], h.parent.Dirs[cpuacct] = dir, dir

	// A lone process steps aside first. With company that would not help.
	own := Group{Dirs: map[string]string{freezer: dir}}
	if len(own.fields(freezer, "cgroup.procs")) == 1 {
		leaf := filepath.Join(dir, serverLeaf)
		_ = os.Mkdir(leaf, 0o755)
		_ = write(leaf, "cgroup.procs", "0") // a failure shows below
	}
	// Only the machine's root cgroup, which has no type, may hold both processes and limited
	// children. Elsewhere the kernel would accept cpu and pids, and then admit no process to a child.
	shared := !own.Empty() && len(own.fields(freezer, "cgroup.type")) > 0
	for _, controller := range []string{memory, cpu, pids} {
		if shared {
			h.problems[controller] = fmt.Errorf("the server has no cgroup of its own: it runs in %s", dir)
			continue
		}
		switch err := write(dir, "cgroup.subtree_control", "+"+controller); {
		case err == nil:
			h.parent.Dirs[controller] = dir
		case errors.Is(err, unix.ENOENT):
			h.problems[controller] = fmt.Errorf("the %s controller is not delegated to %s", controller, dir)
		default:
			h.problems[controller] = fmt.Errorf("this user cannot manage cgroups in %s", dir)
		}
	}
}

// Controls reports on the CPU, memory and pid limits.
func (h *Host) Controls() []api.Control {
	mechanism, fix := "cgroup v1", "run the server as root, or boot with systemd.unified_cgroup_hierarchy=1"
	if h.parent.Unified {
		mechanism = "cgroup v2"
		fix = "start the server in a cgroup of its own, with `" + strings.Join(scopeCommand(), " ") +
			" airlock serve` or from a unit with Delegate=yes"
	}
	var controls []api.Control
	for _, name := range []api.ControlName{api.ControlCPU, api.ControlMemory, api.ControlPids} {
		control := api.Control{Name: name, State: api.Absent, Fix: fix}
		switch controller := string(name); {
		case controller == memory && h.swapLeak:
			control.Detail, control.Fix = "the kernel does not account for swap", "boot with swapaccount=1, or turn swap off"
		case h.parent.Dirs[controller] != "":
			control = api.Control{Name: name, State: api.Enforced, Detail: mechanism}
		case h.problems[controller] != nil:
			control.Detail = h.problems[controller].Error()
		default:
			control.Detail = "the " + controller + " cgroup controller is not mounted"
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
