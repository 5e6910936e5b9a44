package session

import (
	"fmt"
	"strings"

	"github.com/airlock-run/airlock/internal/sh"
)

// Shell returns the arguments that run a script in bash, or in sh where the image has no bash.
func Shell(script string) []string {
	return []string{"/bin/sh", "-c", `command -v bash >/dev/null 2>&1 && exec bash -c "$1"; exec /bin/sh -c "$1"`, "sh", script}
}

// Setup's own files are in memory, and go with its sandbox.
const (
	setupDir      = "/dev/shm/.airlock"
	setupStepFile = setupDir + "/step" // the number of the command that was started last
	setupEnvFile  = setupDir + "/env"  // the environment after the command that finished last
)

// setupScript runs commands in one shell, each starting in the workspace, and
// stops at the first failure, one on the left of a pipe included. Both streams go to stdout.
func setupScript(commands []string, workdir string) string {
	const saveEnv = "command -p cat /proc/self/environ >| " + setupEnvFile
	var script strings.Builder
	script.WriteString("exec 2>&1\n")
	if strings.Contains(strings.ReplaceAll(strings.Join(commands, "\n"), "||", ""), "|") {
		script.WriteString("(set -o pipefail) 2>/dev/null || { echo 'this shell cannot report a failure inside a pipe: use an image with bash, or no pipe'; exit 1; }\n")
	}
	script.WriteString("if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi\n")
	fmt.Fprintf(&script, "trap %s EXIT\n", sh.Quote("{ "+saveEnv+"; } 2>/dev/null"))
	for i, command := range commands {
		// The braces keep these steps out of the trace that a command's `set -x` asks for.
		fmt.Fprintf(&script, "{ set -e; cd %s; echo %d >| %s; } 2>/dev/null\n", sh.Quote(workdir), i+1, setupStepFile)
		fmt.Fprintf(&script, "eval %s\n", sh.Quote(command))
		fmt.Fprintf(&script, "{ airlock_status=$?; [ $airlock_status = 0 ] || exit $airlock_status; %s; } 2>/dev/null\n", saveEnv)
	}
	return script.String()
}
