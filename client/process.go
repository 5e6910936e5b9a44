package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"github.com/airlock-run/airlock/api"
)

// Exec runs a command to its end and returns what it printed. Cancelling ctx ends the command.
func (c *Client) Exec(ctx context.Context, session string, exec api.ExecRequest) (api.ExecResult, error) {
	return c.call[api.ExecResult](ctx, request{method: http.MethodPost, path: sessionPath(session, "exec"), json: exec})
}

// Start runs a command in the background. Attach reads its output.
func (c *Client) Start(ctx context.Context, session string, command api.Command) (api.Process, error) {
	return c.call[api.Process](ctx, request{method: http.MethodPost, path: sessionPath(session, "processes"), json: command})
}

// Processes lists the running commands and the latest finished ones, in order of start.
func (c *Client) Processes(ctx context.Context, session string) ([]api.Process, error) {
	return c.call[[]api.Process](ctx, request{method: http.MethodGet, path: sessionPath(session, "processes")})
}

// Signal sends a Linux signal to a command's process group.
func (c *Client) Signal(ctx context.Context, session, process string, signal int) error {
	return c.send(ctx, request{method: http.MethodPost, path: sessionPath(session, "processes", process, "signal"), json: api.SignalRequest{Signal: signal}})
}

// Cancel returns once all of a command's processes are gone, its daemons included.
func (c *Client) Cancel(ctx context.Context, session, process string) error {
	return c.send(ctx, request{method: http.MethodPost, path: sessionPath(session, "processes", process, "cancel")})
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, session, process string, size api.TerminalSize) error {
	return c.send(ctx, request{method: http.MethodPut, path: sessionPath(session, "processes", process, "terminal"), json: size})
}

// Input writes up to api.MaxInput bytes to a command's standard input, and waits
// until the command takes them. On a terminal, closeAfter types Ctrl-D.
//
// It waits for a server that is restarting. If the connection breaks while the
// bytes are under way it fails, since some of them may have arrived.
func (c *Client) Input(ctx context.Context, session, process string, data []byte, closeAfter bool) error {
	for lost := new(outage); ; {
		err := c.send(ctx, request{
			method: http.MethodPost,
			path:   sessionPath(session, "processes", process, "input"),
			query:  url.Values{"close": {strconv.FormatBool(closeAfter)}},
			body:   bytes.NewReader(data),
		})
		if !errors.Is(err, errNotTaken) {
			return err
		}
		if err := lost.wait(ctx, err); err != nil {
			return err
		}
	}
}

// Feed copies r to a command's standard input, and closes that at r's end.
// Cancelling ctx ends Feed at once, but cannot end a Read of r that is blocked.
func (c *Client) Feed(ctx context.Context, session, process string, r io.Reader) error {
	return c.feed(ctx, session, process, r, false)
}

// Type is Feed for a person at a terminal, who sees what arrives: it goes on
// after losing the keys that were under way when a connection broke.
func (c *Client) Type(ctx context.Context, session, process string, keys io.Reader) error {
	return c.feed(ctx, session, process, keys, true)
}

func (c *Client) feed(ctx context.Context, session, process string, r io.Reader, mayLose bool) error {
	const (
		chunkSize = 64 << 10
		readAhead = api.MaxInput/chunkSize - 1 // what is read during one call travels together in the next
	)
	type chunk struct {
		data []byte
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	chunks := make(chan chunk, readAhead)
	buffers := sync.Pool{New: func() any { return new([chunkSize]byte) }}
	go func() {
		for ctx.Err() == nil {
			buffer := buffers.Get().(*[chunkSize]byte)
			n, err := r.Read(buffer[:])
			select {
			case chunks <- chunk{buffer[:n], err}:
			case <-ctx.Done():
			}
			if err != nil {
				return
			}
		}
	}()
	var batch chunk
	add := func(next chunk) {
		batch = chunk{append(batch.data, next.data...), next.err}
		buffers.Put((*[chunkSize]byte)(next.data[:chunkSize]))
	}
	for {
		select {
		case first := <-chunks:
			add(first)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		for range len(chunks) {
			add(<-chunks)
		}
		ended := errors.Is(batch.err, io.EOF)
		err := c.Input(ctx, session, process, batch.data, ended)
		if ended || err != nil && (!mayLose || !errors.Is(err, errNoAnswer)) {
			return err
		}
		if batch.err != nil {
			return batch.err
		}
		if batch.data = batch.data[:0]; err != nil {
			batch.data = nil // a failed call may still be reading it
		}
	}
}
