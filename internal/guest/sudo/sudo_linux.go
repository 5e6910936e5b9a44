// Package sudo stands in for sudo, whose setuid bit no-new-privileges makes void.
// Run by another user, it has the guest run it again as root, on the same standard streams.
package sudo

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// IsCalled reports whether the guest's program was started as sudo.
func IsCalled() bool {
	return len(os.Args) > 0 && filepath.Base(os.Args[0]) == filepath.Base(wire.SudoPath)
}

// Main returns sudo's exit code, unless it has become the command.
func Main() int {
	run := ask
	if os.Geteuid() == 0 {
		run = become
	}
	code, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sudo:", fault.Describe(err))
	}
	return code
}

type options struct {
	user                   string
	shell, login, keepHome bool
	checkOnly              bool
	command                []string
}

var longOptions = map[string]string{
	"--user": "-u", "--shell": "-s", "--login": "-i", "--preserve-env": "-E", "--set-home": "-H",
	"--non-interactive": "-n", "--stdin": "-S", "--validate": "-v", "--reset-timestamp": "-k", "--prompt": "-p",
}

func parse(args []string) (o options, err error) {
	for ; len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "--"; args = args[1:] {
		letters := args[0][1:]
		if name, value, _ := strings.Cut(args[0], "="); longOptions[name] != "" {
			if letters = longOptions[name][1:]; letters != "E" {
				letters += value
			}
		}
		for letters != "" {
			letter := letters[0]
			switch letters = letters[1:]; letter {
			case 'u', 'p':
				if letters == "" && len(args) > 1 {
					args, letters = args[1:], args[1]
				}
				if letter == 'u' {
					o.user = letters
				}
				letters = ""
			case 's':
				o.shell = true
			case 'i':
				o.shell, o.login = true, true
			case 'E':
				o.keepHome = true
			case 'v', 'k', 'K':
				o.checkOnly = true
			case 'H', 'n', 'S', 'A': // there is never a password
			default:
				return o, fault.New(fault.Invalid, "this sandbox's sudo has no option %s", args[0]).Fix("use -u USER, -i, -s, -E, -H or -n")
			}
		}
	}
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	o.command = args
	return o, nil
}

// become runs the command in place of this process, which is root. The environment
// stays, since the sandbox's way out depends on it and the caller is root already.
func become() (code int, err error) {
	o, err := parse(os.Args[1:])
	if err != nil {
		return 1, err
	}
	account, err := lookUp(cmp.Or(o.user, "root"))
	if err != nil {
		return 1, err
	}
	env := []string{"SUDO_USER=" + os.Getenv("USER"), "USER=" + account.Username, "LOGNAME=" + account.Username}
	if !o.keepHome {
		env = append(env, "HOME="+account.HomeDir)
	}
	for len(o.command) > 0 && strings.Index(o.command[0], "=") > 0 {
		env, o.command = append(env, o.command[0]), o.command[1:]
	}
	for _, assignment := range env {
		name, value, _ := strings.Cut(assignment, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if o.shell {
		o.command = inShell(o)
	}
	switch {
	case len(o.command) == 0 && o.checkOnly:
		return 0, nil
	case len(o.command) == 0:
		return 1, fault.New(fault.Invalid, "no command was given").Fix("write sudo [-u USER] COMMAND")
	case o.login:
		_ = os.Chdir(account.HomeDir) // as login does, it carries on without a home
	}
	if err = errors.Join(err, assume(account)); err != nil {
		return 1, err
	}
	program, err := exec.LookPath(o.command[0])
	if err != nil {
		return 1, fmt.Errorf("%s: command not found", o.command[0])
	}
	return 1, fmt.Errorf("%s: %w", o.command[0], syscall.Exec(program, o.command, os.Environ()))
}

func inShell(o options) []string {
	shell := []string{"/bin/sh"}
	if _, err := os.Stat("/bin/bash"); err == nil {
		shell[0] = "/bin/bash"
	}
	if o.login {
		shell = append(shell, "-l")
	}
	if len(o.command) > 0 {
		shell = append(append(shell, "-c", `"$@"`, "sudo"), o.command...)
	}
	return shell
}

func lookUp(name string) (*user.User, error) {
	find := user.Lookup
	if id, ok := strings.CutPrefix(name, "#"); ok {
		find, name = user.LookupId, id
	}
	account, err := find(name)
	if err != nil {
		return nil, fmt.Errorf("unknown user %s", name)
	}
	return account, nil
}

func assume(account *user.User) error {
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	if uid == 0 {
		return nil
	}
	var groups []int
	ids, _ := account.GroupIds() // an image may have no group file
	for _, id := range ids {
		if group, err := strconv.Atoi(id); err == nil {
			groups = append(groups, group)
		}
	}
	_ = syscall.Setgroups(groups) // a namespace may forbid it, and then has no groups to drop
	if err := cmp.Or(syscall.Setgid(gid), syscall.Setuid(uid)); err != nil {
		return fault.New(fault.Unsupported, "become %s: %w", account.Username, err).Fix("run the server as root, which gives sandboxes more than one user")
	}
	return nil
}
