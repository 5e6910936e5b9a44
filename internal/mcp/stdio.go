package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tool"
)

const (
	maxLine = 64 << 20
	// maxCalls bounds the tool calls in flight. More wait, while other messages pass.
	maxCalls = 64
)

// Relay is the stdio transport. It passes each line to a server's endpoint.
type Relay struct {
	Client  *client.Client
	Profile string           // stands in for the session until a tool is called
	Session *Pending[string] // its id

	writing sync.Mutex
	calls   sync.Map // a request's id to its context.CancelFunc
}

// Serve relays until in has ended and all is answered, or until ctx ends.
func (r *Relay) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	send := func(answer []byte) {
		r.writing.Lock()
		defer r.writing.Unlock()
		if len(answer) > 0 && ctx.Err() == nil {
			if _, err := out.Write(append(bytes.TrimSpace(answer), '\n')); err != nil {
				stop(err)
			}
		}
	}
	finished := make(chan error, 1)
	go func() { finished <- r.read(ctx, in, send) }() // a read of stdin cannot be interrupted, so this may outlive Serve
	select {
	case err := <-finished:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Relay) read(ctx context.Context, in io.Reader, send func([]byte)) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	slots := make(chan struct{}, maxCalls)
	peer := client.MCPPeer{Profile: r.Profile}
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		line := bytes.Clone(bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff"))))
		m, refusal := parse(line)
		switch {
		case len(line) == 0:
		case refusal != nil:
			send(refusal)
		case m.Method == methodCancelled: // hanging up on the server ends the call there
			if cancel, ok := r.calls.Load(string(m.Params.RequestID)); ok {
				cancel.(context.CancelFunc)()
			}
		case m.ID == nil:
		case m.Method == methodCall:
			ctx, cancel := context.WithCancel(ctx)
			r.calls.Store(string(m.ID), cancel)
			caller := peer
			answering.Go(func() {
				defer cancel()
				slots <- struct{}{}
				answer := r.call(ctx, caller, m, line)
				<-slots
				if r.calls.Delete(string(m.ID)); ctx.Err() == nil {
					send(answer)
				}
			})
		default:
			answer, err := r.Client.MCP(ctx, &peer, line)
			if err != nil {
				answer = m.failure(codeInternal, fault.Describe(err))
			}
			send(answer)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fault.New(fault.TooLarge, "a message is over the limit of %s", api.Size(maxLine)).Fix("send large content with `airlock cp`")
	}
	return lines.Err()
}

func (r *Relay) call(ctx context.Context, peer client.MCPPeer, m message, line []byte) (answer []byte) {
	var err error
	if peer.Session, err = r.Session.Await(ctx); err == nil {
		answer, err = r.Client.MCP(ctx, &peer, line)
	}
	if err != nil {
		return m.toolResult(tool.Refusal(err))
	}
	return answer
}
