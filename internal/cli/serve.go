package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"log"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/daemon"
	"github.com/airlock-run/airlock/internal/fault"
)

func (a *app) serveCommand() *cobra.Command {
	var file, listen, cert, key string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Offer sessions to a team, over TCP and with tokens",
		Long: `Offer sessions to a team, over TCP and with tokens. On SIGTERM the server drains
within five seconds, and its sandboxes keep running for the next one.`,
		Example: `  airlock serve
  airlock serve --listen :7420 --tls-cert cert.pem --tls-key key.pem`,
		Args: arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.remote != "" {
				return fault.New(fault.Invalid, "serve runs on this machine").Fix("leave out --remote")
			}
			home, err := a.home()
			if err != nil {
				return err
			}
			settings, err := config.Load(home, config.Options{Shared: true, File: file, LookupEnv: os.LookupEnv})
			if err != nil {
				return err
			}
			settings.Listen = cmp.Or(listen, settings.Listen)
			settings.TLSCert, settings.TLSKey = cmp.Or(cert, settings.TLSCert), cmp.Or(key, settings.TLSKey)
			return runShared(cmd.Context(), home, settings, logTo(a.stderr))
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "read the settings from `FILE` (default config.toml in Airlock's home)")
	cmd.Flags().StringVar(&listen, "listen", "", "listen on `ADDR` (default "+config.Default(true).Listen+")")
	cmd.Flags().StringVar(&cert, "tls-cert", "", "speak only TLS, with the certificate chain in this PEM `FILE`")
	cmd.Flags().StringVar(&key, "tls-key", "", "the certificate's key, a PEM `FILE`")
	return cmd
}

// logTo sends the whole process's log to w. Unlike slog's other handlers, the
// default one leaves a message unquoted, which the [timing] lines rely on.
func logTo(w io.Writer) *slog.Logger {
	log.SetOutput(w)
	return slog.Default()
}

func (a *app) perUserServerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    onDemandCommand,
		Short:  "Be the server that other commands start on demand",
		Hidden: true,
		Args:   arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, err := a.home()
			if err != nil {
				return err
			}
			return runOnDemand(cmd.Context(), home)
		},
	}
}

func (a *app) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "stop",
		Short:   "Park every session and end this home's server",
		Long:    "Park every session and end this home's server. Files are kept, and running\ncommands end. The next command starts the server again.",
		Example: "  airlock stop",
		Args:    arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if name := a.remoteName(); name != "" {
				return fault.New(fault.Invalid, "stop ends only a server on this machine, and the remote %q is chosen", name).
					Fix("leave out --remote and unset AIRLOCK_REMOTE")
			}
			home, err := a.home()
			if err != nil {
				return err
			}
			a.busy("parking sessions")
			defer a.busy("")
			return a.stop(cmd.Context(), home)
		},
	}
}

func (a *app) stop(ctx context.Context, home config.Home) error {
	conn, err := daemon.Connect(ctx, home)
	if daemon.IsDown(err) {
		if _, err := os.Stat(home.Database()); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		// A server that crashed or drained has left its sandboxes running, and only a new one can park them.
		conn, err = a.newDialer(home).Dial(ctx)
	}
	if err != nil {
		return err
	}
	_ = conn.Close()
	running, err := daemon.ReadStamp(home)
	if err != nil {
		return err
	}
	if err := stopServer(ctx, home, api.StopRequest{}); err != nil {
		return err
	}
	return daemon.WaitForExit(ctx, home, running.Pid)
}
