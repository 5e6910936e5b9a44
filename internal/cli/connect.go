package cli

import (
	"cmp"
	"context"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/daemon"
	"github.com/airlock-run/airlock/internal/provider/native/cgroup"
)

// onDemandCommand is the hidden command that runs the per-user server.
const onDemandCommand = "per-user-server"

// home returns this user's directories.
func (a *app) home() (config.Home, error) { return config.FindHome(os.Getenv) }

// remoteName returns the remote that was chosen, or "" for this user's own server.
func (a *app) remoteName() string { return cmp.Or(a.remote, os.Getenv("AIRLOCK_REMOTE")) }

// client returns the client of the chosen server. Nothing is started until its first call.
func (a *app) client() (*client.Client, error) {
	if a.connected != nil {
		return a.connected, nil
	}
	home, err := a.home()
	if err != nil {
		return nil, err
	}
	if name := a.remoteName(); name != "" {
		chosen, err := findRemote(home, name)
		if err != nil {
			return nil, err
		}
		a.connected, err = chosen.client()
		return a.connected, err
	}
	a.connected, err = client.New("unix://"+home.Socket(), client.Options{Dial: a.newDialer(home).Dial})
	return a.connected, err
}

func (a *app) newDialer(home config.Home) *daemon.Dialer {
	return &daemon.Dialer{
		Home: home,
		Command: func(ctx context.Context, program string) []string {
			return cgroup.InScope(ctx, []string{program, onDemandCommand})
		},
		Retire: func(ctx context.Context) error {
			// A server that works is not given up for settings that its successor would refuse.
			if err := checkSettings(home); err != nil {
				return err
			}
			_ = stopServer(ctx, home, api.StopRequest{HandOver: true}) // it may be gone already, or too busy to leave, and then it serves us
			return nil
		},
		Stale: func() {
			a.notice("%s has changed, but this command runs on the earlier settings: the server is busy or holds a running session's credential. `airlock stop` applies them now", home.ConfigFile())
		},
	}
}

// withClient adapts a command that calls the server.
func (a *app) withClient(run func(cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.client()
		if err != nil {
			return err
		}
		return run(cmd, c, args)
	}
}

// stopServer stops the home's server, without starting one to do so.
func stopServer(ctx context.Context, home config.Home, stop api.StopRequest) error {
	running, err := client.New("unix://"+home.Socket(), client.Options{
		Dial: func(ctx context.Context) (net.Conn, error) { return daemon.Connect(ctx, home) },
	})
	if err != nil {
		return err
	}
	defer running.Close()
	return running.Stop(ctx, stop)
}
