package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/mcp"
)

func (a *app) mcpCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "mcp [flags] [SESSION]",
		Short: "Offer a sandbox's tools to an MCP client, on stdin and stdout",
		Long: `Offer a sandbox's tools to an MCP client, on stdin and stdout. Without SESSION, the
project is copied into a new one, which is kept afterwards if its workspace changed.`,
		Example:           "  claude mcp add airlock -- airlock mcp --setup 'npm ci'",
		Args:              arguments("[SESSION]"),
		ValidArgsFunction: a.completeSession,
	}
	flags.register(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) == 1 {
			return a.relayToSession(cmd, c, args[0])
		}
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		request, err := flags.build(ctx, a)
		if err != nil {
			return err
		}
		// Setup runs beside the handshake, for which clients wait only seconds.
		session := mcp.Begin(func() (string, error) {
			created, _, err := a.create(ctx, c, request)
			if err != nil && ctx.Err() == nil {
				a.notice("%s", fault.Describe(err))
			}
			return created.ID, err
		})
		err = (&mcp.Relay{Client: c, Profile: request.Profile, Session: session}).Serve(ctx, a.stdin, a.stdout)
		cancel()
		if id, _ := session.Wait(); id != "" {
			a.end(ctx, c, id)
		}
		return err
	})
	return cmd
}

func (a *app) relayToSession(cmd *cobra.Command, c *client.Client, ref string) (err error) {
	cmd.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fault.New(fault.Invalid, "--%s describes a new session", flag.Name).Fix("leave out either it or SESSION")
		}
	})
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	info, err := c.Session(ctx, ref)
	if err == nil {
		err = a.restoreCredentials(ctx, c, info.ID)
	}
	if err != nil {
		return err
	}
	relay := mcp.Relay{Client: c, Profile: info.Profile, Session: mcp.Begin(func() (string, error) { return info.ID, nil })}
	return relay.Serve(ctx, a.stdin, a.stdout)
}
