package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/disk"
)

// After the main process has ended, others that share its streams, such as a
// tee, may finish what they are doing, within these bounds.
const (
	settleTime  = 750 * time.Millisecond
	settleBytes = 2 << 20
)

// process is a command, running or finished.
type process struct {
	info       api.Process // never changes; Offset and Exit are the log's
	mark       uint64
	log        *outputLog
	streams    *stdio
	before     limitHits
	diskBefore disk.Reading

	reaped    atomic.Bool
	delivered atomic.Bool   // a reader got as far as the exit
	done      chan struct{} // closed once the log has the exit
	feeding   chan struct{} // held by the one that writes to standard input
	feeds     atomic.Int64  // how many have held it
	midLine   bool          // what was last written did not end a line; guarded by feeding

	ending  sync.Mutex // held while the tree is being killed
	verdict *api.Exit  // why it was; guarded by ending
}

func (p *process) describe() api.Process {
	info := p.info
	info.Offset, _, info.Exit = p.log.state()
	return info
}

// end kills the command's whole tree. The first verdict stands.
func (p *process) end(verdict api.Exit) error {
	p.ending.Lock()
	defer p.ending.Unlock()
	if p.info.Pid == 0 {
		return nil
	}
	p.sentence(verdict)
	return exterminate(p.tree)
}

// limitTime ends the command once it has had its time. The clock runs on through
// a freeze, so time is counted in steps, and one that overran counts for little more.
func (p *process) limitTime(timeout api.Duration) {
	const step = 500 * time.Millisecond
	for left := timeout.Std(); left > 0; {
		began, wait := time.Now(), min(left, step)
		select {
		case <-p.done:
			return
		case <-time.After(wait):
			left -= min(time.Since(began), 2*wait)
		}
	}
	if !p.reaped.Load() {
		_ = p.end(timedOut(timeout))
	}
}

// sentence is called with p.ending held.
func (p *process) sentence(verdict api.Exit) {
	if p.verdict == nil && !p.reaped.Load() {
		p.verdict = &verdict
	}
}

var cancelled = killed(api.Cancelled, "cancelled")

func killed(reason api.ExitReason, message string) api.Exit {
	return api.Exit{Code: codeSignalled + int(unix.SIGKILL), Signal: int(unix.SIGKILL), Reason: reason, Message: message}
}

func timedOut(after api.Duration) api.Exit {
	exit := killed(api.TimedOut, "timed out after "+after.String())
	exit.Code = codeTimedOut
	return exit
}

func exitOf(status unix.WaitStatus) api.Exit {
	if !status.Signaled() {
		return api.Exit{Code: status.ExitStatus(), Reason: api.Exited}
	}
	sig := status.Signal()
	name := unix.SignalName(sig)
	if name == "" {
		name = sig.String()
	}
	return api.Exit{Code: codeSignalled + int(sig), Signal: int(sig), Reason: api.Signalled, Message: "killed by " + name}
}

// settle logs the output that belongs before the exit: all that the main
// process wrote, and what others write until they close the streams or go idle.
// A round that overran counts for little more: what held up the guest held them up too.
func (p *process) settle() {
	const longestRound = 50 * time.Millisecond
	left, total, idleRounds := settleTime, 0, 0
	for pause := time.Millisecond; ; pause = min(2*pause, 16*time.Millisecond) {
		began, open := time.Now(), false
		for _, source := range p.streams.sources {
			n, ended := source.flush(settleBytes)
			total, open = total+n, open || !ended
			if n > 0 {
				idleRounds = 0
			}
		}
		if !open || idleRounds == 2 || total >= settleBytes || left <= 0 {
			return
		}
		time.Sleep(pause)
		if idleRounds++; busy(p.tree()) {
			idleRounds = 0
		}
		left -= min(time.Since(began), longestRound)
	}
}

// feed copies r to standard input. Like a shell's pipe, it drops what a command no longer reads.
func (p *process) feed(ctx context.Context, r io.Reader, closeAfter bool) error {
	select {
	case p.feeding <- struct{}{}:
		defer func() { <-p.feeding }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	input, turn := p.streams.input, p.feeds.Add(1)
	_ = input.SetWriteDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = input.SetWriteDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
		}
	}()

	_, err := io.Copy(keyboard{p}, r)
	switch {
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.EIO), errors.Is(err, os.ErrClosed):
		return nil
	case err != nil || !closeAfter:
		return err
	case p.info.Terminal:
		// Closing would hang the terminal up. In the middle of a line, the first Ctrl-D only sends that line.
		keys := "\x04"
		if p.midLine {
			keys, p.midLine = "\x04\x04", false
		}
		editing := p.editing()
		_, _ = input.WriteString(keys)
		go p.repeatEnd(turn, editing)
	default:
		_ = input.Close()
	}
	return nil
}

// repeatEnd types Ctrl-D again for a line editor, such as a shell's, that starts after it was
// typed: the kernel drops a pending end of input when the terminal leaves line mode.
func (p *process) repeatEnd(turn int64, wasEditing bool) {
	for {
		select {
		case <-p.done:
			return
		case <-time.After(200 * time.Millisecond):
		}
		editing := p.editing()
		if p.feeds.Load() != turn || editing && wasEditing {
			return
		}
		if wasEditing = editing; editing {
			_, _ = p.streams.input.WriteString("\x04")
		}
	}
}

// editing reports whether the command has taken its terminal out of line mode.
func (p *process) editing() (editing bool) {
	_ = p.streams.sources[0].raw.Control(func(master uintptr) {
		modes, err := unix.IoctlGetTermios(int(master), unix.TCGETS)
		editing = err == nil && modes.Lflag&unix.ICANON == 0
	})
	return editing
}

// keyboard writes to standard input, for the one that holds feeding.
type keyboard struct{ p *process }

func (k keyboard) Write(data []byte) (int, error) {
	n, err := k.p.streams.input.Write(data)
	if n > 0 {
		k.p.midLine = !strings.ContainsRune("\n\r\x04", rune(data[n-1]))
	}
	return n, err
}

// signal signals the terminal's foreground group, or else the command's own.
func (p *process) signal(sig int) error {
	if sig < 1 || sig > 64 {
		return fault.New(fault.Invalid, "%d is not a signal", sig).Fix("use a Linux signal number from 1 to 64")
	}
	if p.reaped.Load() {
		return nil
	}
	group := p.info.Pid
	if p.info.Terminal {
		_ = p.streams.sources[0].raw.Control(func(master uintptr) {
			if foreground, err := unix.IoctlGetUint32(int(master), unix.TIOCGPGRP); err == nil && foreground > 1 {
				group = int(foreground)
			}
		})
	}
	if err := unix.Kill(-group, unix.Signal(sig)); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("signal process %s: %w", p.info.ID, err)
	}
	return nil
}

func (p *process) resize(size api.TerminalSize) (err error) {
	if !p.info.Terminal {
		return fault.New(fault.Conflict, "process %s has no terminal", p.info.ID).Fix("start it with one")
	}
	// A terminal that is gone needs no size.
	_ = p.streams.sources[0].raw.Control(func(master uintptr) { err = setSize(int(master), size) })
	return err
}
