package process

import (
	"context"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// Register adds the methods for commands.
func (t *Table) Register(routes wire.Routes) {
	wire.Start.Handle(routes, func(_ context.Context, command api.Command) (api.Process, error) {
		p, _, err := t.start(command, false)
		if err != nil {
			return api.Process{}, err
		}
		return p.describe(), nil
	})
	wire.Run.HandleStream(routes, func(ctx context.Context, command api.Command, accept func(api.Process) *wire.Stream) error {
		p, output, err := t.start(command, true)
		if err == nil {
			p.stream(ctx, output, false, accept)
		}
		return err
	})
	wire.Attach.HandleStream(routes, t.attach)
	wire.Input.HandleStream(routes, t.input)
	wire.Signal.Handle(routes, func(_ context.Context, request wire.Signalling) (wire.None, error) {
		return wire.None{}, t.with(request.ID, func(p *process) error { return p.signal(request.Signal) })
	})
	wire.Resize.Handle(routes, func(_ context.Context, request wire.Resizing) (wire.None, error) {
		return wire.None{}, t.with(request.ID, func(p *process) error { return p.resize(request.Size) })
	})
	wire.Cancel.Handle(routes, func(_ context.Context, id string) (wire.None, error) {
		return wire.None{}, t.with(id, func(p *process) error {
			err := p.end(cancelled)
			if err == nil {
				<-p.done
			}
			return err
		})
	})
	wire.Wait.Handle(routes, t.wait)
	wire.Listening.Handle(routes, func(_ context.Context, id string) (bool, error) {
		p, err := t.find(id)
		return err == nil && p.listening(), err
	})
	wire.Processes.Handle(routes, func(context.Context, wire.None) (list wire.List[api.Process], _ error) {
		for _, p := range t.snapshot() {
			list = append(list, p.describe())
		}
		return list, nil
	})
	wire.KillAll.Handle(routes, func(context.Context, wire.None) (wire.None, error) {
		return wire.None{}, t.KillAll()
	})
}

func (t *Table) with(id string, action func(*process) error) error {
	p, err := t.find(id)
	if err != nil {
		return err
	}
	return action(p)
}

func (t *Table) attach(ctx context.Context, request wire.Attachment, accept func(api.Process) *wire.Stream) error {
	if request.Offset < 0 {
		return fault.New(fault.Invalid, "the offset %d is negative", request.Offset).Fix("use 0 to read from the start")
	}
	return t.with(request.ID, func(p *process) error {
		p.stream(ctx, p.log.attach(request.Offset, request.Follow), request.Peek, accept)
		return nil
	})
}

func (p *process) stream(ctx context.Context, output *reader, peek bool, accept func(api.Process) *wire.Stream) {
	info := p.describe()
	info.Offset = output.offset
	stream := accept(info)
	switch finished := output.copyTo(ctx, stream.WriteFrame); {
	case peek:
	case finished:
		p.delivered.Store(true)
	case !output.early:
		output.keepPlace(stream.Peer().Done())
		return
	}
	output.close()
}

func (t *Table) input(ctx context.Context, request wire.Feed, accept func(wire.None) *wire.Stream) error {
	return t.with(request.ID, func(p *process) error {
		if p.streams.input == nil {
			return fault.New(fault.Conflict, "process %s has no standard input", request.ID).Fix("start it with stdin open")
		}
		stream := accept(wire.None{})
		stream.Conclude(p.feed(ctx, stream, request.Close))
		return nil
	})
}

func (t *Table) wait(ctx context.Context, id string) (api.Exit, error) {
	p, err := t.find(id)
	if err != nil {
		return api.Exit{}, err
	}
	select {
	case <-p.done:
		return *p.describe().Exit, nil
	case <-ctx.Done():
		return api.Exit{}, context.Cause(ctx)
	}
}
