package cli

import "github.com/spf13/cobra"

// commandGroup is one heading of the help text.
type commandGroup struct {
	title    string
	commands []func() *cobra.Command
}

// commandGroups lists every command, in the order of the help text.
func (a *app) commandGroups() []commandGroup {
	return []commandGroup{
		{"Sessions", []func() *cobra.Command{}},
		{"Lifecycle", []func() *cobra.Command{}},
		{"Results", []func() *cobra.Command{}},
		{"Agents", []func() *cobra.Command{}},
		{"Servers", []func() *cobra.Command{
			a.remoteCommand,
		}},
		{"Housekeeping", []func() *cobra.Command{
			a.versionCommand,
			a.completionCommand,
		}},
	}
}
