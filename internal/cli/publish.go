package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project/repository"
)

func (a *app) publishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "publish [SESSION]",
		Short: "Put a session's work on a new local branch",
		Long: `Put the commits that were made in a session on a new branch of the project's
repository, with one more for what was left uncommitted, and print its name.
Your working tree and index stay as they are, and nothing is pushed.`,
		Example:           "  airlock publish dev --branch fix-flaky-test\n  git log -p ..fix-flaky-test",
		Args:              arguments("[SESSION]"),
		ValidArgsFunction: a.completeSession,
	}
	branch := cmd.Flags().StringP("branch", "b", "", "call the branch `NAME` (default airlock/SESSION)")
	message := cmd.Flags().StringP("message", "m", "", "describe the uncommitted work with `TEXT`")
	dir := dirFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		ctx := cmd.Context()
		a.busy("publishing")
		defer a.busy("")
		session, err := a.chooseSession(ctx, c, strings.Join(args, ""), *dir)
		if err != nil {
			return err
		}
		target, err := a.projectOf(session, *dir)
		if err != nil {
			return err
		}
		repo := repository.Find(target.Dir)
		if repo == nil {
			return fault.New(fault.Invalid, "%s is not in a git repository", target.Dir).Fix("use `airlock apply`, or name a repository with --dir")
		}
		publication := repository.Publication{
			Branch:  cmp.Or(*branch, "airlock/"+sessionRef(session)),
			Head:    cmp.Or(session.Labels[headLabel], session.Commit),
			Message: cmp.Or(*message, "Uncommitted work of session "+sessionRef(session)),
			From:    publisher{a, c, session.ID},
		}
		commits, err := repo.Publish(ctx, publication)
		if err != nil {
			return err
		}
		a.notice("made a branch with %s", counted(commits, "new commit"))
		_, err = fmt.Fprintln(a.stdout, printable(publication.Branch))
		return err
	})
	return cmd
}

// publisher is a session as a repository.Sandbox.
type publisher struct {
	app     *app
	client  *client.Client
	session string
}

func (p publisher) Run(ctx context.Context, argv []string, stdout io.Writer) error {
	output, err := p.client.Run(ctx, p.session, api.Command{Argv: argv})
	if err != nil {
		return err
	}
	defer output.Close()
	var said firstBytes
	if err := output.Copy(stdout, &said); err != nil {
		return err
	}
	if output.Exit.Code != 0 {
		return fault.New(fault.Conflict, "git failed in the session: %s", cmp.Or(string(said), output.Exit.Message)).Fix("take only the files, with `airlock apply`")
	}
	if len(said) > 0 {
		p.app.notice("%s", said)
	}
	return nil
}

func (p publisher) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	return p.client.ReadFile(ctx, p.session, path)
}

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (f *firstBytes) Write(p []byte) (int, error) {
	const kept = 2 << 10
	*f = append(*f, p[:min(len(p), kept-len(*f))]...)
	return len(p), nil
}
