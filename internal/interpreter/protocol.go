package interpreter

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// A request to a kernel is a series of fields that each end in NUL: the run's
// mark, the number of variables, each variable as NAME=VALUE, and the code.
//
// The code and its children write to the kernel's own stdout and stderr. Among
// that output the kernel puts records: the mark, one of these kinds, a payload
// and a newline. A record fits one atomic write to a pipe, so nothing can split it.
const (
	recordBegin = 'B' // on both streams; the payload is the run's number
	recordOpen  = '[' // the first part of an api.CodeEvent in JSON; it drops an event that an interrupt cut short
	recordPart  = '+' // a further part
	recordClose = '=' // the event is whole
	recordEnd   = 'E' // on both streams

	maxRecord = 4096
	maxEvent  = 32 << 20
)

// decoder turns a kernel's output into the events of one run. It drops what came before the run.
type decoder struct {
	mark           []byte
	emit           func(api.CodeEvent)
	stdout, stderr stream
	event          []byte
}

type stream struct {
	begun, ended bool
	held         []byte // may be the start of a record or of a character
}

func newDecoder(emit func(api.CodeEvent)) *decoder {
	return &decoder{mark: []byte("\x1e" + rand.Text()), emit: emit}
}

func (d *decoder) request(request api.CodeRequest) string {
	fields := []string{string(d.mark), strconv.Itoa(len(request.Env))}
	for name, value := range request.Env {
		fields = append(fields, name+"="+value)
	}
	return strings.Join(append(fields, strings.TrimPrefix(request.Code, "\uFEFF"), ""), "\x00")
}

func (d *decoder) begun() bool { return d.stdout.begun || d.stderr.begun }
func (d *decoder) ended() bool { return d.stdout.ended && d.stderr.ended }

func (d *decoder) feed(frame api.Frame) error {
	switch frame.Type {
	case api.FrameStdout:
		return d.split(&d.stdout, api.CodeStdout, frame.Payload)
	case api.FrameStderr:
		return d.split(&d.stderr, api.CodeStderr, frame.Payload)
	}
	return nil
}

func (d *decoder) split(s *stream, kind api.CodeEventType, data []byte) error {
	if len(s.held) > 0 {
		data = append(s.held, data...)
	}
	for !s.ended {
		text, rest, marked := bytes.Cut(data, d.mark)
		if !marked {
			text = text[:len(text)-d.unfinished(text)]
		}
		if s.begun && len(text) > 0 {
			d.emit(api.CodeEvent{Type: kind, Text: strings.ToValidUTF8(string(text), "\uFFFD")})
		}
		record, rest, whole := bytes.Cut(rest, []byte("\n"))
		if len(record) > maxRecord || whole && len(record) == 0 {
			return errGarbled
		}
		if !whole {
			s.held = bytes.Clone(data[len(text):])
			return nil
		}
		if err := d.record(s, record[0], record[1:]); err != nil {
			return err
		}
		data = rest
	}
	return nil
}

// unfinished returns how many bytes at the end of text may belong with what follows.
func (d *decoder) unfinished(text []byte) int {
	tail := text[max(0, len(text)-len(d.mark)-utf8.UTFMax):]
	if i := bytes.LastIndexByte(tail, d.mark[0]); i >= 0 && bytes.HasPrefix(d.mark, tail[i:]) {
		return len(tail) - i
	}
	for n := 1; n < utf8.UTFMax && n <= len(tail); n++ {
		if start := tail[len(tail)-n:]; utf8.RuneStart(start[0]) && !utf8.FullRune(start) {
			return n
		}
	}
	return 0
}

var errGarbled = fault.New(fault.Conflict, "the context sent a malformed message").Fix("restart it")

func (d *decoder) record(s *stream, kind byte, payload []byte) error {
	switch kind {
	case recordBegin:
		if !d.begun() {
			count, _ := strconv.Atoi(string(payload))
			d.emit(api.CodeEvent{Type: api.CodeStarted, Count: count})
		}
		s.begun = true
	case recordEnd:
		s.ended = true
	case recordOpen:
		d.event = bytes.Clone(payload)
	case recordPart:
		if d.event = append(d.event, payload...); len(d.event) > maxEvent {
			return fault.New(fault.TooLarge, "a result is over the limit of %s", api.Size(maxEvent)).Fix("write it to a file")
		}
	case recordClose:
		return d.finishEvent()
	default:
		return errGarbled
	}
	return nil
}

func (d *decoder) finishEvent() error {
	var event api.CodeEvent
	encoded := d.event
	d.event = nil
	switch {
	case json.Unmarshal(encoded, &event) != nil:
		return errGarbled
	case event.Result != nil:
		d.emit(api.CodeEvent{Type: api.CodeDisplayed, Result: event.Result})
	case event.Error != nil:
		d.emit(api.CodeEvent{Type: api.CodeFailed, Error: event.Error})
	}
	return nil
}
