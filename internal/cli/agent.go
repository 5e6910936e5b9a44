package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/harness"
)

// agentRun is one use of the agent command.
type agentRun struct {
	session  requestFlags
	creation []*pflag.Flag // those that only a new session can have
	flags    commandFlags
	results  resultFlags

	followed, settings   string
	instructions, skills []string
	detach, discard      bool

	agent   harness.Agent
	request api.AgentRequest
	given   api.ManagedFiles
}

func (a *app) agentCommand() *cobra.Command {
	var r agentRun
	cmd := &cobra.Command{
		Use:   "agent " + strings.Join(harness.Names(), "|") + " [PROMPT] [flags] [-- AGENT-FLAGS...]",
		Short: "Run a coding agent on a copy of the project, with no network and without its key",
		Long: `Copy the project into a new sandbox, set it up and run your installation of a coding
agent there. It asks for no permissions, reaches only its model, and never holds
your ANTHROPIC_API_KEY or OPENAI_API_KEY. The session is kept, for diff, apply and
further prompts.

With a PROMPT, or one on standard input, the agent works until it is done. Without,
or with -t, it is interactive, and Ctrl-P Ctrl-Q detaches.`,
		Example: `  airlock agent claude 'fix the flaky test' && airlock diff
  airlock agent codex --name fix --setup 'npm ci' --budget 5 'upgrade eslint'
  airlock agent codex --session fix 'now update the changelog'
  airlock agent pi --instructions ~/AGENTS.md --skill ~/skills`,
		Args:      cobra.ArbitraryArgs, // check tells them from those after --
		ValidArgs: harness.Names(),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if err := r.check(a, cmd, args); err != nil {
				return err
			}
			if r.followed != "" {
				return r.followUp(cmd.Context(), a, c)
			}
			return r.begin(cmd.Context(), a, c)
		}),
	}
	flags := cmd.Flags()
	r.session.register(cmd)
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "budget" {
			r.creation = append(r.creation, flag)
		}
	})

	flags.StringVarP(&r.followed, "session", "s", "", "continue the conversation in `SESSION`")
	flags.BoolVar(&r.request.Fresh, "fresh", false, "with --session, begin a new conversation over the same files")
	flags.BoolVarP(&r.detach, "detach", "d", false, "leave the agent running and print the session's id")
	flags.StringVar(&r.request.Model, "model", "", "have the agent use the model `NAME`, also for later prompts")
	flags.StringArrayVar(&r.instructions, "instructions", nil, "give the agent `FILE` as its user's CLAUDE.md or AGENTS.md (repeatable)")
	flags.StringArrayVar(&r.skills, "skill", nil, "give it the skill in `DIR`, or each of the skills there (repeatable)")
	flags.Func("settings", "give it the settings in `FILE`, in its own format", func(name string) error {
		r.settings, r.given.Settings = name, map[string]string{}
		return nil
	})
	r.flags.register(cmd)
	r.results.register(cmd)
	flags.BoolVar(&r.discard, "rm", false, "remove the session afterwards, even if it holds changes")
	_ = cmd.RegisterFlagCompletionFunc("session", func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return a.completeSession(cmd, nil, typed)
	})
	return cmd
}

// check reads the arguments and the user's files, before anything is started.
func (r *agentRun) check(a *app, cmd *cobra.Command, args []string) (err error) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args, r.request.Args = args[:dash], args[dash:]
	}
	if len(args) == 0 {
		return fault.New(fault.Invalid, "the agent is missing").Fix("write `%s`", cmd.UseLine())
	}
	r.request.Agent, r.request.Prompt = args[0], strings.Join(args[1:], " ")
	if r.agent, err = harness.CheckRequest(r.request); err != nil {
		return err
	}
	prompted := strings.TrimSpace(r.request.Prompt) != ""
	r.flags.terminal = r.flags.terminal || !prompted && isTerminal(a.stdin)
	if r.request.Interactive = r.flags.terminal; r.request.Interactive {
		a.chatter = r.agent.Chatter
	}
	misplaced := slices.IndexFunc(r.creation, func(flag *pflag.Flag) bool { return flag.Changed })
	switch {
	case len(args) > 2:
		return fault.New(fault.Invalid, "%q is one argument too many", args[2]).Fix("put the prompt in quotes")
	case !prompted && (len(args) > 1 || !r.flags.terminal && (r.detach || !a.hasInput())):
		return fault.New(fault.Invalid, "the prompt is missing or empty").Fix("give one, or run this on a terminal")
	case r.detach && (r.discard || r.results.bringsWork() || r.results.result != ""):
		return fault.New(fault.Invalid, "--detach does not wait for results").Fix("use `airlock diff`, `apply` and `rm` once the agent is done")
	case r.followed != "" && misplaced >= 0:
		return fault.New(fault.Invalid, "--%s shapes a new session, and --session continues one", r.creation[misplaced].Name).
			Fix("leave out one of them; `airlock egress` changes what a session may reach")
	}
	if err := r.results.check(); err != nil {
		return err
	}
	sources := harness.Sources{Instructions: r.instructions, Skills: r.skills}
	if r.given.Settings != nil {
		sources.Settings = map[string]string{r.agent.Name: r.settings}
	}
	r.given, err = sources.Read()
	return err
}

func (r *agentRun) begin(ctx context.Context, a *app, c *client.Client) error {
	r.session.agent = r.agent.Name
	r.session.complete = func(request *api.CreateRequest) error { return r.addRoute(ctx, a, c, request) }
	request, err := r.session.build(ctx, a)
	if err != nil {
		return r.deliver(ctx, a, c, outcome{err: err}, time.Time{})
	}
	// An agent that nobody can return to must not go on spending after this program is killed.
	request.Retention.Transient = !r.detach && !r.flags.terminal

	o := outcome{request: request, command: []string{r.agent.Name}}
	var command api.Command
	if o.session, o.setupLog, o.err = a.create(ctx, c, request); o.err == nil {
		if command, o.err = r.prepare(ctx, a, c, o.session.ID); o.err != nil {
			_ = c.Remove(context.WithoutCancel(ctx), o.session.ID, true) // it holds no work; if this fails, end says why
		}
	}
	if o.err == nil {
		if r.work(ctx, a, c, command, &o); o.exit == nil && o.err == nil {
			return nil
		}
	}
	err = r.deliver(ctx, a, c, o, time.Time{})
	if o.session.ID != "" {
		if ended := a.end(ctx, c, o.session.ID); ended.Kept && ended.Session.State != api.StateSetupFailed {
			r.sumUp(a, ended.Session)
		}
	}
	return err
}

func (r *agentRun) followUp(ctx context.Context, a *app, c *client.Client) error {
	if err := a.restoreCredentials(ctx, c, r.followed); err != nil {
		return err
	}
	if r.session.budget != 0 {
		if err := c.ChangeEgress(ctx, r.followed, api.EgressChange{Budget: r.session.budget}); err != nil {
			return err
		}
	}
	session, err := c.Session(ctx, r.followed)
	if err != nil {
		return err
	}
	if overBudget(session) {
		return fault.New(fault.Exhausted, "the budget of session %s is spent: %s", r.followed, spending(session)).Fix("pass a larger --budget")
	}
	if i := slices.IndexFunc(session.MissingCredentials, r.isKey); i >= 0 {
		return fault.New(fault.Conflict, "the agent cannot reach its model without %s", session.MissingCredentials[i]).Fix("supply it, then give the prompt again")
	}
	o := outcome{session: session, command: []string{r.agent.Name}}
	if r.results.apply || len(r.results.outputs) > 0 {
		// Results go to the directory that the user is in, and never to one that a server names.
		here, err := a.openProject("")
		if err != nil {
			return err
		}
		if o.request.Project = here.Dir; session.Project != "" && session.Project != here.Dir {
			return fault.New(fault.Invalid, "session %s is of the project %s", r.followed, session.Project).Fix("run this there")
		}
	}
	command, err := r.prepare(ctx, a, c, session.ID)
	if err != nil {
		return err
	}
	started := time.Now()
	if r.work(ctx, a, c, command, &o); o.exit == nil && o.err == nil {
		return nil
	}
	err = r.deliver(ctx, a, c, o, started)
	if o.exit != nil && o.exit.Reason != api.Cancelled { // which `airlock stop` does, and this would start the server again
		a.explainFailure(ctx, c, session.ID, started)
		if session, err := c.Session(ctx, session.ID); err == nil {
			r.sumUp(a, session)
		}
	}
	return err
}

// prepare replaces each kind of managed file that a flag names, and keeps the others.
func (r *agentRun) prepare(ctx context.Context, a *app, c *client.Client, session string) (api.Command, error) {
	a.busy("preparing " + r.agent.Name)
	defer a.busy("")
	if len(r.instructions)+len(r.skills)+len(r.given.Settings) > 0 {
		files, err := c.ManagedFiles(ctx, session)
		if err != nil {
			return api.Command{}, err
		}
		if len(r.instructions) > 0 {
			files.Instructions = r.given.Instructions
		}
		if len(r.skills) > 0 {
			files.Skills = r.given.Skills
		}
		settings := map[string]string{}
		maps.Copy(settings, files.Settings)
		maps.Copy(settings, r.given.Settings)
		files.Settings, r.request.Files = settings, &files
	}
	prepared, err := c.PrepareAgent(ctx, session, r.request)
	command := a.command(prepared.Argv, r.flags)
	maps.Copy(command.Env, prepared.Env)
	command.Tag, command.Exclusive = prepared.Tag, prepared.Exclusive
	// Agents read their input to its end before they begin, and a terminal's has none.
	command.Stdin = command.Stdin && !r.detach && (r.flags.terminal || !isTerminal(a.stdin))
	if colours := os.Getenv("COLORTERM"); r.flags.terminal && colours != "" {
		command.Env["COLORTERM"] = colours
	}
	return command, err
}

// work runs the agent. If that goes on without this program, the outcome has neither an exit nor an error.
func (r *agentRun) work(ctx context.Context, a *app, c *client.Client, command api.Command, o *outcome) {
	if !r.detach {
		o.exit, o.err = a.runInForeground(ctx, c, o.session.ID, command, r.flags.terminal)
		return
	}
	process, err := c.Start(ctx, o.session.ID, command)
	if o.err = err; err != nil || process.Pid == 0 {
		o.exit = process.Exit
		return
	}
	a.notice("%s is at work: follow it with `airlock attach %s %s`", r.agent.Name, cmp.Or(o.session.Name, o.session.ID), process.ID)
	_, _ = fmt.Fprintln(a.stdout, o.session.ID) // the notice has named it too
}

func (r *agentRun) deliver(ctx context.Context, a *app, c *client.Client, o outcome, started time.Time) error {
	err := o.err
	if err == nil {
		err = a.exitWith(o.exit)
	}
	undelivered := r.results.deliver(ctx, a, c, o)
	if r.discard && undelivered == nil && o.exit != nil {
		last, _ := c.Session(context.WithoutCancel(ctx), o.session.ID) // only for its cost
		undelivered = a.discard(ctx, c, o.session.ID, started)
		if spent := spending(last); spent != "" {
			a.notice("%s", spent)
		}
	}
	return cmp.Or(undelivered, err)
}

func overBudget(session api.Session) bool {
	return session.Budget > 0 && api.Dollars(session.Spend) >= session.Budget
}

func (r *agentRun) sumUp(a *app, session api.Session) {
	next := fmt.Sprintf("continue with `airlock agent %s --session %s`", r.agent.Name, cmp.Or(session.Name, session.ID))
	if overBudget(session) {
		next += " and a larger --budget"
	}
	if spent := spending(session); spent != "" {
		next = spent + "; " + next
	}
	a.notice("%s", next)
}
