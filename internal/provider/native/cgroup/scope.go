package cgroup

import (
	"context"
	"os"
	"os/exec"
	"time"
)

// InScope returns a command line that runs argv in a systemd scope to which
// cgroups are delegated, or argv itself where systemd offers none. The command
// keeps its pid. It needs XDG_RUNTIME_DIR and DBUS_SESSION_BUS_ADDRESS as the caller has them.
func InScope(ctx context.Context, argv []string) []string {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return argv
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	scope := scopeCommand()
	trial := exec.CommandContext(ctx, scope[0], append(scope[1:], "true")...)
	if trial.Run() != nil {
		return argv
	}
	scope[0] = trial.Path
	return append(scope, argv...)
}

func scopeCommand() []string {
	command := []string{"systemd-run"}
	if os.Geteuid() != 0 {
		command = append(command, "--user")
	}
	return append(command, "--scope", "--quiet", "--collect", "-p", "Delegate=yes", "--")
}
