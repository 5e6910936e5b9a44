package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

func (a *app) checkpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "checkpoint SESSION [NAME]",
		Short:             "Save a session's files, to roll back to or fork from",
		Long:              "Save the workspace and the home directory, and print the checkpoint's name, which is\na number unless you give one. Processes are not saved.",
		Example:           "  airlock checkpoint dev before-upgrade\n  airlock checkpoint dev --list",
		Args:              arguments("SESSION", "[NAME]"),
		ValidArgsFunction: a.completeSession,
	}
	list := cmd.Flags().BoolP("list", "l", false, "list the session's checkpoints")
	remove := cmd.Flags().Bool("rm", false, "remove the checkpoint NAME")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		ctx, session, name := cmd.Context(), args[0], strings.Join(args[1:], "")
		switch {
		case *list && (*remove || name != ""), *remove && name == "":
			return fault.New(fault.Invalid, "--list takes no NAME, and --rm needs one").Fix("see `%s --help`", cmd.CommandPath())
		case *remove:
			return c.RemoveCheckpoint(ctx, session, name)
		case *list:
			checkpoints, err := c.Checkpoints(ctx, session)
			if err != nil {
				return err
			}
			return printList(a.stdout, *asJSON, checkpoints, []string{"NAME", "CREATED"}, func(saved api.Checkpoint) []string {
				return []string{saved.Name, relativeTime(saved.CreatedAt)}
			})
		}
		a.busy("saving the files")
		defer a.busy("")
		saved, err := c.Checkpoint(ctx, session, name)
		if err != nil {
			return err
		}
		if len(saved.Skipped) > 0 {
			a.notice("left out: %s", summarizePaths(saved.Skipped))
		}
		return a.printCreated(*asJSON, saved, saved.Name)
	})
	return cmd
}

// printCreated prints what a command made: as JSON, or just what to call it by.
func (a *app) printCreated[T any](asJSON bool, created T, name string) error {
	if asJSON {
		return printJSON(a.stdout, created)
	}
	_, err := fmt.Fprintln(a.stdout, printable(name))
	return err
}

func (a *app) rollbackCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rollback SESSION NAME",
		Short:             "Return a session's files to a checkpoint",
		Long:              "End the session's processes and return its files to a checkpoint. The files that this\nreplaces are saved as a checkpoint first.",
		Example:           "  airlock rollback dev before-upgrade",
		Args:              arguments("SESSION", "NAME"),
		ValidArgsFunction: a.completeSession,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			a.busy("rolling back")
			defer a.busy("")
			replaced, err := c.Rollback(cmd.Context(), args[0], args[1])
			if err == nil {
				a.notice("rolled back; `airlock rollback %s %s` takes that back", args[0], replaced.Name)
			}
			return err
		}),
	}
}

func (a *app) forkCommand() *cobra.Command {
	var fork api.ForkRequest
	cmd := &cobra.Command{
		Use:               "fork SESSION",
		Short:             "Make a new session with a copy of another's files, and print its id",
		Example:           "  airlock fork dev --name second-try\n  airlock fork dev --name older --checkpoint before-upgrade",
		Args:              arguments("SESSION"),
		ValidArgsFunction: a.completeSession,
	}
	cmd.Flags().StringVar(&fork.Name, "name", "", "call the new session `NAME`")
	cmd.Flags().StringVar(&fork.Checkpoint, "checkpoint", "", "start from the checkpoint `NAME`, not from the present files")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		a.busy("copying the session")
		defer a.busy("")
		session, err := c.Fork(cmd.Context(), args[0], fork)
		if err != nil {
			return err
		}
		return a.printCreated(*asJSON, session, session.ID)
	})
	return cmd
}
