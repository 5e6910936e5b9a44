package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

func (a *app) logsCommand() *cobra.Command {
	var follow, setup bool
	var offset int64
	cmd := &cobra.Command{
		Use:   "logs SESSION [PROCESS]",
		Short: "Print a command's output, or setup's",
		Long: `Print what a command has written. Without PROCESS it is the session's newest
command, or its setup if it has none. With --follow, wait for the command to end
and exit as it does.`,
		Example: `  airlock logs dev --follow
  airlock logs dev --setup`,
		Args: arguments("SESSION", "[PROCESS]"),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			ctx := cmd.Context()
			if offset < 0 {
				return fault.New(fault.Invalid, "--offset is %d", offset).Fix("pass a number of bytes, 0 or more")
			}
			if setup && len(args) > 1 {
				return fault.New(fault.Invalid, "--setup and a process were both given").Fix("leave one out")
			}
			session, err := c.Session(ctx, args[0])
			if err != nil {
				return err
			}
			if setup || len(args) == 1 && (inSetup(session) || session.State == api.StateSetupFailed) {
				return a.printSetupLog(ctx, c, session, offset, follow)
			}
			if len(args) > 1 || hasProcesses(session) {
				process, found, err := findProcess(ctx, c, args, func(api.Process) bool { return true })
				if err != nil {
					return err
				}
				if found {
					return a.printOutput(ctx, c, session.ID, process.ID, offset, follow)
				}
			}
			a.notice("the session is %s and holds no command's output; this is its setup log", session.State)
			return a.printSetupLog(ctx, c, session, offset, follow)
		}),
		ValidArgsFunction: a.completeSession,
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the command ends")
	cmd.Flags().Int64Var(&offset, "offset", 0, "skip the first `BYTES` of stdout and stderr together")
	cmd.Flags().BoolVar(&setup, "setup", false, "print setup's output")
	return cmd
}

func hasProcesses(session api.Session) bool {
	return session.State == api.StateReady || session.State == api.StateRunning
}

func inSetup(session api.Session) bool {
	return session.State == api.StateProvisioning || session.State == api.StateSetup
}

// printSetupLog waits, if it follows, for setup to end: only then is its log stored.
func (a *app) printSetupLog(ctx context.Context, c *client.Client, session api.Session, offset int64, follow bool) error {
	failed := session.State == api.StateSetupFailed
	if inSetup(session) && !follow {
		a.notice("setup is still running; --follow waits for its log")
	} else if inSetup(session) {
		a.busy("waiting for setup to end")
		defer a.busy("")
		for event, err := range c.Events(ctx, session.ID, 0, true) {
			if err != nil {
				return err
			}
			if failed = event.Type == api.EventSetupFailed; failed || event.Type == api.EventAgentStarted {
				break
			}
		}
	}
	log, err := c.SetupLog(ctx, session.ID)
	if err == nil {
		_, err = a.stdout.Write(log[min(offset, int64(len(log))):])
	}
	if err == nil && failed && follow {
		err = exitStatus(api.ExitSetupFailed)
	}
	return err
}

func (a *app) printOutput(ctx context.Context, c *client.Client, session, process string, offset int64, follow bool) error {
	f := &foreground{app: a, client: c, session: session}
	f.open = func(ctx context.Context) (*client.Output, error) {
		return c.Attach(ctx, session, process, offset, follow)
	}
	exit, err := f.run(ctx)
	if err != nil || !follow {
		return err
	}
	return a.exitWith(exit)
}
