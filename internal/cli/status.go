package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
)

// maxFinished is how many finished commands status shows.
const maxFinished = 5

// status is a session with what its sandbox, if it has one, says of itself.
type status struct {
	api.Session
	Usage     api.Usage     `json:"usage,omitzero"`
	Processes []api.Process `json:"processes,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status SESSION",
		Short:             "Describe a session, its protections and its commands",
		Example:           "  airlock status dev",
		Args:              arguments("SESSION"),
		ValidArgsFunction: a.completeSession,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
		var s status
		ctx := cmd.Context()
		if s.Session, err = c.Session(ctx, args[0]); err != nil {
			return err
		}
		if hasProcesses(s.Session) {
			if s.Usage, err = c.Usage(ctx, s.ID); err == nil {
				s.Processes, err = c.Processes(ctx, s.ID)
			}
			if err != nil {
				a.notice("the sandbox does not answer: %s", err)
			}
		}
		if *asJSON {
			return printJSON(a.stdout, s)
		}
		return printTables(a.stdout, s.summary(), controlRows(s.Controls), processRows(s.Processes))
	})
	return cmd
}

// measured leaves out each zero, which stands for what was not measured.
func measured(usage api.Usage) string {
	var parts []string
	if usage.CPUSeconds > 0 {
		parts = append(parts, fmt.Sprintf("%.1fs of CPU", usage.CPUSeconds))
	}
	if usage.MemoryBytes > 0 {
		parts = append(parts, units.BytesSize(float64(usage.MemoryBytes))+" of memory")
	}
	if usage.Pids > 0 {
		parts = append(parts, fmt.Sprintf("%d pids", usage.Pids))
	}
	if usage.DiskBytes > 0 {
		parts = append(parts, units.BytesSize(float64(usage.DiskBytes))+" of disk")
	}
	return strings.Join(parts, ", ")
}

func (s status) summary() [][]string {
	state := string(s.State)
	if s.Reason != "" {
		state += " (" + s.Reason + ")"
	}
	return slices.DeleteFunc([][]string{
		{"id", s.ID},
		{"name", s.Name},
		{"state", state},
		{"owner", s.Owner},
		{"project", s.Project},
		{"commit", s.Commit},
		{"changes", changes(s.Session)},
		{"profile", s.Profile},
		{"provider", s.Provider},
		{"image", s.Image},
		{"limits", fmt.Sprintf("%g cpus, %s memory, %d pids, %s disk", s.Limits.CPUs, s.Limits.Memory, s.Limits.Pids, s.Limits.Disk)},
		{"usage", measured(s.Usage)},
		{"network", cmp.Or(strings.Join(s.Allow, ", "), "none")},
		{"missing credentials", strings.Join(s.MissingCredentials, ", ")},
		{"profile tightened", strings.Join(s.Tightened, ", ")},
		{"spend", spending(s.Session)},
		{"withheld", strings.Join(s.Withheld, ", ")},
		{"created", relativeTime(s.CreatedAt)},
		{"used", relativeTime(s.UsedAt)},
		{"expires", expiry(s.Session)},
	}, func(row []string) bool { return row[1] == "" })
}

func controlRows(controls []api.Control) [][]string {
	rows := [][]string{{"CONTROL", "STATE", "DETAIL"}}
	for _, control := range controls {
		rows = append(rows, []string{string(control.Name), string(control.State), control.Detail})
		if control.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + control.Fix})
		}
	}
	return rows
}

func processRows(processes []api.Process) [][]string {
	const maxCommand = 60
	rows := [][]string{{"PROCESS", "STATE", "STARTED", "COMMAND"}}
	for i, process := range processes {
		state := "running"
		if process.Exit != nil {
			if i < len(processes)-maxFinished {
				continue
			}
			state = string(process.Exit.Reason) + " " + strconv.Itoa(process.Exit.Code)
		}
		command := []rune(strings.Join(process.Argv, " "))
		if len(command) > maxCommand {
			command = append(command[:maxCommand-1], '…')
		}
		rows = append(rows, []string{process.ID, state, relativeTime(process.StartedAt), string(command)})
	}
	return rows
}

// printTables prints the first table, and each other that has more than its header.
func printTables(w io.Writer, first [][]string, others ...[][]string) error {
	err := printTable(w, first)
	for _, rows := range others {
		if err == nil && len(rows) > 1 {
			fmt.Fprintln(w)
			err = printTable(w, rows)
		}
	}
	return err
}

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Start a sandbox on each provider, and print its protections and their fixes",
		Example: "  airlock doctor",
		Args:    arguments(),
	}
	provider := cmd.Flags().String("provider", "", "check only the provider `NAME`")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		a.busy("starting a sandbox")
		checks, err := c.Doctor(cmd.Context(), *provider)
		if a.busy(""); err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(a.stdout, checks)
		} else {
			err = printChecks(a.stdout, checks)
		}
		if err == nil && slices.ContainsFunc(checks, func(check api.ProviderCheck) bool { return check.Error != nil }) {
			err = exitStatus(api.ExitAirlock)
		}
		return err
	})
	return cmd
}

func printChecks(w io.Writer, checks []api.ProviderCheck) error {
	for i, check := range checks {
		if i > 0 {
			fmt.Fprintln(w)
		}
		verdict := [][]string{{fmt.Sprintf("%s works: it started a sandbox of %s in %.0f ms", check.Provider, check.Image, check.StartMillis)}}
		if check.Error != nil {
			verdict = [][]string{{check.Provider + " does not work: " + check.Error.Message}}
			if check.Error.Hint != "" {
				verdict = append(verdict, []string{"  fix: " + check.Error.Hint})
			}
		}
		if err := printTables(w, verdict, controlRows(check.Controls)); err != nil {
			return err
		}
	}
	return nil
}
