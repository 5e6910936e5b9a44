package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/interpreter"
	"github.com/airlock-run/airlock/internal/session"
)

const (
	// usualWait is well inside the minute that MCP clients give a call.
	usualWait      = 10 * time.Second
	commandTimeout = time.Hour
	codeTimeout    = 30 * time.Second
	stopPatience   = 5 * time.Second
	maxCommand     = 120 << 10 // Linux takes 128k in one argument
)

func seconds(n int, usual time.Duration) time.Duration {
	return cmp.Or(time.Duration(n)*time.Second, usual)
}

// timeout returns how long a run may take, if it asked for n seconds.
func (g *Gate) timeout(n int, usual time.Duration) api.Duration {
	if limit := g.Profile.Turns.RunTimeout.Std(); g.Scratch {
		return api.Duration(min(seconds(n, limit), limit))
	}
	return api.Duration(seconds(n, usual))
}

func checkSource(what, source string) error {
	if strings.TrimSpace(source) == "" || strings.ContainsRune(source, 0) {
		return invalid("the %s is empty or holds a NUL byte", what)
	}
	return nil
}

type runCommand struct {
	Command string `json:"command" doc:"A command line for bash."`
	Wait    int    `json:"wait_seconds,omitempty" minimum:"0" maximum:"50" doc:"Return a handle to poll if it runs for longer than this; 10 by default."`
	Timeout int    `json:"timeout_seconds,omitempty" minimum:"0" maximum:"86400" doc:"End it after this long; an hour by default."`
}

func (r *runCommand) admit(*Gate, *State) error {
	if len(r.Command) > maxCommand {
		return fault.New(fault.TooLarge, "the command is over the limit of %s", api.Size(maxCommand)).Fix("put it in a file")
	}
	return checkSource("command", r.Command)
}

func (r *runCommand) run(ctx context.Context, c *Call, out io.Writer) error {
	s, err := c.gate.Session(ctx)
	if err != nil {
		return err
	}
	// Waking may take long, and must not count as waiting for the command.
	lease, err := s.Use(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	output, err := s.Run(ctx, api.Command{Argv: session.Shell(r.Command), Timeout: c.gate.timeout(r.Timeout, commandTimeout), Tag: c.Tag})
	if err != nil {
		return err
	}
	return r.await(ctx, c, s, output, out)
}

// rejoin takes up the command that this call started under an earlier server.
func (r *runCommand) rejoin(ctx context.Context, c *Call, out io.Writer) (found bool, _ error) {
	s, err := c.gate.Session(ctx)
	if err != nil {
		return false, err
	}
	processes, err := s.Processes(ctx)
	i := slices.IndexFunc(processes, func(p api.Process) bool { return p.Tag == c.Tag })
	if i < 0 {
		return false, err
	}
	output, err := s.Attach(ctx, processes[i].ID, 0, true)
	if err != nil {
		return false, err
	}
	return true, r.await(ctx, c, s, output, out)
}

func (r *runCommand) await(ctx context.Context, c *Call, s *session.Session, output *session.Output, out io.Writer) error {
	wait := seconds(r.Wait, usualWait)
	if c.gate.Scratch { // it has no tool to poll with
		wait = c.gate.timeout(r.Timeout, 0).Std() + stopPatience
	}
	err := relay(ctx, s, output, wait, out)
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, ErrSuspended) { // nobody will learn its handle
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopPatience)
		defer cancel()
		_ = s.Cancel(ctx, output.Process.ID) // if this fails, its timeout ends it
	}
	return err
}

// cursors holds, for each command with a handle, how much of its output a model has seen.
type cursors struct{ sync.Map }

// relay copies output until its command ends or wait is over, says which, and closes output.
func relay(ctx context.Context, s *session.Session, output *session.Output, wait time.Duration, out io.Writer) error {
	defer output.Close()
	timer := time.AfterFunc(wait, output.Interrupt)
	defer timer.Stop()
	seen, id, offset := s.Local[cursors](), output.Process.ID, output.Process.Offset
	newline := ""
	for {
		frame, err := output.Next()
		switch {
		case err != nil && (ctx.Err() != nil || timer.Stop()):
			return err
		case err != nil:
			seen.Store(id, offset)
			_, err = fmt.Fprintf(out, "%s[still running, with the handle %q: call poll_command or stop_command]", newline, id)
			return err
		case frame.Type == api.FrameExit:
			seen.Delete(id)
			if exit := output.Exit; exit.Code != 0 {
				return failure(strings.TrimSuffix(fmt.Sprintf("exit code %d: %s", exit.Code, exit.Message), ": "))
			}
			_, err = fmt.Fprintf(out, "%s[exit code 0]", newline)
			return err
		case frame.Type == api.FrameGap:
			var gap int64
			_, _ = fmt.Sscan(string(frame.Payload), &gap) // the link has checked it
			offset += gap
			fmt.Fprintf(out, "%s[%d bytes left out]\n", newline, gap)
		case len(frame.Payload) > 0:
			offset += int64(len(frame.Payload))
			_, _ = out.Write(frame.Payload)
			if newline = "\n"; frame.Payload[len(frame.Payload)-1] == '\n' {
				newline = ""
			}
		}
	}
}

type pollCommand struct {
	Handle string `json:"handle" minLength:"1" maxLength:"100"`
	Wait   int    `json:"wait_seconds,omitempty" minimum:"0" maximum:"50" doc:"How long to wait for it to end; 10 by default."`
}

func (p *pollCommand) run(ctx context.Context, c *Call, out io.Writer) error {
	s, err := c.gate.Session(ctx)
	if err != nil {
		return err
	}
	seen, _ := s.Local[cursors]().Load(p.Handle)
	offset, _ := seen.(int64)
	output, err := s.Attach(ctx, p.Handle, offset, true)
	if err != nil {
		return err
	}
	return relay(ctx, s, output, seconds(p.Wait, usualWait), out)
}

type stopCommand struct {
	Handle string `json:"handle" minLength:"1" maxLength:"100"`
}

func (p *stopCommand) run(ctx context.Context, c *Call, out io.Writer) error {
	s, err := c.gate.Session(ctx)
	if err == nil {
		err = s.Cancel(ctx, p.Handle)
	}
	if err == nil {
		_, err = io.WriteString(out, "[stopped]")
	}
	return err
}

type runCode struct {
	Code     string       `json:"code" maxLength:"1000000"`
	Language api.Language `json:"language,omitempty" enum:"python,javascript,typescript,bash" doc:"python by default."`
	Timeout  int          `json:"timeout_seconds,omitempty" minimum:"0" maximum:"600" doc:"Interrupt it after this long; 30 by default. Long work belongs in run_command."`
}

func (r *runCode) admit(*Gate, *State) error { return checkSource("code", r.Code) }

func (r *runCode) run(ctx context.Context, c *Call, out io.Writer) error {
	s, err := c.gate.Session(ctx)
	if err != nil {
		return err
	}
	var thrown error
	request := api.CodeRequest{Code: r.Code, Language: r.Language, Timeout: c.gate.timeout(r.Timeout, codeTimeout)}
	err = interpreter.Run(ctx, s, request, func(event api.CodeEvent) error {
		text := event.Text
		switch event.Type {
		case api.CodeRestarted:
			text = "[" + text + "]\n"
		case api.CodeDisplayed:
			text = cmp.Or(event.Result.Formats["text/plain"], "[a result that is not text]") + "\n"
		case api.CodeFailed:
			text, thrown = event.Error.Traceback, failure(event.Error.Name+": "+event.Error.Value)
		}
		_, err := io.WriteString(out, text)
		return err
	})
	return cmp.Or(err, thrown)
}
