package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway/model"
	"github.com/airlock-run/airlock/internal/plan"
)

// maxDenials is how many a summary shows.
const maxDenials = 10

func (a *app) egressCommand() *cobra.Command {
	var change api.EgressChange
	var credentials []string
	cmd := &cobra.Command{
		Use:   "egress SESSION",
		Short: "Show what a session reached and was denied, or change its network rules",
		Long: `Show each host that a session tried to reach, and the flags that allow just those.
With --allow, --deny or --remove, change the agent phase's rules instead. The change
holds at once: connections that are no longer allowed are closed.`,
		Example: `  airlock egress dev
  airlock egress dev --allow api.example.com:443 --remove example.com
  airlock egress dev --credential GIT_TOKEN`,
		Args:              arguments("SESSION"),
		ValidArgsFunction: a.completeSession,
	}
	cmd.Flags().StringSliceVar(&change.Allow, "allow", nil, "let the agent phase reach `HOST[:PORT]`")
	cmd.Flags().StringSliceVar(&change.Deny, "deny", nil, "deny `HOST[:PORT]`, whatever allows it")
	cmd.Flags().StringSliceVar(&change.Remove, "remove", nil, "take away the allow or deny `RULE`")
	cmd.Flags().StringSliceVar(&credentials, "credential", nil, "send your variable `NAME` again, after a restart or to rotate it")
	cmd.Flags().Func("budget", "refuse model calls once they have cost `DOLLARS` in all", budgetFlag(&change.Budget))
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		ctx, session := cmd.Context(), args[0]
		if len(credentials) > 0 {
			values, unset := ownVariables(credentials)
			if len(unset) > 0 {
				return fault.New(fault.Invalid, "--credential %s: the variable is not set", unset[0]).Fix("export it, and give just its name")
			}
			if err := c.SupplyCredentials(ctx, session, values); err != nil {
				return err
			}
		}
		changes := len(change.Allow)+len(change.Deny)+len(change.Remove) > 0 || change.Budget != 0
		if changes {
			if err := c.ChangeEgress(ctx, session, change); err != nil {
				return err
			}
		}
		if (changes || len(credentials) > 0) && !*asJSON {
			return nil
		}
		egress, err := c.Egress(ctx, session)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(a.stdout, egress)
		}
		return printEgress(a.stdout, egress)
	})
	return cmd
}

func printEgress(w io.Writer, egress api.Egress) error {
	log := [][]string{{"PHASE", "VERDICT", "HOST", "COUNT", "LAST", "REASON"}}
	flags := map[api.Verdict][]string{}
	for _, d := range egress.Decisions {
		log = append(log, []string{string(d.Phase), string(d.Verdict), d.Target(), strconv.FormatInt(d.Count, 10), relativeTime(d.Last), d.Reason})
		if flag := d.Flag(); flag != "" && !slices.Contains(flags[d.Verdict], flag) {
			flags[d.Verdict] = append(flags[d.Verdict], flag)
		}
	}
	if egress.Omitted > 0 {
		log = append(log, []string{"", "", "(others)", strconv.FormatInt(egress.Omitted, 10), "", "the log is full"})
	}
	summary := slices.DeleteFunc([][]string{
		{"allowed now", strings.Join(egress.Allow, ", ")},
		{"denied now", strings.Join(egress.Deny, ", ")},
		{"to allow what it used", strings.Join(flags[api.Allowed], " ")},
		{"to allow what was denied", strings.Join(flags[api.Denied], " ")},
	}, func(row []string) bool { return row[1] == "" })
	if err := printTable(w, log); err != nil || len(summary) == 0 {
		return err
	}
	fmt.Fprintln(w)
	return printTable(w, summary)
}

// showDenials says what a session could not reach, and how to allow it.
func (a *app) showDenials(decisions []api.EgressDecision) {
	decisions = slices.DeleteFunc(decisions, func(d api.EgressDecision) bool { return slices.Contains(a.chatter, d.Host) })
	for _, d := range decisions[:min(len(decisions), maxDenials)] {
		a.notice("%s", d)
	}
	if more := len(decisions) - maxDenials; more > 0 {
		a.notice("and %d more; `airlock egress` lists them for a session that is kept", more)
	}
}

// explainFailure shows the denials since a moment, which may be why something failed.
func (a *app) explainFailure(ctx context.Context, c *client.Client, session string, since time.Time) {
	if egress, err := c.Egress(ctx, session); err == nil { // the failure itself matters more
		a.showDenials(slices.DeleteFunc(egress.Refused(), func(d api.EgressDecision) bool { return d.Last.Before(since) }))
	}
}

// restoreCredentials gives a session the credentials that its server lost in a restart. Since the
// server says which variables to send, only the user's own server gets them unasked.
func (a *app) restoreCredentials(ctx context.Context, c *client.Client, session string) error {
	info, err := c.Session(ctx, session)
	if err != nil || len(info.MissingCredentials) == 0 {
		return err
	}
	missing := info.MissingCredentials
	if a.remoteName() == "" && info.Owner == plan.Operator.User {
		var values map[string]string
		if values, missing = ownVariables(missing); len(values) > 0 {
			err = a.supplyUnasked(ctx, c, info, values)
		}
	}
	for _, name := range missing {
		a.notice("the server has restarted and no longer holds %s: export it and run `airlock egress %s --credential %s`", name, session, name)
	}
	return err
}

// supplyUnasked leaves out a model key that the environment means for another address than the session's.
func (a *app) supplyUnasked(ctx context.Context, c *client.Client, session api.Session, values map[string]string) error {
	egress, err := c.Egress(ctx, session.ID)
	if err != nil {
		return err
	}
	for _, route := range egress.Models {
		same := func(own api.ModelRoute) bool { return own.Protocol == route.Protocol && baseURL(own) == baseURL(route) }
		if name := route.KeyName(); values[name] != "" && !same(ownRoute(route.Protocol, "")) && !slices.ContainsFunc(a.routes, same) {
			delete(values, name)
			a.notice("the server has restarted, and your %[1]s was not sent, since it may be for another address than the session's: "+
				"set %[2]s=%[3]s, or run `airlock egress %[4]s --credential %[1]s`",
				name, model.BaseURLVariable(route.Protocol), baseURL(route), cmp.Or(session.Name, session.ID))
		}
	}
	if len(values) == 0 {
		return nil
	}
	return c.SupplyCredentials(ctx, session.ID, values)
}

func baseURL(route api.ModelRoute) string {
	return strings.TrimRight(cmp.Or(route.Upstream, route.Protocol.Vendor()), "/")
}

func ownVariables(names []string) (values map[string]string, unset []string) {
	values = map[string]string{}
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			values[name] = value
		} else {
			name, _, _ = strings.Cut(name, "=") // what follows would be the secret
			unset = append(unset, name)
		}
	}
	return values, unset
}

// modelRoutes reads each PROTOCOL[@URL]. A route has the user's key if that is set, and otherwise asks for the profile's.
func modelRoutes(flags, tools []string) (routes []api.ModelRoute) {
	for _, text := range flags {
		protocol, upstream, _ := strings.Cut(text, "@")
		route := ownRoute(api.ModelProtocol(strings.ToLower(protocol)), upstream)
		route.Tools = tools
		routes = append(routes, route)
	}
	return routes
}

func spending(session api.Session) string {
	if len(session.Spend) == 0 && session.Budget == 0 {
		return ""
	}
	var total api.ModelUsage
	for _, usage := range session.Spend {
		total.Add(usage)
	}
	text := fmt.Sprintf("$%.2f", total.Dollars)
	if session.Budget > 0 {
		text += fmt.Sprintf(" of $%.2f", session.Budget)
	}
	return fmt.Sprintf("%s in %d model calls, %d tokens in, %d out", text, total.Calls, total.InputTokens+total.CacheReadTokens+total.CacheWriteTokens, total.OutputTokens)
}
