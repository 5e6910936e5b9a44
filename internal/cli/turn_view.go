package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/term"

	"github.com/airlock-run/airlock/api"
)

const (
	shownResultLines = 4
	shownWidth       = 160
)

// turnView prints a turn as it happens: the model's words on stdout, and its calls on stderr.
type turnView struct {
	*app
	quiet bool

	shown   []byte // of the reply being written
	calls   []api.ToolCall
	started string // the latest call to have been printed
}

func (v *turnView) show(event api.TurnEvent) error {
	switch event.Type {
	case api.TurnText:
		return v.text(event.Offset, event.Text)
	case api.TurnReply:
		defer v.endLine()
		v.calls = event.Calls
		return v.text(0, event.Text)
	case api.TurnCall:
		v.announce(event.Call.ID)
		v.busy("running " + printable(event.Call.Name))
	case api.TurnResult:
		v.announce(event.Call.ID)
		lines := strings.Split(strings.TrimRight(event.Call.Result.Text, "\n"), "\n")
		if extra := len(lines) - shownResultLines; extra > 1 {
			lines = append([]string{fmt.Sprintf("[%d more lines]", extra)}, lines[extra:]...)
		}
		for _, line := range lines {
			fmt.Fprintf(v.stderr, "    %s\n", clip(line))
		}
		v.busy("waiting for the model")
	}
	return nil
}

// text prints what is new in a part of the reply. A reply may be sent again, and need not be the same then.
func (v *turnView) text(offset int, part string) error {
	known := string(v.shown[min(offset, len(v.shown)):])
	if strings.HasPrefix(known, part) || v.quiet {
		return nil
	}
	fresh, continues := strings.CutPrefix(part, known)
	if !continues {
		fresh = string(v.shown[:offset]) + part
		v.endLine()
		v.notice("that reply was cut off, and the model has started it again")
	}
	v.busy("")
	if v.shown = append(v.shown, fresh...); term.IsTerminal(int(os.Stdout.Fd())) {
		fresh = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) && r != '\n' && r != '\t' {
				return -1
			}
			return r
		}, fresh)
	}
	_, err := io.WriteString(v.stdout, fresh)
	return err
}

func (v *turnView) endLine() {
	if len(v.shown) > 0 && v.shown[len(v.shown)-1] != '\n' {
		fmt.Fprintln(v.stdout)
	}
	v.shown = nil
}

func (v *turnView) announce(id string) {
	if i := slices.IndexFunc(v.calls, func(c api.ToolCall) bool { return c.ID == id }); i >= 0 && v.started != id {
		v.started = id
		fmt.Fprintf(v.stderr, "* %s\n", clip(describeCall(v.calls[i], " ")))
	}
}

// describeCall writes a call's name and all its arguments, with between before each.
func describeCall(call api.ToolCall, between string) string {
	var arguments map[string]any
	if json.Unmarshal([]byte(call.Arguments), &arguments) != nil {
		return call.Name + between + call.Arguments
	}
	parts := []string{call.Name}
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		parts = append(parts, fmt.Sprintf("%s: %v", name, arguments[name]))
	}
	return strings.Join(parts, between)
}

// clip makes one short line of any text.
func clip(text string) string {
	if short := fmt.Sprintf("%.*s", shownWidth, text); short != text {
		text = short + "..."
	}
	return printable(strings.ReplaceAll(text, "\t", "  "))
}
