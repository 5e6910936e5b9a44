package server

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// InProcess is part of the input of the routes about one process. huma reads only exported embedded structs.
type InProcess struct {
	Process string `path:"process" doc:"The process's id."`
}

type processBody[T any] struct {
	InProcess
	Body T
}

type outputInput struct {
	InProcess
	Offset int64 `query:"offset" minimum:"0" doc:"How many bytes of stdout and stderr to skip."`
	Follow bool  `query:"follow" doc:"Go on until the command ends."`
}

type feedInput struct {
	InProcess
	Close bool `query:"close" doc:"Close standard input afterwards. On a terminal, type Ctrl-D."`
}

func (s *Server) processRoutes() {
	const processes = "/v1/sessions/{session}/processes"
	frames := media{name: api.FrameContentType}

	s.handleJSON(route{id: "exec", pattern: "POST /v1/sessions/{session}/exec", summary: "Run a command to its end"},
		func(c *call, in *body[api.ExecRequest]) (api.ExecResult, error) {
			c.entry.Detail = program(in.Body.Command)
			return c.session.Exec(c.ctx, in.Body)
		})
	s.handle(route{
		id: "start-process", pattern: "POST " + processes, summary: "Start a command, and stream its output if Accept asks for frames",
		status: http.StatusCreated, gives: []media{jsonOf[api.Process](), frames},
	}, startProcess)
	s.handleJSON(route{id: "list-processes", pattern: "GET " + processes, summary: "List the running commands and the latest finished ones"},
		func(c *call, _ *none) ([]api.Process, error) {
			list, err := c.session.Processes(c.ctx)
			return orEmpty(list), err
		})
	s.handle(route{id: "read-output", pattern: "GET " + processes + "/{process}/output", summary: "Read a command's output from an offset", audit: auditAlways, gives: []media{frames}},
		func(c *call, in *outputInput) error {
			c.entry.Detail = in.Process
			output, err := c.session.Attach(c.ctx, in.Process, in.Offset, in.Follow)
			if err != nil {
				return err
			}
			defer output.Close()
			return c.sendOutput(output.Process, output.Next)
		})
	s.handle(route{id: "write-input", pattern: "POST " + processes + "/{process}/input", summary: "Write up to 4 MiB to a command's standard input", audit: auditNever, takes: bytesType}, feed)
	s.handle(route{id: "signal-process", pattern: "POST " + processes + "/{process}/signal", summary: "Signal a command's process group"},
		func(c *call, in *processBody[api.SignalRequest]) error {
			c.entry.Detail = in.Process
			return c.session.Signal(c.ctx, in.Process, in.Body.Signal)
		})
	s.handle(route{id: "cancel-process", pattern: "POST " + processes + "/{process}/cancel", summary: "End a command's whole process tree"},
		func(c *call, in *InProcess) error {
			c.entry.Detail = in.Process
			return c.session.Cancel(c.ctx, in.Process)
		})
	s.handle(route{id: "resize-terminal", pattern: "PUT " + processes + "/{process}/terminal", summary: "Resize a command's terminal", audit: auditNever},
		func(c *call, in *processBody[api.TerminalSize]) error {
			return c.session.Resize(c.ctx, in.Process, in.Body)
		})
}

// program is all of a command that the audit log may hold.
func program(command api.Command) string {
	if len(command.Argv) == 0 {
		return ""
	}
	return command.Argv[0]
}

func startProcess(c *call, in *body[api.Command]) error {
	c.entry.Detail = program(in.Body)
	if !c.accepts(api.FrameContentType) {
		process, err := c.session.Start(c.ctx, in.Body)
		if err != nil {
			return err
		}
		return c.reply(process)
	}
	output, err := c.session.Run(c.ctx, in.Body)
	if err != nil {
		return err
	}
	defer output.Close()
	return c.sendOutput(output.Process, output.Next)
}

// sendOutput passes each frame on as it comes.
func (c *call) sendOutput(process api.Process, next func() (api.Frame, error)) error {
	defer c.resumable()()
	w := c.stream(api.FrameContentType)
	for frame := api.JSONFrame(api.FrameStarted, process); ; {
		if _, err := frame.WriteTo(w); err != nil || frame.Type == api.FrameExit {
			return err
		}
		err := c.flush()
		if err != nil {
			return err
		}
		switch frame, err = next(); {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(c.explain(err), errDraining):
			return errDraining
		case err != nil:
			err = c.explain(err)
			_, _ = api.JSONFrame(api.FrameError, *api.ErrorOf(err)).WriteTo(w)
			return toldError{err}
		}
	}
}

var inputs = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// feed takes the whole body first, so that a body that breaks off reaches the command not at all.
func feed(c *call, in *feedInput) error {
	data := inputs.Get().(*bytes.Buffer)
	defer inputs.Put(data)
	data.Reset()
	data.Grow(int(min(max(c.request.ContentLength, 0), api.MaxInput)) + bytes.MinRead)
	if _, err := data.ReadFrom(io.LimitReader(c.request.Body, api.MaxInput+1)); err != nil {
		return fault.New(fault.Invalid, "read the input: %w", err)
	}
	if data.Len() > api.MaxInput {
		return fault.New(fault.TooLarge, "the input is over the limit of %s for one call", api.Size(api.MaxInput)).Fix("send it in several calls")
	}
	return c.session.Input(c.ctx, in.Process, data, in.Close)
}
