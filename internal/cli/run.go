package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

// setupTail is how much of setup's output is kept, to explain a failure.
const setupTail = 64 << 10

func (a *app) runCommand() *cobra.Command {
	var (
		session requestFlags
		flags   commandFlags
		results resultFlags
		discard bool
	)
	cmd := &cobra.Command{
		Use:   "run [flags] -- CMD...",
		Short: "Copy the project into a new sandbox, set it up and run a command",
		Long: `Copy the project into a new sandbox, run setup with the network and the secrets,
then run CMD with neither. Input, output, signals and the exit code pass through.
If CMD wrote to the workspace, the session is kept for diff and apply.

Airlock's own exit codes: 123 setup failed, 124 timed out, 125 Airlock failed,
126 not executable, 127 not found.`,
		Example: `  airlock run --setup 'npm ci' -- npm test
  airlock run --empty -t -- bash`,
		Args: arguments("CMD..."),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			ctx := cmd.Context()
			if err := checkDash(cmd, args, 0); err != nil {
				return err
			}
			if _, err := api.MarshalRequest(api.Command{Argv: args}); err != nil { // before setup, and not after it
				return err
			}
			if err := results.check(); err != nil {
				return err
			}
			request, err := session.build(ctx, a)
			if err != nil {
				return cmp.Or(results.deliver(ctx, a, c, outcome{err: err}), err) // or an earlier run's result would pass for this one's
			}
			// Work that was asked for is not discarded until it has been delivered.
			request.Retention.Transient, request.Retention.Discard = true, discard && !results.bringsWork()

			o := outcome{request: request, command: args}
			if o.session, o.setupLog, o.err = a.create(ctx, c, request); o.err == nil {
				o.exit, o.err = a.runInForeground(ctx, c, o.session.ID, a.command(args, flags), false)
			}
			if err = o.err; err == nil {
				err = a.exitWith(o.exit)
			}
			undelivered := results.deliver(ctx, a, c, o)
			if discard && !request.Retention.Discard && undelivered == nil && o.exit != nil {
				_ = a.discard(ctx, c, o.session.ID, time.Time{}) // if this fails, end says why
			}
			if o.session.ID != "" {
				a.end(ctx, c, o.session.ID)
			}
			return cmp.Or(undelivered, err)
		}),
	}
	session.register(cmd)
	flags.register(cmd)
	results.register(cmd)
	cmd.Flags().BoolVar(&discard, "rm", false, "remove the session afterwards, even if it holds changes")
	return cmd
}

// discard removes a session, after showing the denials since a moment: their log goes with it.
func (a *app) discard(ctx context.Context, c *client.Client, id string, since time.Time) error {
	ctx = context.WithoutCancel(ctx)
	a.explainFailure(ctx, c, id, since)
	return c.Remove(ctx, id, true)
}

// end lets go of a transient session. Should that fail, the server ends the session by itself.
func (a *app) end(ctx context.Context, c *client.Client, id string) api.Ended {
	ctx = context.WithoutCancel(ctx) // a second signal ends the program
	a.busy("looking for changes")
	defer a.busy("")
	ended, err := c.End(ctx, id)
	if ended.Session.State != api.StateSetupFailed { // or create has shown them
		a.showDenials(ended.Refused)
	}
	switch ref := cmp.Or(ended.Session.Name, id); {
	case fault.Is(err, fault.NotFound):
	case err != nil:
		a.notice("session %s was left for the server to end: %s", id, err)
	case !ended.Kept || ended.Session.State == api.StateSetupFailed:
	case ended.Session.State == api.StateLost:
		a.notice("session %s is lost: %s", ref, ended.Session.Reason)
	case !ended.Session.Changed:
		a.notice("session %s is kept, with no changes left to apply", ref)
	default:
		a.notice("the workspace changed, so session %s is kept: see `airlock diff %s`", ref, ref)
	}
	return ended
}

// create makes a session and shows its setup. After a failure the session has its id, if it got as far as having one.
func (a *app) create(ctx context.Context, c *client.Client, request api.CreateRequest) (_ api.Session, setupLog []byte, _ error) {
	a.busy("starting the sandbox")
	defer a.busy("")
	session, err := c.Create(ctx, request, client.CreateOptions{Progress: func(step api.Progress) {
		switch {
		case step.Status != "":
			a.busy(step.Status)
		case len(step.Output) > 0:
			_, _ = a.stderr.Write(step.Output) // the server keeps the log
			setupLog = append(setupLog[max(0, len(setupLog)-setupTail):], step.Output...)
		case step.Event != nil:
			a.showEvent(*step.Event)
		}
	}})
	if len(setupLog) > 0 && setupLog[len(setupLog)-1] != '\n' {
		fmt.Fprintln(a.stderr)
	}
	if fault.Is(err, fault.SetupFailed) && session.ID != "" {
		a.explainFailure(ctx, c, session.ID, time.Time{})
	}
	if err != nil && ctx.Err() != nil && session.ID != "" { // the user has no use for the log of a setup that they interrupted
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupPatience)
		defer cancel()
		if err := c.Remove(ctx, session.ID, true); err != nil && !fault.Is(err, fault.NotFound) {
			a.notice("the unfinished session %s was not removed: %s", session.ID, err)
		}
		session = api.Session{}
	}
	return session, setupLog, err
}

func (a *app) showEvent(event api.Event) {
	switch event.Type {
	case api.EventNotice:
		a.notice("%s", event.Message)
	case api.EventSetupStarted:
		a.busy("running setup")
	case api.EventSetupFinished:
		a.busy("starting the agent phase")
	}
}

func (a *app) createCommand() *cobra.Command {
	var flags requestFlags
	var retention api.Retention
	cmd := &cobra.Command{
		Use:   "create [flags]",
		Short: "Make a session that is ready for commands, and print its id",
		Example: `  airlock create --name dev --setup 'npm ci'
  airlock exec dev -- npm test`,
		Args: arguments(),
	}
	flags.register(cmd)
	cmd.Flags().Func("ttl", "keep the files for `DURATION` after their last use (default 168h)", textFlag(retention.TTL.UnmarshalText))
	cmd.Flags().BoolVar(&retention.Pinned, "pin", false, "keep the files until the session is removed")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		ctx := cmd.Context()
		request, err := flags.build(ctx, a)
		if err != nil {
			return err
		}
		request.Retention = retention
		session, setupLog, err := a.create(ctx, c, request)
		if err != nil {
			a.suggestTool(outcome{request: request, setupLog: setupLog, err: err})
			return err
		}
		if *asJSON {
			return printJSON(a.stdout, session)
		}
		_, err = fmt.Fprintln(a.stdout, session.ID)
		return err
	})
	return cmd
}
