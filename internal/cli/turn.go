package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
)

func (a *app) turnCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{Use: "turn", Short: "List, show, cancel and undo the turns of ask and repl", Example: "  airlock turn list dev"},
		a.turnListCommand(),
		a.turnShowCommand(),
		&cobra.Command{
			Use: "cancel TURN", Short: "End a turn and the commands that it started", Example: "  airlock turn cancel k3v6xq2mfa7d", Args: arguments("TURN"),
			RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
				return c.CancelTurn(cmd.Context(), args[0])
			}),
		},
		&cobra.Command{
			Use: "undo TURN", Short: "Return a session's files and conversation to before a turn", Example: "  airlock turn undo k3v6xq2mfa7d", Args: arguments("TURN"),
			RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
				return a.undoTurn(cmd.Context(), c, args[0])
			}),
		},
	)
}

func (a *app) undoTurn(ctx context.Context, c *client.Client, id string) error {
	before, err := c.UndoTurn(ctx, id)
	if err == nil {
		a.notice("turn %s is undone; the checkpoint %s has the files as they were", id, before.Name)
	}
	return err
}

func (a *app) turnListCommand() *cobra.Command {
	var query api.TurnQuery
	cmd := &cobra.Command{
		Use: "list [SESSION]", Aliases: []string{"ls"}, Short: "List your turns, or a session's, newest first",
		Example: "  airlock turn list dev", Args: arguments("[SESSION]"), ValidArgsFunction: a.completeSession,
	}
	cmd.Flags().IntVarP(&query.Limit, "limit", "n", 50, "print `N` turns, up to 200")
	cmd.Flags().StringVar(&query.Before, "before", "", "only those older than `TURN`")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) == 1 {
			query.Session = args[0]
		}
		turns, err := c.Turns(cmd.Context(), query)
		if err != nil {
			return err
		}
		return printList(a.stdout, *asJSON, turns, []string{"ID", "SESSION", "STATUS", "STARTED", "SPEND", "PROMPT"}, func(t api.Turn) []string {
			status := string(t.Status)
			if t.Undone {
				status = "undone"
			} else if t.Error != nil {
				status += " (" + t.Error.Code + ")"
			}
			return []string{t.ID, t.Session, status, relativeTime(t.CreatedAt), fmt.Sprintf("$%.2f", t.Usage.Dollars), fmt.Sprintf("%.60s", t.Prompt)}
		})
	})
	return cmd
}

func (a *app) turnShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show TURN", Short: "Print a turn, and follow it if it is under way",
		Long:    "Print a turn, and follow it if it is under way. Ctrl-C leaves it running.\n--json prints its record as it is now, with every call's whole result.",
		Example: "  airlock turn show k3v6xq2mfa7d", Args: arguments("TURN"),
	}
	v := a.newConversation(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if v.server = c; !*asJSON {
			turn, err := v.follow(cmd.Context(), args[0])
			return cmp.Or(err, outcomeOf(turn))
		}
		turn, err := c.Turn(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return printJSON(a.stdout, turn)
	})
	return cmd
}
