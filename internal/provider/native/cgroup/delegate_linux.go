package cgroup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// mainLeaf holds the processes of a v2 cgroup, which cannot both have some and limit its children.
const mainLeaf = "airlock-main"

const (
	givenFix    = "set native.cgroup to the cgroup of a running unit that has Delegate=yes, and the server's user and slice"
	userUnitFix = "run `sudo systemctl edit user@.service`, add `Delegate=cpu memory pids` under `[Service]`, and restart the machine"
)

func ownCgroupFix() string {
	const unit = "run `airlock serve` from a systemd unit with Delegate=yes"
	if os.Geteuid() == 0 {
		return unit
	}
	return fmt.Sprintf("start your systemd user manager with `sudo loginctl enable-linger %d` and run `airlock stop`, or %s", os.Geteuid(), unit)
}

// delegate hands the controllers of a v2 cgroup down to its children: of the given one, or else of the server's own.
func (h *Host) delegate(own, given string) {
	dir, fix := strings.TrimSuffix(own, "/"+mainLeaf), ownCgroupFix()
	if given != "" {
		dir, fix = filepath.Clean(given), givenFix
	}
	var obstacle problem
	// Starting a process in another cgroup counts as moving it through their common ancestor.
	if err := errors.Join(mayMove(dir), mayMove(commonAncestor(own, dir))); err != nil {
		obstacle = problem{"this user cannot manage cgroups in " + dir, fix}
	} else {
		// These two need no controller on v2.
		h.parent.Dirs[freezer], h.parent.Dirs[cpuacct] = dir, dir
		if given != "" || !hasStrangers(dir) {
			vacate(dir)
		}
		// Only the machine's root cgroup, which has no type, may hold both processes and limited
		// children. Elsewhere the kernel would accept cpu and pids, and then admit no process to a child.
		if len(members(dir)) > 0 && len(h.parent.fields(freezer, "cgroup.type")) > 0 {
			obstacle = problem{"the server has no cgroup of its own: other programs run in " + dir, fix}
		}
	}
	for _, controller := range []string{memory, cpu, pids} {
		if obstacle != (problem{}) {
			h.problems[controller] = obstacle
			continue
		}
		switch err := write(dir, "cgroup.subtree_control", "+"+controller); {
		case err == nil:
			h.parent.Dirs[controller] = dir
		case !errors.Is(err, unix.ENOENT):
			h.problems[controller] = problem{err.Error(), fix}
		case strings.Contains(dir, "/user@"):
			h.problems[controller] = problem{"systemd does not delegate the " + controller + " controller to users", userUnitFix}
		default:
			h.problems[controller] = problem{"the " + controller + " controller is not delegated to " + dir, fix}
		}
	}
}

func mayMove(dir string) error { return unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) }

func commonAncestor(a, b string) string {
	for a != "/" && !strings.HasPrefix(b+"/", a+"/") {
		a = filepath.Dir(a)
	}
	return a
}

func members(dir string) []string {
	return Group{Dirs: map[string]string{freezer: dir}}.fields(freezer, "cgroup.procs")
}

// hasStrangers reports whether a cgroup holds more than this process and its helpers, such as an ssh to a Docker engine.
func hasStrangers(dir string) bool {
	self := strconv.Itoa(os.Getpid())
	return slices.ContainsFunc(members(dir), func(pid string) bool {
		status, err := os.ReadFile("/proc/" + pid + "/status")
		ended := err != nil && !slices.Contains(members(dir), pid)
		return pid != self && !ended && !bytes.Contains(status, []byte("\nPPid:\t"+self+"\n"))
	})
}

// vacate moves a cgroup's processes into a leaf, as far as it can.
func vacate(dir string) {
	leaf := filepath.Join(dir, mainLeaf)
	for range 3 { // they may be forking
		for _, pid := range members(dir) {
			_ = os.Mkdir(leaf, 0o755)
			_ = write(leaf, "cgroup.procs", pid)
		}
	}
}

// LeaveLoginScope runs this program again in a delegated scope, if it is in a login's or a
// terminal's, where it could limit nothing. Otherwise, or if systemd offers none, it returns nil.
func LeaveLoginScope(ctx context.Context) error {
	own := ownDirs()
	dir := own[""]
	if !unified(own) || !strings.HasSuffix(dir, ".scope") || strings.HasPrefix(filepath.Base(dir), scopePrefix) ||
		mayMove(dir) == nil && !hasStrangers(dir) {
		return nil
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	argv := InScope(ctx, append([]string{program}, os.Args[1:]...))
	if argv[0] == program {
		return nil
	}
	return os.NewSyscallError("exec "+argv[0], unix.Exec(argv[0], argv, os.Environ()))
}
