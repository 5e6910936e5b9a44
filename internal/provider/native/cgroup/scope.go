package cgroup

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// scopePrefix starts the names of the scopes that InScope asks for.
const scopePrefix = "airlock-"

// InScope returns a command line that runs argv in a systemd scope to which
// cgroups are delegated, or argv itself where systemd offers none. The command
// keeps its pid. It needs XDG_RUNTIME_DIR and DBUS_SESSION_BUS_ADDRESS as the caller has them.
func InScope(ctx context.Context, argv []string) []string {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return argv
	}
	// Generous, since giving up on a busy machine would cost the server its limits.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	scope := scopeCommand()
	trial := exec.CommandContext(ctx, scope[0], slices.Concat(scope[1:], []string{"--", "true"})...)
	if trial.Run() != nil {
		return argv
	}
	scope[0] = trial.Path
	return slices.Concat(scope, []string{"--unit", scopePrefix + strings.ToLower(rand.Text()[:10]), "--"}, argv)
}

func scopeCommand() []string {
	command := []string{"systemd-run", "--scope", "--quiet", "--collect", "--description", "Airlock server", "-p", "Delegate=yes"}
	if os.Geteuid() == 0 {
		return command
	}
	command = append(command, "--user")
	// MCP clients, cron and sudo withhold the variable, though the user's manager may be running.
	if os.Getenv("XDG_RUNTIME_DIR") == "" {
		return append([]string{"env", "XDG_RUNTIME_DIR=/run/user/" + strconv.Itoa(os.Geteuid())}, command...)
	}
	return command
}
