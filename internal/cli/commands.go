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
		{"Sessions", []func() *cobra.Command{
			a.runCommand,
			a.createCommand,
			a.execCommand,
			a.attachCommand,
			a.logsCommand,
			a.killCommand,
			a.cpCommand,
			a.forwardCommand,
		}},
		{"Lifecycle", []func() *cobra.Command{
			a.lsCommand,
			a.consoleCommand,
			a.statusCommand,
			a.eventsCommand,
			a.egressCommand,
			a.parkCommand,
			a.pinCommand,
			a.rmCommand,
			a.gcCommand,
		}},
		{"Results", []func() *cobra.Command{
			a.diffCommand,
			a.applyCommand,
			a.publishCommand,
			a.checkpointCommand,
			a.rollbackCommand,
			a.forkCommand,
		}},
		{"Agents", []func() *cobra.Command{
			a.agentCommand,
			a.askCommand,
			a.replCommand,
			a.turnCommand,
			a.mcpCommand,
		}},
		{"Servers", []func() *cobra.Command{
			a.serveCommand,
			a.stopCommand,
			a.tokenCommand,
			a.usageCommand,
			a.auditCommand,
			a.remoteCommand,
			a.perUserServerCommand,
		}},
		{"Housekeeping", []func() *cobra.Command{
			a.initCommand,
			a.trustCommand,
			a.doctorCommand,
			a.imageCommand,
			a.versionCommand,
			a.completionCommand,
		}},
	}
}
