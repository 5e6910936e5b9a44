package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/airlock-run/airlock/api"
)

const (
	// The keys that detach are Ctrl-P, then Ctrl-Q.
	detachFirst, detachSecond = 0x10, 0x11
	// detachWindow is how long a Ctrl-P is held back before it counts as typed for the command.
	detachWindow = time.Second
	// detachPatience is how long a detach waits for earlier keys to arrive, as the server may be away.
	detachPatience = 3 * time.Second
)

// terminalSize returns the size of this process's terminal, or a usual one.
func terminalSize() api.TerminalSize {
	for _, file := range []*os.File{os.Stdout, os.Stdin, os.Stderr} {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil && cols > 0 && rows > 0 {
			return api.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return api.TerminalSize{Rows: 24, Cols: 80}
}

// openInput returns what to feed the command. Between two terminals, keys pass
// through untouched until restore is called, and detached hears of the detach keys.
func (f *foreground) openInput(ctx context.Context, detached func()) (_ io.Reader, restore func(), _ error) {
	stdin := f.app.stdin
	if !f.process.Terminal || !isTerminal(stdin) {
		return stdin, func() {}, nil
	}
	before, err := term.MakeRaw(int(stdin.Fd()))
	if err != nil {
		return nil, nil, fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	restore = func() { _ = term.Restore(int(stdin.Fd()), before) }
	if !f.owned {
		f.resize(ctx)
	}
	if !f.detachable {
		return stdin, restore, nil
	}
	return untilDetached(stdin, detached), restore, nil
}

// resize gives the command's terminal, if this process types on one, the size of ours.
func (f *foreground) resize(ctx context.Context) {
	if f.process.Terminal && f.input {
		_ = f.client.Resize(ctx, f.session, f.process.ID, terminalSize()) // if this fails, so does the output
	}
}

// untilDetached passes keys on, and fails with errDetached at the detach keys.
func untilDetached(keys io.Reader, detached func()) io.Reader {
	passed, pass := io.Pipe()
	go func() {
		filter := &detachFilter{out: pass}
		_, err := io.Copy(filter, keys)
		if err == nil { // the terminal has gone, which is no reason to end the shell's input
			err = errDetached
		}
		if pass.CloseWithError(err); errors.Is(err, errDetached) {
			detached()
		}
	}()
	return passed
}

type detachFilter struct {
	out io.Writer

	mu   sync.Mutex
	held *time.Timer // set while a Ctrl-P is held back
}

func (d *detachFilter) Write(keys []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	pending := keys
	if d.held != nil {
		d.held.Stop()
		d.held, pending = nil, append([]byte{detachFirst}, keys...)
	}
	pending, _, detached := bytes.Cut(pending, []byte{detachFirst, detachSecond})
	if last := len(pending) - 1; !detached && last >= 0 && pending[last] == detachFirst {
		pending, d.held = pending[:last], time.AfterFunc(detachWindow, d.release)
	}
	if len(pending) > 0 {
		if _, err := d.out.Write(pending); err != nil {
			return 0, err
		}
	}
	if detached {
		return 0, errDetached
	}
	return len(keys), nil
}

func (d *detachFilter) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held != nil {
		d.held = nil
		_, _ = d.out.Write([]byte{detachFirst})
	}
}
