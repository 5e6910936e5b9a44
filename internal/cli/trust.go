package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project"
)

// dirFlag adds --dir to a command that works on a project.
func dirFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("dir", "", "the project's `DIR` (default .)")
}

func (a *app) initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write an airlock.toml that installs the project's dependencies",
		Long: `Write an airlock.toml from the lockfiles of npm, pnpm, yarn, uv, pip, Go, Cargo and
Maven. Its setup installs all that the agent phase needs in order to work offline.`,
		Example: `  airlock init && airlock run -- npm test`,
		Args:    arguments(),
	}
	dir := dirFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		source, err := a.openProject(*dir)
		if err != nil {
			return err
		}
		managers, err := source.Init()
		if err != nil {
			return err
		}
		if len(managers) == 0 {
			a.notice("wrote %s; no lockfile was found, so add your own setup commands to it", project.SettingsFile)
		} else {
			a.notice("wrote %s for %s", project.SettingsFile, strings.Join(managers, ", "))
		}
		return nil
	}
	return cmd
}

func (a *app) trustCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Let the project's airlock.toml reach outside the sandbox",
		Long: `Show the project's airlock.toml, and let it use your secrets, variables, files and
network. Trust holds for this content at this path: any edit ends it.
On a terminal, it asks first.`,
		Example: "  airlock trust\n  airlock trust --revoke",
		Args:    arguments(),
	}
	dir := dirFlag(cmd)
	revoke := cmd.Flags().Bool("revoke", false, "stop trusting the file")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		source, err := a.openProject(*dir)
		if err != nil {
			return err
		}
		if *revoke {
			return source.Distrust()
		}
		file, err := a.showSettings(source)
		if err != nil {
			return err
		}
		if !*yes && isTerminal(a.stdin) {
			if err := a.confirm(cmd.Context(), "Trust it?"); err != nil {
				return err
			}
		}
		if err := source.Trust(file); err != nil {
			return err
		}
		a.notice("trusted %s until it changes", file.Path)
		return nil
	}
	return cmd
}

// showSettings prints a project's airlock.toml, and what it asks of the user.
func (a *app) showSettings(source *project.Project) (*project.File, error) {
	file, err := source.ReadSettings()
	if err != nil {
		return nil, err
	}
	if file == nil {
		return nil, fault.New(fault.NotFound, "%s has no %s", source.Dir, project.SettingsFile).Fix("write one with `airlock init`")
	}
	own, err := a.ownProfile("")
	if err != nil {
		return nil, err
	}
	fmt.Fprintln(a.stdout, printableLines(strings.ReplaceAll(string(file.Text), "\r\n", "\n")))
	if reach := file.Settings.Reach(project.Settings{}, own); len(reach) > 0 {
		a.notice("it asks for:\n  %s", strings.Join(reach, "\n  "))
	}
	return file, nil
}

// confirm asks a question on the terminal, and fails unless the answer is yes.
func (a *app) confirm(ctx context.Context, question string) error {
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() { // if ctx ends first, so does the program
		var answer string
		_, _ = fmt.Fscanln(a.stdin, &answer) // no answer is a no
		answers <- strings.ToLower(answer)
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return fault.New(fault.Denied, "nothing was changed")
		}
		return nil
	}
}
