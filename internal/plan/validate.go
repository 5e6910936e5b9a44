package plan

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// The limits of a request.
const (
	maxName       = 64
	maxListLength = 1000
	maxCommands   = 100
	maxSetupText  = 24 << 10 // quoted, it must fit in one argument of a process
	maxVariable   = 127 << 10
	maxEnv        = 1 << 20
	maxLabelText  = 64 << 10

	minCPUs   = 0.01
	minMemory = api.Size(16 << 20)
	minPids   = 4
	minDisk   = api.Size(1 << 20)
)

// reservedDirs cannot hold a workspace.
var reservedDirs = []string{"/proc", "/sys", "/dev", "/tmp", "/var/tmp", "/run", api.HomeDir}

// checkLists comes before all else, since planning compares one list's items with another's.
func checkLists(r api.CreateRequest) error {
	if n := max(len(r.Mounts), len(r.Path), len(r.Hosts), len(r.Credentials), len(r.Models), len(r.Agent.Allow), len(r.Agent.Deny),
		len(r.Setup.Allow), len(r.Setup.Inputs), len(r.Setup.Secrets)); n > maxListLength {
		return fault.New(fault.TooLarge, "a list of %d items is over the limit of %d", n, maxListLength).Fix("use fewer, wider items")
	}
	return nil
}

func (o *Order) validate() error {
	plan := &o.Plan
	if plan.Tree != "" && plan.Repo != "" {
		return invalid("a session starts from a directory or from a repository, not both").Fix("leave one out")
	}
	if size := textSize(o.Labels) + len(plan.Project) + len(plan.Repo); size > maxLabelText {
		return fault.New(fault.TooLarge, "labels of %d bytes are over the limit of %d", size, maxLabelText).Fix("keep large data in a file")
	}
	return cmp.Or(CheckName(o.Name), CheckEnv(plan.Env), plan.checkPaths(), plan.checkCommands(), checkLimits(plan.Limits))
}

// CheckName accepts the name of a session or a checkpoint, or none.
func CheckName(name string) error {
	const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if len(name) > maxName || strings.Trim(name, alphanumerics+"._-") != "" || strings.TrimLeft(name, "._-") != name {
		return invalid("%.80q is not a valid name", name).
			Fix("use up to %d letters, digits, dots, dashes and underscores, starting with a letter or a digit", maxName)
	}
	return nil
}

// CheckEnv accepts variables that a process can be given. Its errors never show a value.
func CheckEnv(env map[string]string) error {
	for name, value := range env {
		if err := checkVariableName(name); err != nil {
			return err
		}
		if strings.ContainsRune(value, 0) || len(name)+len(value) > maxVariable {
			return invalid("the value of %.80s has a NUL byte or is over %d bytes", name, maxVariable).Fix("put it in a file")
		}
	}
	if size := textSize(env); size > maxEnv {
		return fault.New(fault.TooLarge, "variables of %d bytes are over the limit of %d", size, maxEnv).Fix("put large values in files")
	}
	return nil
}

func checkVariableName(name string) error {
	if name == "" || strings.ContainsAny(name, "=\x00") {
		before, _, _ := strings.Cut(name, "=")
		return invalid("the name of the variable %.80q is empty, or has = or a NUL byte", before).Fix("give just the name")
	}
	return nil
}

func textSize(values map[string]string) (size int) {
	for name, value := range values {
		size += len(name) + len(value) + 2
	}
	return size
}

func (plan *Plan) checkPaths() error {
	for _, dir := range slices.Concat(plan.Mounts, plan.Path, []string{plan.Workdir}) {
		if !path.IsAbs(dir) || strings.ContainsRune(dir, 0) {
			return invalid("the path %q is not absolute", dir).Fix("start it with /")
		}
	}
	for _, dir := range plan.Path {
		if strings.Contains(dir, ":") {
			return invalid("PATH cannot hold %q, which has a colon", dir).Fix("give one directory an item")
		}
	}
	for _, dir := range reservedDirs {
		if plan.Workdir == "/" || strings.HasPrefix(plan.Workdir+"/", dir+"/") || strings.HasPrefix(dir, plan.Workdir+"/") {
			return invalid("%s cannot be the workspace, since the sandbox supplies %s", plan.Workdir, dir).Fix("choose the project's own directory")
		}
	}
	return nil
}

func (plan *Plan) checkCommands() error {
	commands := slices.Clone(plan.Setup.Commands)
	for _, service := range plan.Agent.Services {
		commands = append(commands, service.Command)
	}
	for _, command := range commands {
		if strings.TrimSpace(command) == "" || strings.ContainsRune(command, 0) {
			return invalid("a setup or service command is empty or has a NUL byte").Fix("give a shell command, such as 'npm ci'")
		}
	}
	if size := len(strings.Join(commands, "\n")); size > maxSetupText || len(commands) > maxCommands {
		return fault.New(fault.TooLarge, "setup and services have %d commands of %d bytes; the limits are %d and %d", len(commands), size, maxCommands, maxSetupText).
			Fix("move them into a script in the project")
	}
	return nil
}

func checkLimits(limits api.Limits) error {
	const maxCPUs, maxPids = 4096, 1 << 21
	switch {
	case math.IsNaN(limits.CPUs) || limits.CPUs < minCPUs || limits.CPUs > maxCPUs:
		return invalid("%g CPUs is not a usable limit", limits.CPUs).Fix("give between %g and %d", minCPUs, maxCPUs)
	case limits.Memory < minMemory:
		return invalid("%s of memory is too little to start a sandbox", limits.Memory).Fix("give at least %s, with its unit", minMemory)
	case limits.Pids < minPids || limits.Pids > maxPids:
		return invalid("%d processes is not a usable limit", limits.Pids).Fix("give between %d and %d", minPids, maxPids)
	case limits.Disk < minDisk:
		return invalid("%s of disk is too little", limits.Disk).Fix("give at least %s, with its unit", minDisk)
	}
	return nil
}
