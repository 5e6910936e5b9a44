package session

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/sandbox"
)

const setupTailSize = 128 << 10

// setupTail is the latest of what setup has printed, masked, while the session is being created.
type setupTail struct {
	mu   sync.Mutex
	data []byte
}

func (t *setupTail) add(data []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.data = append(t.data, data...); len(t.data) > 2*setupTailSize {
		t.data = append(t.data[:0], t.data[len(t.data)-setupTailSize:]...)
	}
}

// PeekSetup returns the end of setup's output so far, or SetupLog once the session is made.
func (s *Session) PeekSetup(ctx context.Context) ([]byte, error) {
	live, ok := s.locals.Load((*setupTail)(nil))
	if !ok {
		return s.SetupLog(ctx)
	}
	tail := live.(*setupTail)
	tail.mu.Lock()
	defer tail.mu.Unlock()
	return slices.Clone(tail.data), nil
}

// Peek returns up to limit bytes of what a command has written from offset on, with a line in place of each gap.
// Like Processes it is not use, and it neither holds the command up nor changes what a later reader gets.
func (s *Session) Peek(ctx context.Context, id string, offset int64, limit int) ([]byte, error) {
	b := s.liveBox()
	if b == nil {
		return nil, fault.New(fault.NotFound, "the command %.40q is gone with its sandbox", id)
	}
	ctx, cancel := sandbox.Patiently(ctx)
	defer cancel()
	output, err := b.Guest.Peek(ctx, id, offset)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	text := link.NewCapture(limit)
	for {
		frame, err := output.Next()
		switch {
		case errors.Is(err, io.EOF), frame.Type == api.FrameExit:
			return text.Output().Bytes(), nil
		case err != nil:
			return nil, err
		case frame.Type == api.FrameGap:
			frame.Payload = slices.Concat([]byte("\n["), frame.Payload, []byte(" bytes left out]\n"))
		}
		_, _ = text.Write(frame.Payload) // it never fails
	}
}
