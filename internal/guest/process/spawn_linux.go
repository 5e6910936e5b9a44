package process

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/procfs"
	"github.com/airlock-run/airlock/internal/guest/self"
)

// The exit codes that shells and timeout(1) use.
const (
	codeTimedOut      = 124
	codeNotExecutable = 126
	codeNotFound      = 127
	codeSignalled     = 128
)

func validate(command api.Command) error {
	hasNUL := func(text string) bool { return strings.ContainsRune(text, 0) }
	switch {
	case len(command.Argv) == 0 || command.Argv[0] == "":
		return fault.New(fault.Invalid, "the command is empty").Fix("name a program to run")
	case slices.ContainsFunc(command.Argv, hasNUL) || hasNUL(command.Dir):
		return fault.New(fault.Invalid, "the command holds a NUL byte").Fix("pass binary data on standard input")
	case command.Root && !self.OffersRoot():
		return fault.New(fault.Unsupported, "this sandbox has no root user").Fix("do what needs root during setup, with --setup-root")
	}
	for name, value := range command.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || hasNUL(value) {
			return fault.New(fault.Invalid, "%q cannot be an environment variable", name).Fix("keep = out of its name, and NUL bytes out of its name and value")
		}
	}
	return nil
}

// lookPath finds a program as a shell does: the first executable one, or else the first at all.
func lookPath(name, searchPath, dir string) (found string) {
	if strings.Contains(name, "/") {
		return name
	}
	for _, entry := range filepath.SplitList(searchPath) {
		candidate := filepath.Join(resolve(dir, entry), name)
		var stat unix.Stat_t
		if unix.Stat(candidate, &stat) != nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		if stat.Mode&0o111 != 0 {
			return candidate
		}
		if found == "" {
			found = candidate
		}
	}
	return found
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// userCredential is what a guest that is root gives to the user's commands. Leaving uid 0 clears all capabilities.
var userCredential = sync.OnceValue(func() *syscall.Credential {
	denied := bytes.HasPrefix(procfs.Read("/proc/self/setgroups", make([]byte, 8)), []byte("deny"))
	return &syscall.Credential{Uid: self.UserID, Gid: self.GroupID, NoSetGroups: denied}
})

// spawn starts a program in a session of its own, bearing mark. Calls must not overlap.
func spawn(program string, command api.Command, streams *stdio, mark uint64) (pid int, err error) {
	if program == "" {
		return 0, unix.ENOENT
	}
	attr := &syscall.ProcAttr{
		Dir:   command.Dir,
		Files: streams.child[:],
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: command.Terminal != nil},
	}
	for name, value := range command.Env {
		attr.Env = append(attr.Env, name+"="+value)
	}
	slices.Sort(attr.Env)
	if self.SeparateUser() && !command.Root {
		attr.Sys.Credential = userCredential()
	}
	bear(mark)
	self.Expendable(func() { pid, err = syscall.ForkExec(program, command.Argv, attr) })
	return pid, err
}

// checkDir tells a bad working directory from a bad program, which fail with the same errors.
func checkDir(dir string) error {
	var stat unix.Stat_t
	if err := unix.Stat(dir+"/.", &stat); err != nil {
		return fault.New(fault.Invalid, "cannot run a command in %s: %w", dir, err).Fix("choose a directory that exists in the sandbox")
	}
	return nil
}

// failedStart describes a program that could not be started.
func failedStart(program string, command api.Command, limits api.Limits, err error) api.Exit {
	exit := api.Exit{Code: codeNotExecutable, Reason: api.NotExecutable}
	cause := err.Error()
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		exit.Code, exit.Reason, cause = codeNotFound, api.NotFound, "command not found"
		if program != "" && unix.Access(resolve(command.Dir, program), unix.F_OK) == nil {
			exit.Code, exit.Reason = codeNotExecutable, api.NotExecutable
			cause = "its interpreter or dynamic loader is missing, or its #! line ends in CRLF"
		}
	case errors.Is(err, unix.ENOEXEC):
		cause = "not a program for this machine, nor a script with a #! line"
	case errors.Is(err, unix.EAGAIN):
		exit.Reason, cause = api.PidLimit, pidMessage(limits)
	case errors.Is(err, unix.ENOMEM):
		exit.Reason, cause = api.OutOfMemory, memoryMessage(limits)
	}
	exit.Message = fmt.Sprintf("%.200s: %s", command.Argv[0], cause)
	return exit
}
