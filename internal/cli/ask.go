package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

// maxPromptInput is more than the server takes, so that its refusal is the one that is shown.
const maxPromptInput = 2 << 20

// conversation is the client's side of one or more turns.
type conversation struct {
	*app
	server     *client.Client
	request    api.TurnRequest
	approveAll bool
	quiet      bool // print nothing on stdout
	input      func() <-chan string
}

func (a *app) newConversation(cmd *cobra.Command) *conversation {
	v := &conversation{app: a}
	v.input = sync.OnceValue(func() <-chan string {
		lines := make(chan string)
		go func() { // a read of stdin cannot be interrupted, so this ends with the program
			defer close(lines)
			scanner := bufio.NewScanner(a.stdin)
			for scanner.Buffer(nil, maxPromptInput); scanner.Scan(); {
				lines <- strings.TrimRightFunc(strings.TrimPrefix(scanner.Text(), "\ufeff"), unicode.IsSpace)
			}
			if err := scanner.Err(); err != nil {
				a.notice("read the input: %s", err)
			}
		}()
		return lines
	})
	cmd.Flags().BoolVarP(&v.approveAll, "yes", "y", false, "approve every tool call that the profile asks about")
	return v
}

func (v *conversation) registerStart(cmd *cobra.Command) {
	cmd.Flags().StringVar(&v.request.Profile, "profile", "", "without a session, use the server's profile `NAME`")
	cmd.Flags().BoolVar(&v.request.Fresh, "new", false, "start a new conversation in the session")
	cmd.Flags().StringVar(&v.request.Previous, "continue", "", "continue the conversation that ended with `TURN`")
}

// begin names the session, if args has one.
func (v *conversation) begin(ctx context.Context, c *client.Client, args []string) error {
	if v.server = c; len(args) == 0 {
		return nil
	}
	v.request.Session = args[0]
	return v.restoreCredentials(ctx, c, args[0])
}

func (a *app) askCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ask [flags] [SESSION] PROMPT",
		Short: "Have the server's model work on a prompt",
		Long: `Have the server's model work on a prompt, with tools that act in SESSION. Without
SESSION it can only run code, in an empty sandbox of its own. PROMPT - reads stdin.
Its words go to stdout and its tool calls to stderr. Ctrl-C cancels the turn.`,
		Example:           "  airlock ask dev 'fix the failing test'\n  airlock ask 'how many primes are below a million?'",
		Args:              arguments("PROMPT", "[PROMPT]"),
		ValidArgsFunction: a.completeSession,
	}
	v := a.newConversation(cmd)
	v.registerStart(cmd)
	asJSON := jsonFlag(cmd)
	detach := cmd.Flags().BoolP("detach", "d", false, "print the turn's id, and leave it running")
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		ctx, prompt := cmd.Context(), args[len(args)-1]
		if prompt == "-" {
			text, err := io.ReadAll(io.LimitReader(a.stdin, maxPromptInput))
			if err != nil {
				return fmt.Errorf("read the prompt: %w", err)
			}
			prompt = strings.TrimPrefix(string(text), "\ufeff")
		} else if len(args) == 1 && len(strings.Fields(prompt)) == 1 {
			if _, err := c.Session(ctx, prompt); err == nil {
				return fault.New(fault.Invalid, "%q is a session, and the prompt is missing", prompt).Fix("add one, or - to read it from standard input")
			}
		}
		if err := v.begin(ctx, c, args[:len(args)-1]); err != nil {
			return err
		}
		turn, err := v.start(ctx, prompt)
		switch {
		case err != nil:
			return err
		case *detach && *asJSON:
			return printJSON(a.stdout, turn)
		case *detach:
			_, err = fmt.Fprintln(a.stdout, turn.ID)
			return err
		}
		v.quiet = *asJSON
		if turn, err = v.follow(ctx, turn.ID); err != nil {
			return v.abandon(ctx, turn.ID, err)
		}
		if *asJSON {
			if turn, err = c.Turn(ctx, turn.ID); err != nil {
				return err
			}
			err = printJSON(a.stdout, turn)
		}
		return cmp.Or(err, outcomeOf(turn))
	})
	return cmd
}

// start is not interrupted, so that no turn is left running whose id is unknown.
func (v *conversation) start(ctx context.Context, prompt string) (api.Turn, error) {
	v.request.Prompt = prompt
	return v.server.StartTurn(context.WithoutCancel(ctx), v.request)
}

// abandon cancels a turn that the user has interrupted or stopped reading, and returns why it could not be followed.
func (v *conversation) abandon(ctx context.Context, id string, cause error) error {
	if ctx.Err() == nil && !isClosedPipe(cause) {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupPatience)
	defer cancel()
	if err := v.server.CancelTurn(ctx, id); err != nil {
		v.notice("turn %s may still be running: %s", id, err)
	} else {
		v.notice("the turn was cancelled")
	}
	return cause
}

func outcomeOf(turn api.Turn) error {
	switch {
	case turn.Status == api.TurnCancelled:
		return fault.New(fault.Conflict, "turn %s was cancelled", turn.ID)
	case turn.Error != nil:
		return turn.Error
	}
	return nil
}

// follow shows a turn and asks for its approvals. It returns the turn as it ended, or at least its id.
func (v *conversation) follow(ctx context.Context, id string) (api.Turn, error) {
	view := turnView{app: v.app, quiet: v.quiet}
	defer view.endLine()
	defer v.busy("")
	v.busy("waiting for the model")
	for event, err := range v.server.TurnEvents(ctx, id) {
		if err == nil {
			err = view.show(event)
		}
		if err == nil && event.Type == api.TurnApproval {
			err = v.decide(ctx, id, *event.Call)
		}
		if err != nil {
			return api.Turn{ID: id}, err
		}
		if event.Type == api.TurnEnded {
			return *event.Turn, nil
		}
	}
	return api.Turn{ID: id}, nil
}

func (v *conversation) decide(ctx context.Context, id string, call api.ToolCall) error {
	// A request may have been decided already, if this client came late.
	turn, err := v.server.Turn(ctx, id)
	waiting := slices.IndexFunc(turn.Calls, func(c api.ToolCall) bool { return c.Result == nil })
	if err != nil || turn.Status != api.TurnWaiting || waiting < 0 || turn.Calls[waiting].ID != call.ID {
		return err
	}
	approval := api.Approval{Call: call.ID, Approve: v.approveAll}
	if !approval.Approve {
		v.busy("")
		fmt.Fprintf(v.stderr, "%s\nAllow this? [y/N] ", printableLines(describeCall(call, "\n")))
		select {
		case answer, answered := <-v.input():
			switch word := strings.ToLower(strings.TrimSpace(answer)); {
			case !answered:
				fmt.Fprintln(v.stderr, "no (there is no input; --yes approves every call)")
			case word == "y" || word == "yes":
				approval.Approve = true
			case word != "" && word != "n" && word != "no": // it may have been meant as the next prompt
				fmt.Fprintf(v.stderr, "no (%.60q was taken as the answer; --yes approves every call)\n", answer)
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := v.server.Approve(ctx, id, approval); !fault.Is(err, fault.Conflict) && !fault.Is(err, fault.Unavailable) {
		return err
	}
	return nil // the turn has moved on, or will ask again
}
