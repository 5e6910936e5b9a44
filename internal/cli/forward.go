package cli

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tunnel"
)

func (a *app) forwardCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forward SESSION [[ADDRESS:]LOCAL:]PORT...",
		Short: "Reach a session's ports from this machine",
		Long: `Listen on this machine and pass each connection to a port on the sandbox's
loopback, until interrupted. ADDRESS is 127.0.0.1 unless given. A LOCAL of 0
picks a free port. Each address is printed once it listens.`,
		Example: "  airlock forward dev 8080:3000",
		Args:    arguments("SESSION", "PORT..."),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			var forwards []*forward
			for _, text := range args[1:] {
				f, err := listenFor(text)
				if err != nil {
					return err
				}
				defer f.listener.Close()
				forwards = append(forwards, f)
			}
			session, err := c.Session(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			group, ctx := errgroup.WithContext(cmd.Context())
			for _, f := range forwards {
				fmt.Fprintln(a.stdout, f.listener.Addr())
				group.Go(func() error { return a.serveForward(ctx, group, c, session.ID, f) })
			}
			return group.Wait()
		}),
		ValidArgsFunction: a.completeSession,
	}
}

type forward struct {
	listener net.Listener
	port     uint16
}

func listenFor(text string) (*forward, error) {
	local, remote := text, text
	if before, after, ok := strings.CutLast(text, ":"); ok {
		local, remote = before, after
	}
	host, localPort, err := net.SplitHostPort(local)
	if err != nil {
		host, localPort = "", local
	}
	if host == "" {
		host = "127.0.0.1"
	}
	port, err := strconv.ParseUint(remote, 10, 16)
	if _, localErr := strconv.ParseUint(localPort, 10, 16); err != nil || localErr != nil || port == 0 {
		return nil, fault.New(fault.Invalid, "%q does not name ports", text).Fix("write LOCAL:PORT, such as 8080:3000")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, localPort))
	if err != nil {
		return nil, fault.New(fault.Unavailable, "%w", err).Fix("choose another local port, or a free one with 0:%d", port)
	}
	return &forward{listener, uint16(port)}, nil
}

// serveForward outlasts a port that refuses, as a restarting program's does, but not its session or its token.
func (a *app) serveForward(ctx context.Context, group *errgroup.Group, c *client.Client, session string, f *forward) error {
	defer context.AfterFunc(ctx, func() { _ = f.listener.Close() })()
	for {
		local, err := f.listener.Accept()
		if err != nil {
			return err
		}
		group.Go(func() error {
			defer local.Close()
			remote, err := c.DialPort(ctx, session, f.port)
			switch {
			case err == nil:
				tunnel.Join(ctx, local, remote)
			case fault.Is(err, fault.NotFound) || fault.Is(err, fault.Unauthenticated):
				return err
			case ctx.Err() == nil:
				a.notice("%s", fault.Describe(err))
			}
			return nil
		})
	}
}
