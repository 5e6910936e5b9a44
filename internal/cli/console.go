package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/console/gate"
	"github.com/airlock-run/airlock/internal/fault"
)

func (a *app) consoleCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Watch sessions in a browser",
		Long: `Serve the web console on 127.0.0.1 until interrupted, and print a link to it.
The link signs in the first browser that opens it. With --remote, print the
address of that server's own console.`,
		Example: "  airlock console",
		Args:    arguments(),
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on `PORT`, in place of a free one")
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		if _, err := c.Catalog(cmd.Context()); err != nil { // a server that cannot start says so here, and not in the browser
			return err
		}
		if a.remoteName() != "" {
			a.notice("open this address, and sign in with your token")
			_, err := fmt.Fprintln(a.stdout, c.Address())
			return err
		}
		return a.serveConsole(cmd.Context(), port)
	})
	return cmd
}

func (a *app) serveConsole(ctx context.Context, port uint16) error {
	home, err := a.home()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return fault.New(fault.Unavailable, "%w", err).Fix("choose another --port, or leave it out")
	}
	handler, link := gate.Local(a.newDialer(home).Dial)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintln(a.stdout, link(listener.Addr()))
	a.notice("the link works once; press Ctrl-C to close the console")
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
