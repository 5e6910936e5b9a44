package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

// terminalReplay is how much of a terminal's past output attach shows again.
const terminalReplay = 64 << 10

func (a *app) execCommand() *cobra.Command {
	var flags commandFlags
	var detach, root bool
	var dir string
	var env []string
	cmd := &cobra.Command{
		Use:   "exec SESSION [flags] -- CMD...",
		Short: "Run a command in a session",
		Long: `Run a command in a session, which wakes if it is parked. Input, output, signals
and the exit code pass through. On a terminal (-t), Ctrl-P Ctrl-Q detaches.`,
		Example: `  airlock exec dev -- npm test
  airlock exec dev -t -- bash
  airlock exec dev --detach -- npm start`,
		Args: arguments("SESSION", "CMD..."),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if err := checkDash(cmd, args, 1); err != nil {
				return err
			}
			session, command := args[0], a.command(args[1:], flags)
			command.Dir, command.Root = dir, root
			if err := setVariables(command.Env, env); err != nil {
				return err
			}
			if err := a.restoreCredentials(cmd.Context(), c, session); err != nil {
				return err
			}
			if detach {
				return a.startDetached(cmd.Context(), c, session, command)
			}
			started := time.Now()
			exit, err := a.runInForeground(cmd.Context(), c, session, command, true)
			if err != nil {
				return err
			}
			if exit != nil && exit.Code != 0 && exit.Reason != api.Cancelled { // which `airlock stop` does, and this would start the server again
				a.explainFailure(cmd.Context(), c, session, started)
			}
			if exit != nil && exit.Reason == api.NotFound {
				if described, err := c.Session(cmd.Context(), session); err == nil {
					defer a.suggestTool(outcome{session: described, command: command.Argv, exit: exit})
				}
			}
			return a.exitWith(exit)
		}),
		ValidArgsFunction: a.completeSession,
	}
	flags.register(cmd)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "leave the command running and print its id")
	cmd.Flags().StringVar(&dir, "cwd", "", "run in `DIR`, absolute or relative to the workspace")
	cmd.Flags().StringArrayVarP(&env, "env", "e", nil, "set `NAME=VALUE` for this command (repeatable)")
	cmd.Flags().BoolVar(&root, "root", false, "run as root, if the session's profile offers one")
	return cmd
}

func (a *app) startDetached(ctx context.Context, c *client.Client, session string, command api.Command) error {
	command.Stdin = false
	process, err := c.Start(ctx, session, command)
	if err != nil {
		return err
	}
	if process.Pid == 0 {
		return a.exitWith(process.Exit)
	}
	_, err = fmt.Fprintln(a.stdout, process.ID)
	return err
}

func (a *app) attachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "attach SESSION [PROCESS]",
		Short: "Open a terminal in a session, or return to one",
		Long: `Join a command that runs in a session. Without PROCESS, return to the session's
newest terminal, or start a shell if it has none. Ctrl-P Ctrl-Q detaches and
leaves the command running.`,
		Example: "  airlock attach dev",
		Args:    arguments("SESSION", "[PROCESS]"),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if err := a.restoreCredentials(cmd.Context(), c, args[0]); err != nil {
				return err
			}
			process, found, err := findProcess(cmd.Context(), c, args, func(p api.Process) bool { return p.Terminal && p.Exit == nil })
			if err != nil {
				return err
			}
			f := &foreground{app: a, client: c, session: args[0], input: !found || process.Terminal, detachable: true}
			f.open = func(ctx context.Context) (*client.Output, error) {
				switch {
				case !found:
					shell := []string{"/bin/sh", "-c", "if command -v bash >/dev/null; then exec bash; fi; exec sh"}
					return c.Run(ctx, args[0], a.command(shell, commandFlags{terminal: true}))
				case process.Terminal:
					return c.Attach(ctx, args[0], process.ID, max(0, process.Offset-terminalReplay), true)
				}
				return c.Attach(ctx, args[0], process.ID, 0, true)
			}
			exit, err := f.run(cmd.Context())
			if err != nil {
				return err
			}
			return a.exitWith(exit)
		}),
		ValidArgsFunction: a.completeSession,
	}
}

// findProcess returns the process that args name after their session, or else the newest that suits.
func findProcess(ctx context.Context, c *client.Client, args []string, suits func(api.Process) bool) (_ api.Process, found bool, _ error) {
	processes, err := c.Processes(ctx, args[0])
	if err != nil {
		return api.Process{}, false, err
	}
	for _, process := range slices.Backward(processes) {
		if len(args) == 1 && suits(process) || len(args) > 1 && process.ID == args[1] {
			return process, true, nil
		}
	}
	if len(args) > 1 {
		err = fault.New(fault.NotFound, "session %s has no process %q", args[0], args[1]).
			Fix("see `airlock status %s`; parking a session ends its processes", args[0])
	}
	return api.Process{}, false, err
}

func (a *app) killCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:     "kill SESSION PROCESS",
		Short:   "End a command and everything that it started",
		Example: `  airlock kill dev "$(airlock exec dev --detach -- npm start)"`,
		Args:    arguments("SESSION", "PROCESS"),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if name == "" {
				return c.Cancel(cmd.Context(), args[0], args[1])
			}
			number, err := strconv.Atoi(name)
			if err != nil {
				number = linuxSignals["SIG"+strings.TrimPrefix(strings.ToUpper(name), "SIG")]
			}
			if number == 0 {
				return fault.New(fault.Invalid, "%q is not a signal", name).
					Fix("pass a number, or one of %s", strings.Join(slices.Sorted(maps.Keys(linuxSignals)), ", "))
			}
			return c.Signal(cmd.Context(), args[0], args[1], number)
		}),
		ValidArgsFunction: a.completeSession,
	}
	cmd.Flags().StringVarP(&name, "signal", "s", "", "only send `SIGNAL`, a name or a number, to the command's process group")
	return cmd
}
