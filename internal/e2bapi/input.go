package e2bapi

import (
	"bytes"
	"errors"
	"io"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// steer acts on a running command.
func (c *call) steer(s selection, act func(api.Process) error) (none, error) {
	process, err := c.process(s)
	if err != nil {
		return none{}, err
	}
	return none{}, act(process)
}

type inputRequest struct {
	selection
	Input struct {
		Stdin []byte `json:"stdin"`
		PTY   []byte `json:"pty"`
	} `json:"input"`
}

func (c *call) feed(p api.Process, request inputRequest) error {
	data, other := request.Input.Stdin, request.Input.PTY
	if p.Terminal {
		data, other = other, data
	}
	if other != nil {
		return fault.New(fault.Conflict, "a terminal takes only pty input, and any other command only stdin")
	}
	return c.guest.Input(c.ctx, p.ID, bytes.NewReader(data), false)
}

func sendInput(c *call, request inputRequest) (none, error) {
	return c.steer(request.selection, func(p api.Process) error { return c.feed(p, request) })
}

type inputEvent struct {
	Start selection     `json:"start"`
	Data  *inputRequest `json:"data"`
}

func streamInput(c *call, first inputEvent) error {
	_, err := c.steer(first.Start, func(p api.Process) error {
		for {
			var event inputEvent
			err := c.receive(&event)
			if err == nil && event.Data != nil {
				err = c.feed(p, *event.Data)
			}
			if err != nil {
				return err
			}
		}
	})
	if errors.Is(err, io.EOF) {
		return c.send(none{}, false)
	}
	return err
}

func closeStdin(c *call, request selection) (none, error) {
	return c.steer(request, func(p api.Process) error {
		if p.Terminal {
			return fault.New(fault.Conflict, "a terminal's input cannot be closed").Fix("send Ctrl-D, which is 0x04")
		}
		return c.guest.Input(c.ctx, p.ID, bytes.NewReader(nil), true)
	})
}

type updateRequest struct {
	selection
	PTY *terminal `json:"pty"`
}

func updateProcess(c *call, request updateRequest) (none, error) {
	return c.steer(request.selection, func(p api.Process) error {
		if request.PTY == nil {
			return nil
		}
		return c.guest.Resize(c.ctx, p.ID, request.PTY.Size)
	})
}

const (
	sigkill = 9
	sigterm = 15
)

// signal is an enum, and so comes by name or by number.
type signal int

func (s *signal) UnmarshalJSON(text []byte) error {
	*s = map[string]signal{`"SIGNAL_SIGKILL"`: sigkill, "9": sigkill, `"SIGNAL_SIGTERM"`: sigterm, "15": sigterm}[string(text)]
	return nil
}

type signalRequest struct {
	selection
	Signal signal `json:"signal"`
}

func sendSignal(c *call, request signalRequest) (none, error) {
	return c.steer(request.selection, func(p api.Process) error {
		switch {
		case request.Signal == 0:
			return fault.New(fault.Invalid, "the signal must be SIGKILL or SIGTERM")
		case request.Signal == sigkill && p.Terminal: // a signal would reach only its foreground job
			return c.guest.Cancel(c.ctx, p.ID)
		}
		err := c.guest.Signal(c.ctx, p.ID, int(request.Signal))
		if err == nil && request.Signal == sigkill { // so that the next listing lacks it
			_, err = c.guest.Wait(c.ctx, p.ID)
		}
		return err
	})
}
