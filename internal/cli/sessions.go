package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

// completeSession completes a command's first argument.
func (a *app) completeSession(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return a.completeSessions(cmd, args, prefix)
}

func (a *app) completeSessions(cmd *cobra.Command, _ []string, prefix string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	var sessions []api.Session
	if c, err := a.client(); err == nil {
		sessions, _ = c.Sessions(cmd.Context(), api.SessionQuery{}) // a shell has no place for an error
	}
	for _, session := range sessions {
		if name := cmp.Or(session.Name, session.ID); strings.HasPrefix(name, prefix) {
			names = append(names, cobra.CompletionWithDesc(printable(name), string(session.State)))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) lsCommand() *cobra.Command {
	var query api.SessionQuery
	var quiet bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List your sessions, newest first",
		Example: "  airlock ls\n  airlock rm $(airlock ls --state setup_failed --quiet)",
		Args:    arguments(),
	}
	cmd.Flags().BoolVarP(&query.All, "all", "a", false, "as an admin, list every user's")
	cmd.Flags().StringVar((*string)(&query.State), "state", "", "only those in `STATE`")
	cmd.Flags().StringArrayVar(&query.Labels, "label", nil, "only those with the label `NAME=VALUE` (repeatable)")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the ids")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		sessions, err := c.Sessions(cmd.Context(), query)
		if err != nil {
			return err
		}
		if quiet && !*asJSON {
			var ids [][]string
			for _, session := range sessions {
				ids = append(ids, []string{session.ID})
			}
			return printTable(a.stdout, ids)
		}
		header := []string{"ID", "NAME", "STATE", "CHANGES", "USED", "EXPIRES", "PROJECT"}
		if query.All {
			header = append(header, "OWNER")
		}
		return printList(a.stdout, *asJSON, sessions, header, func(s api.Session) []string {
			return []string{s.ID, s.Name, string(s.State), changes(s), relativeTime(s.UsedAt), expiry(s), s.Project, s.Owner}[:len(header)]
		})
	})
	return cmd
}

func changes(session api.Session) string {
	if session.Changed {
		return "unapplied"
	}
	return ""
}

func expiry(session api.Session) string {
	if session.Pinned {
		return "never (pinned)"
	}
	return relativeTime(session.ExpiresAt)
}

func (a *app) eventsCommand() *cobra.Command {
	var follow bool
	var after int64
	cmd := &cobra.Command{
		Use:               "events SESSION",
		Short:             "Print what has happened to a session",
		Example:           "  airlock events dev --follow",
		Args:              arguments("SESSION"),
		ValidArgsFunction: a.completeSession,
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the session is removed")
	cmd.Flags().Int64Var(&after, "after", 0, "start after the event numbered `SEQ`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON, one event a line")
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		for event, err := range c.Events(cmd.Context(), args[0], after, follow) {
			switch {
			case err != nil:
			case *asJSON:
				err = json.NewEncoder(a.stdout).Encode(event)
			default:
				line := fmt.Sprintf("%3d  %s  %-16s %s", event.Seq, event.Time.Local().Format("2006-01-02 15:04:05.000"), event.Type, event.Message)
				_, err = fmt.Fprintln(a.stdout, printable(strings.TrimRight(line, " ")))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

// forEachSession completes a command that does one thing to each session that it names. One failure does not stop the rest.
func (a *app) forEachSession(cmd *cobra.Command, doing string, act func(ctx context.Context, c *client.Client, session string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = arguments("SESSION..."), a.completeSessions
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, sessions []string) (failed error) {
		defer a.busy("")
		for _, session := range sessions {
			a.busy(doing + " " + session)
			err := act(cmd.Context(), c, session)
			if cmd.Context().Err() != nil || fault.Is(err, fault.Unauthenticated) {
				return err
			}
			if err != nil {
				failed = exitStatus(a.report(err))
			}
		}
		return failed
	})
	return cmd
}

func (a *app) parkCommand() *cobra.Command {
	return a.forEachSession(&cobra.Command{
		Use:     "park SESSION...",
		Short:   "End a session's processes and keep its files; the next use wakes it",
		Example: "  airlock park dev",
	}, "parking", func(ctx context.Context, c *client.Client, session string) error { return c.Park(ctx, session) })
}

func (a *app) pinCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pin SESSION...", Short: "Keep a session's files until it is removed", Example: "  airlock pin dev"}
	undo := cmd.Flags().Bool("undo", false, "let the files expire again")
	return a.forEachSession(cmd, "pinning", func(ctx context.Context, c *client.Client, session string) error { return c.Pin(ctx, session, !*undo) })
}

func (a *app) rmCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm SESSION...", Short: "Delete a session and its files", Example: "  airlock rm dev"}
	force := cmd.Flags().BoolP("force", "f", false, "drop changes that were not applied")
	return a.forEachSession(cmd, "removing", func(ctx context.Context, c *client.Client, session string) error {
		return c.Remove(ctx, session, *force)
	})
}

func (a *app) gcCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "gc",
		Short:   "Remove what has expired or belongs to no session",
		Long:    "Remove what has expired or belongs to no session. The server also does this when\nit starts, and every few minutes.",
		Example: "  airlock gc --dry-run",
		Args:    arguments(),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only print what would be done")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		a.busy("sweeping")
		actions, err := c.Sweep(cmd.Context(), *dryRun)
		if a.busy(""); err != nil {
			return err
		}
		if len(actions) == 0 && !*asJSON {
			a.notice("there is nothing to remove")
			return nil
		}
		err = printList(a.stdout, *asJSON, actions, []string{"ACTION", "KIND", "NAME", "REASON"}, func(s api.SweepAction) []string {
			return []string{s.Action, s.Kind, s.Name, s.Reason}
		})
		for _, action := range actions {
			if action.Error != "" {
				a.notice("%s %s %s: %s", action.Action, action.Kind, action.Name, action.Error)
				err = exitStatus(api.ExitAirlock)
			}
		}
		return err
	})
	return cmd
}
