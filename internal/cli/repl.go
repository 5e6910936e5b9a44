package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

const replHelp = `/undo  return the files and the conversation to before the last turn
/new   start a new conversation
/exit  leave, as does Ctrl-D
Ctrl-C cancels a turn. A line that ends in \ goes on in the next.`

func (a *app) replCommand() *cobra.Command {
	return a.repl(&cobra.Command{
		Use: "repl [flags] [SESSION]", Short: "Talk to the server's model, turn after turn",
		Example: "  airlock repl dev", Args: arguments("[SESSION]"), ValidArgsFunction: a.completeSession,
	})
}

func (a *app) remoteReplCommand() *cobra.Command {
	cmd := a.repl(&cobra.Command{
		Use: "repl [flags] NAME [SESSION]", Short: "Talk to a remote's model, turn after turn",
		Example: "  airlock remote repl team", Args: arguments("NAME", "[SESSION]"),
	})
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.remote = args[0]
		return run(cmd, args[1:])
	}
	return cmd
}

func (a *app) repl(cmd *cobra.Command) *cobra.Command {
	cmd.Long = cmd.Short + ". Each line is a prompt, as for ask.\n\n" + replHelp
	v := a.newConversation(cmd)
	v.registerStart(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if err := v.begin(cmd.Context(), c, args); err != nil {
			return err
		}
		return v.loop(cmd.Context())
	})
	return cmd
}

// loop takes prompts until the input ends. Without a terminal, the first failure ends it.
func (v *conversation) loop(ctx context.Context) error {
	interactive := term.IsTerminal(int(v.stdin.Fd()))
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	var interrupt atomic.Pointer[context.CancelFunc]
	if interactive {
		v.notice("type a prompt, or /help")
		defer v.signals.divert(func(signal syscall.Signal) {
			if cancel := interrupt.Load(); signal != syscall.SIGINT {
				leave(exitStatus(128 + signal))
			} else if cancel != nil {
				(*cancel)()
			}
		})()
	}
	for ctx.Err() == nil {
		step, cancel := context.WithCancel(ctx)
		interrupt.Store(&cancel)
		line, err := v.readPrompt(step, interactive)
		if err == nil {
			err = v.obey(step, line)
		}
		interrupted := step.Err() != nil
		switch cancel(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !interactive:
			return err
		case interrupted:
			fmt.Fprintln(v.stderr)
		case err != nil:
			v.report(err)
		}
	}
	return context.Cause(ctx)
}

func (v *conversation) readPrompt(ctx context.Context, interactive bool) (prompt string, _ error) {
	for mark := "> "; ; mark = ". " {
		if interactive {
			fmt.Fprint(v.stderr, mark)
		}
		select {
		case line, ok := <-v.input():
			line, more := strings.CutSuffix(line, `\`)
			if prompt += line; !ok && prompt == "" {
				return "", io.EOF
			} else if !more {
				return prompt, nil
			}
			prompt += "\n"
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
}

func (v *conversation) obey(ctx context.Context, line string) error {
	switch strings.TrimSpace(line) {
	case "":
		return nil
	case "/exit", "/quit":
		return io.EOF
	case "/help":
		_, err := fmt.Fprintln(v.stderr, replHelp)
		return err
	case "/new":
		v.request.Fresh, v.request.Previous = true, ""
		return nil
	case "/undo":
		return v.undoLatest(ctx)
	}
	turn, err := v.start(ctx, line)
	if err != nil {
		return err
	}
	v.request.Fresh, v.request.Previous = false, turn.ID
	if turn, err = v.follow(ctx, turn.ID); err != nil {
		return v.abandon(ctx, turn.ID, err)
	}
	return outcomeOf(turn)
}

func (v *conversation) undoLatest(ctx context.Context) error {
	if v.request.Session == "" {
		return fault.New(fault.Invalid, "only a session's turns can be undone").Fix("type /new to start again")
	}
	turns, err := v.server.Turns(ctx, api.TurnQuery{Session: v.request.Session})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(turns, func(t api.Turn) bool { return !t.Undone && t.Checkpoint != "" })
	if i < 0 {
		return fault.New(fault.NotFound, "there is no turn to undo")
	}
	return v.undoTurn(ctx, v.server, turns[i].ID)
}
