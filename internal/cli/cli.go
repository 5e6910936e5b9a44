// Package cli is the airlock command. It is always a client of the API: it
// translates flags into calls and answers into text, and decides nothing.
//
// Stdout carries only a command's own bytes or the result that was asked for.
// Everything else goes to stderr, through notice and busy.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/version"
)

// app is what the commands of one invocation share.
type app struct {
	stdin          *os.File
	stdout, stderr io.Writer // each erases the progress line before it writes
	progress       *progressLine
	signals        *signals

	remote    string // the --remote flag
	connected *client.Client

	chatter []string         // hosts whose denials are left out of summaries
	routes  []api.ModelRoute // that this command's flags named

	copied tree.Manifest // the project, as this command copied it in
}

// Main runs the airlock command and returns its exit code.
func Main(args []string) int {
	progress := newProgressLine(os.Stderr)
	defer progress.set("")
	ctx, signals := watchSignals(context.Background())

	a := &app{stdin: os.Stdin, stdout: progress.around(os.Stdout), stderr: progress.around(os.Stderr), progress: progress, signals: signals}
	root := a.rootCommand()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return a.report(err)
}

// exitStatus is an error that ends the program with that code and no message.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// report prints a command's error and chooses the exit code.
func (a *app) report(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if isClosedPipe(err) {
		return int(exitClosedPipe)
	}
	a.notice("%s", err)
	if hint := fault.HintOf(err); hint != "" {
		fmt.Fprintf(a.stderr, "  fix: %s\n", printableLines(hint))
	}
	if fault.Is(err, fault.SetupFailed) {
		return api.ExitSetupFailed
	}
	return api.ExitAirlock
}

// notice tells the user something, on stderr.
func (a *app) notice(format string, args ...any) {
	fmt.Fprintf(a.stderr, "airlock: %s\n", printableLines(fmt.Sprintf(format, args...)))
}

// busy says what the command is waiting for. A terminal shows it once the wait
// has lasted a second, until the next call; an empty text ends the wait.
func (a *app) busy(text string) { a.progress.set(text) }

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "airlock",
		Short: "Run an AI agent's commands in hardened Linux sandboxes",
		Long: `Airlock runs commands in hardened Linux sandboxes. Setup has the network and the
secrets. The agent phase runs in a new sandbox over the same files, with neither.
What it changed comes back as a patch.`,
		Example:           `  airlock run --setup 'npm ci' -- npm test`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(usageError)
	printUsage := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		cmd.Flags().VisitAll(showPlainly)
		return printUsage(cmd)
	})
	root.PersistentFlags().StringVar(&a.remote, "remote", "", "send the command to the server added as `NAME` (default $AIRLOCK_REMOTE)")
	cobra.EnableCommandSorting = false
	for _, group := range a.commandGroups() {
		if len(group.commands) > 0 {
			root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
			root.SetHelpCommandGroupID(group.title)
		}
		for _, build := range group.commands {
			command := build()
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	return withSubcommands(root)
}

// showPlainly keeps help from writing [=true|false] after a switch, by hiding that it is one.
func showPlainly(flag *pflag.Flag) {
	if flag.Value.Type() == "bool" {
		flag.Value = struct{ pflag.Value }{flag.Value}
	}
}

// withSubcommands makes parent a command that only holds others, and refuses a name that it does not hold.
func withSubcommands(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.AddCommand(children...)
	parent.SuggestionsMinimumDistance = 2
	parent.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		unknown := fault.New(fault.Invalid, "%q is not a command of %s", args[0], cmd.CommandPath())
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return unknown.Fix("try `%s %s`", cmd.CommandPath(), similar[0])
		}
		return unknown.Fix("see `%s --help`", cmd.CommandPath())
	}
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return parent
}

// usageError reports a mistake in a command line.
func usageError(cmd *cobra.Command, err error) error {
	hint := fault.HintOf(err)
	if hint == "" {
		hint = fmt.Sprintf("see `%s --help`", cmd.CommandPath())
		if strings.Contains(cmd.Use, " -- ") && strings.HasPrefix(err.Error(), "unknown") {
			hint += "; a flag of the command's own needs -- before the command"
		}
	}
	return fault.New(fault.Invalid, "%w", err).Fix("%s", hint)
}

// arguments checks a command's positional arguments against their names, which
// are written as in a usage line: SESSION, [OPTIONAL], REPEATED... or [REPEATED...].
func arguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return fault.New(fault.Invalid, "%s is missing", strings.TrimSuffix(names[len(args)], "...")).Fix("write `%s`", cmd.UseLine())
		}
		if len(args) > len(names) && (len(names) == 0 || !strings.Contains(names[len(names)-1], "...")) {
			return fault.New(fault.Invalid, "%q is one argument too many", args[len(names)]).Fix("write `%s`", cmd.UseLine())
		}
		return nil
	}
}
