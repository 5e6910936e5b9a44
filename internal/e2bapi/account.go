package e2bapi

import (
	"io"
	"path"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/sh"
)

// account is a user of a sandbox, on whose behalf a call acts.
type account struct {
	name, home string
	files      *link.Guest // has root's rights where there is a root, as E2B's daemon does
}

// isOther reports whether it is neither of the two users that the guest knows.
func (a account) isOther() bool { return a.name != api.UserName && a.name != "root" }

// rpcAccount returns the user that a call of the daemon names.
func (c *call) rpcAccount() (account, error) {
	name, _, _ := c.request.BasicAuth()
	return c.account(name)
}

func (c *call) account(name string) (account, error) {
	const maxPasswd = 1 << 20
	switch {
	case name == "" || name == api.UserName:
		return account{api.UserName, api.HomeDir, c.guest.As(wire.RootForUser)}, nil
	case !c.sandbox.HasRoot():
		return account{}, unauthenticated("this sandbox has only the user %q", api.UserName).
			Fix("use a profile with root = true; on the host image, that needs a server that runs as root")
	case name == "root":
		return account{name, "/root", c.guest.As(wire.AsRoot)}, nil
	}
	file, err := c.guest.ReadFile(c.ctx, "/etc/passwd", 0, maxPasswd)
	if err != nil {
		return account{}, err
	}
	defer file.Close()
	passwd, err := io.ReadAll(file)
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) > 5 && fields[0] == name {
			return account{name, fields[5], c.guest.As(wire.AsRoot)}, err
		}
	}
	return account{}, unauthenticated("the sandbox has no user %.80q", name)
}

// resolve makes a path absolute, as the user's shell would from their home.
func (a account) resolve(name string) string {
	if name = sh.ExpandHome(name, "."); path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(a.home, name)
}

// startDir returns where a user's commands and code start.
func (c *call) startDir(a account) string {
	if workdir := c.sandbox.Info().Workdir; workdir != api.WorkspaceDir {
		return workdir
	}
	return a.home
}

// makeFor calls create, and gives name and its new parents to a user whom the guest cannot act for.
func (c *call) makeFor(a account, name string, create func() error) error {
	if !a.isOther() {
		return create()
	}
	made := []string{name}
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if _, err := a.files.Stat(c.ctx, dir, true); err == nil {
			break
		}
		made = append(made, dir)
	}
	if err := create(); err != nil {
		return err
	}
	return c.runTool(append([]string{"chown", "--", a.name + ":"}, made...)...)
}

// runTool has one of the image's programs do what the guest does not.
func (c *call) runTool(argv ...string) error {
	result, err := c.sandbox.Exec(c.ctx, api.ExecRequest{Argv: argv, Root: c.sandbox.HasRoot(), Tag: toolTag, MaxOutput: 1 << 10})
	if err == nil && result.Exit.Code != 0 {
		return fault.New(fault.Conflict, "%s failed: %q", argv[0], result.Exit.Message+strings.TrimSpace(string(result.Stderr.Bytes())))
	}
	return err
}
