package session

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
)

const maxEventMessage = 4 << 10

// emit adds an event, which the next save makes durable and public.
func (s *Session) emit(kind api.EventType, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if len(message) > maxEventMessage {
		message = message[:maxEventMessage] + "..."
	}
	event := api.Event{Session: s.id, Time: time.Now(), Type: kind, Message: strings.ToValidUTF8(message, "\uFFFD")}
	s.update(func() {
		s.rec.LastSeq++
		event.Seq = s.rec.LastSeq
		s.unsaved = append(s.unsaved, event)
	})
	s.progress(api.Progress{Event: &event})
}

// progress tells the caller who is creating the session, if there is one.
func (s *Session) progress(step api.Progress) {
	s.mu.Lock()
	report := s.report
	s.mu.Unlock()
	if report != nil {
		report(step)
	}
}

func (s *Session) status(text string) { s.progress(api.Progress{Status: text}) }

// announce wakes the followers of the session's events. s.mu is held.
func (s *Session) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// Events yields the events after the one numbered after. With follow, it goes
// on until ctx ends or the session is removed.
func (s *Session) Events(ctx context.Context, after int64, follow bool) iter.Seq2[api.Event, error] {
	return func(yield func(api.Event, error) bool) {
		for {
			s.mu.Lock()
			changed, removed := s.changed, s.removed
			s.mu.Unlock()
			events, err := s.m.db.Events(ctx, s.id, after)
			if err != nil {
				yield(api.Event{}, err)
				return
			}
			for _, event := range events {
				if after = event.Seq; !yield(event, nil) {
					return
				}
			}
			if !follow || removed {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// SetupLog returns what setup printed, masked. A long log keeps its two ends.
func (s *Session) SetupLog(ctx context.Context) ([]byte, error) { return s.m.db.SetupLog(ctx, s.id) }

// timed records how long a stage took: in the session, the log and the metrics.
// The session keeps the times of its creation and of its latest wakes.
func (s *Session) timed(stage api.Stage, mode string, started time.Time) {
	timing := api.Timing{Stage: stage, Mode: mode, Started: started, Millis: float64(time.Since(started).Microseconds()) / 1000}
	var name string
	s.update(func() {
		const maxTimings = 24
		timings := append(slices.Clone(s.rec.Timings), timing)
		if len(timings) > maxTimings {
			timings = slices.Delete(timings, maxTimings/2, maxTimings/2+1)
		}
		s.rec.Timings, name = timings, s.rec.Sandbox
	})
	s.m.log.Print(timingLine(timing, name, s.id))
	s.m.observe(timing)
}

// timingLine's format is a public interface.
func timingLine(timing api.Timing, sandbox, session string) string {
	if sandbox == "" {
		sandbox = "-"
	}
	line := fmt.Sprintf("[timing] stage=%s ms=%.0f sandbox=%s session=%s", timing.Stage, timing.Millis, sandbox, session)
	if timing.Mode != "" {
		line += " mode=" + timing.Mode
	}
	return line
}
