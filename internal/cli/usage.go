package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

func (a *app) usageCommand() *cobra.Command {
	var query api.UsageQuery
	cmd := &cobra.Command{
		Use:     "usage",
		Short:   "Show turns, tokens, sandbox time, searches and spend for each day",
		Long:    "Show turns, tokens, sandbox time, searches and spend for each day, in UTC.\n--json breaks them down by profile, model and provider.",
		Example: "  airlock usage --all --days 7",
		Args:    arguments(),
	}
	cmd.Flags().IntVar(&query.Days, "days", 30, "cover the last `N` days")
	cmd.Flags().StringVar(&query.User, "user", "", "show the usage of `USER` (admins)")
	cmd.Flags().BoolVar(&query.All, "all", false, "show every user's usage (admins)")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		if query.Days < 1 || query.Days > 366 {
			return fault.New(fault.Invalid, "--days is %d", query.Days).Fix("pass 1 to 366")
		}
		report, err := c.UsageReport(cmd.Context(), query)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(a.stdout, report)
		}
		return printUsage(a.stdout, report, !query.All)
	})
	return cmd
}

func printUsage(w io.Writer, report api.UsageReport, withPlan bool) error {
	header := []string{"DAY", "USER", "TURNS", "TOKENS IN", "TOKENS OUT", "SANDBOX TIME", "SEARCHES", "SPEND"}
	err := printList(w, false, report.Days, header, func(d api.DailyUsage) []string {
		sandbox := time.Duration(d.SandboxSeconds * float64(time.Second)).Round(100 * time.Millisecond)
		return []string{
			d.Day, d.User, fmt.Sprint(d.Turns), fmt.Sprint(d.InputTokens), fmt.Sprint(d.OutputTokens),
			api.Duration(sandbox).String(), fmt.Sprint(d.Searches), fmt.Sprintf("$%.2f", d.Dollars),
		}
	})
	if p := report.Plan; p != nil && withPlan {
		fmt.Fprintf(w, "\nPlan %s: %d turns a day (%d in one profile), $%.2f a day, %d sandboxes at once (%d running).\n",
			printable(p.Name), p.Turns, p.ProfileTurns, p.Spend, p.Sandboxes, report.Sandboxes)
	}
	for _, credit := range report.Credits {
		fmt.Fprintf(w, "\nCredit at %s: $%.2f left of $%.2f.\n", printable(credit.Provider), credit.Remaining, credit.Declared)
	}
	return err
}
