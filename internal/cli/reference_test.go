package cli

import (
	"flag"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/airlock-run/airlock/internal/testenv"
)

var update = flag.Bool("update", false, "rewrite docs/cli.md")

const referenceIntro = `# Command reference

<!-- Generated from the commands' help: go test ./internal/cli -update -->

SESSION is a name or an id. Stdout carries only a command's own bytes or the result that you asked for; all else goes to stderr.
Sizes read as Docker's do (512m, 4g) and durations as Go's (90s, 1h30m).

| Setting | Effect |
|---|---|
| ` + "`--remote NAME`, `AIRLOCK_REMOTE`" + ` | Send the command to a [remote server](operating.md#remotes) and not to your own. |
| ` + "`AIRLOCK_HOME`" + ` | Keep all state, settings and the socket in this directory and not in the XDG directories. |

| Exit code | Meaning |
|---|---|
| the command's own | 128+n after signal n; 137 with a message when out of memory |
| 123 | setup failed |
| 124 | the command timed out |
| 125 | Airlock's own error, with its cause and fix on stderr |
| 126, 127 | the program is not executable, or was not found |

Ctrl-C, SIGTERM and SIGHUP reach the command first. When it ends, after three seconds or at a second signal, its whole process tree is killed.
Closing stdout, as ` + "`| head`" + ` does, kills the tree at once and gives 141.
`

// visit calls f for each command below parent that a user can see.
func visit(parent *cobra.Command, f func(*cobra.Command)) {
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			f(cmd)
			visit(cmd, f)
		}
	}
}

func newRoot() *cobra.Command { return (&app{stdout: io.Discard, stderr: io.Discard}).rootCommand() }

func TestEveryCommandHasAnExample(t *testing.T) {
	visit(newRoot(), func(cmd *cobra.Command) {
		if cmd.Short == "" || cmd.Args == nil || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s needs a summary, a check of its arguments and an example of itself", cmd.CommandPath())
		}
	})
}

func TestHelpShowsSwitchesPlainly(t *testing.T) {
	var help strings.Builder
	root := (&app{stdout: &help, stderr: io.Discard}).rootCommand()
	root.SetArgs([]string{"run", "--help"})
	testenv.Check(t, root.Execute())
	if !strings.Contains(help.String(), "--empty  ") || strings.Contains(help.String(), "true|false") {
		t.Error(help.String())
	}
}

// flagUsages describes the flags that are not among those to leave out.
func flagUsages(flags, leaveOut *pflag.FlagSet) string {
	shown := &pflag.FlagSet{SortFlags: flags.SortFlags}
	flags.VisitAll(func(flag *pflag.Flag) {
		if leaveOut.Lookup(flag.Name) == nil {
			showPlainly(flag)
			shown.AddFlag(flag)
		}
	})
	return shown.FlagUsages()
}

func TestCommandReferenceIsFresh(t *testing.T) {
	var index, sections strings.Builder
	session, none := &cobra.Command{}, &pflag.FlagSet{}
	new(requestFlags).register(session)
	fmt.Fprintf(&sections, "\n## Session flags\n\nEvery command that makes a session from a project takes these.\n\n```text\n%s```\n", flagUsages(session.Flags(), none))
	index.WriteString(referenceIntro + "\n| Command | Does |\n|---|---|\n")
	visit(newRoot(), func(cmd *cobra.Command) {
		if cmd.HasAvailableSubCommands() {
			return
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "airlock ")
		fmt.Fprintf(&index, "| [%s](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
		text := cmd.Long
		if text == "" {
			text = cmd.Short + "."
		}
		shared := none
		if cmd.Flags().Lookup("setup-root") != nil {
			shared, text = session.Flags(), text+"\n\nIt also takes the [session flags](#session-flags)."
		}
		fmt.Fprintf(&sections, "\n## %s\n\n%s\n\n```text\n%s\n", name, text, cmd.UseLine())
		if flags := flagUsages(cmd.NonInheritedFlags(), shared); flags != "" {
			sections.WriteString("\n" + flags)
		}
		fmt.Fprintf(&sections, "```\n\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
	})
	testenv.Generated(t, "../../docs/cli.md", []byte(index.String()+sections.String()), *update)
}
