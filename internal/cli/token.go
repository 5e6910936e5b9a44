package cli

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

func (a *app) tokenCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "token",
		Short:   "Manage the tokens that `airlock serve` accepts",
		Long:    "Manage the tokens that `airlock serve` accepts. Run it as the server's user, or\nwith --remote and an admin's token.",
		Example: "  airlock token create --user ci --expires 720h",
	},
		a.tokenCreateCommand(),
		a.tokenListCommand(),
		a.tokenRevokeCommand(),
	)
}

func (a *app) tokenCreateCommand() *cobra.Command {
	var request api.TokenRequest
	cmd := &cobra.Command{
		Use:     "create --user USER",
		Short:   "Issue a token and print it, this once",
		Example: "  airlock token create --user ci --expires 720h",
		Args:    arguments(),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if request.User == "" {
				return fault.New(fault.Invalid, "a token belongs to a user").Fix("pass --user NAME")
			}
			if cmd.Flags().Changed("expires") && request.TTL == 0 {
				return fault.New(fault.Invalid, "--expires is zero").Fix("leave it out for a token that does not expire")
			}
			issued, err := c.CreateToken(cmd.Context(), request)
			if err == nil {
				_, err = fmt.Fprintln(a.stdout, issued.Secret)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&request.User, "user", "", "the `USER` whose sessions it reaches")
	cmd.Flags().BoolVar(&request.Admin, "admin", false, "let it reach every session, the tokens and the audit log")
	cmd.Flags().Func("expires", "end it after `DURATION` (default never)", textFlag(request.TTL.UnmarshalText))
	return cmd
}

func (a *app) tokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the tokens, without their secrets", Example: "  airlock token list", Args: arguments()}
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		tokens, err := c.Tokens(cmd.Context())
		if err != nil {
			return err
		}
		return printList(a.stdout, *asJSON, tokens, []string{"ID", "USER", "ROLE", "STATE", "CREATED", "EXPIRES"}, func(t api.Token) []string {
			role, state := "user", "valid"
			if t.Admin {
				role = "admin"
			}
			if !t.RevokedAt.IsZero() {
				state = "revoked"
			} else if !t.ExpiresAt.IsZero() && t.ExpiresAt.Before(time.Now()) {
				state = "expired"
			}
			return []string{t.ID, t.User, role, state, relativeTime(t.CreatedAt), relativeTime(t.ExpiresAt)}
		})
	})
	return cmd
}

func (a *app) tokenRevokeCommand() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use:     "revoke {ID | --user USER}",
		Short:   "End a token, or all of a user's, and their open streams",
		Example: "  airlock token revoke --user ci",
		Args:    arguments("[ID]"),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			var revoked []api.Token
			switch {
			case len(args) == 1 && user == "":
				revoked, err = c.RevokeToken(cmd.Context(), args[0])
			case len(args) == 0 && user != "":
				revoked, err = c.RevokeUser(cmd.Context(), user)
			default:
				return fault.New(fault.Invalid, "revoke takes either a token's id or --user").Fix("find both with `airlock token list`")
			}
			for _, token := range revoked {
				a.notice("revoked token %s of %s", token.ID, token.User)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&user, "user", "", "revoke every token of `USER`")
	return cmd
}

func (a *app) auditCommand() *cobra.Command {
	const pageSize = 1000
	var query api.AuditQuery
	var limit int
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "Print who did what on a shared server",
		Example: "  airlock audit --user ci --limit 20",
		Args:    arguments(),
	}
	cmd.Flags().StringVar(&query.User, "user", "", "only what `USER` did")
	cmd.Flags().StringVar(&query.Session, "session", "", "only what was done to the session with this `ID`")
	cmd.Flags().IntVarP(&limit, "limit", "n", 100, "print the last `N` entries")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		if limit < 1 {
			return fault.New(fault.Invalid, "--limit is %d", limit).Fix("pass 1 or more")
		}
		var entries []api.AuditEntry
		for len(entries) < limit {
			query.Limit = min(limit-len(entries), pageSize)
			page, err := c.Audit(cmd.Context(), query)
			if err != nil {
				return err
			}
			if entries = append(entries, page...); len(page) < query.Limit {
				break
			}
			query.Before = page[len(page)-1].Seq
		}
		slices.Reverse(entries)
		header := []string{"SEQ", "TIME", "USER", "FROM", "ACTION", "SESSION", "OUTCOME", "DETAIL"}
		return printList(a.stdout, *asJSON, entries, header, func(e api.AuditEntry) []string {
			return []string{strconv.FormatInt(e.Seq, 10), e.Time.Local().Format(time.DateTime), e.User, e.Address, e.Action, e.Session, e.Outcome, e.Detail}
		})
	})
	return cmd
}
