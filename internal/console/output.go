package console

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/api"
)

// A page holds only the end of an output, so a flood costs a browser no more than a trickle.
const (
	tailBytes   = 64 << 10
	tailLines   = 1000
	maxRuns     = 4000
	maxCommands = 20 // that are listed by name
	maxDownload = 16 << 20

	setupSource = "setup"
)

type outputView struct {
	Commands []api.Process // newest first
	Older    int           // commands that are not listed
	HasSetup bool
	Source   string // a command's id, or setupSource
	Exit     *api.Exit
	Runs     []run
	Cut      bool // the start is not shown
	Failure  *api.Error

	written int64 // how much there was when it was read
}

// run is a stretch of text in one style.
type run struct{ Class, Text string }

// output returns the end of the output that the address names: by default the newest command's, or else setup's.
func (c *call) output(s *heading) outputView {
	processes, err := c.session.Processes(c.ctx)
	slices.Reverse(processes)
	milestones := c.kept.events.milestones
	view := outputView{
		Commands: slices.Clone(processes[:min(len(processes), maxCommands)]),
		HasSetup: !milestones[api.EventSetupStarted].IsZero(),
	}
	asked := c.param("output")
	chosen := max(0, slices.IndexFunc(processes, func(p api.Process) bool { return p.ID == asked }))
	if chosen >= maxCommands {
		view.Commands = append(view.Commands, processes[chosen])
	}
	view.Older = len(processes) - len(view.Commands)
	read := func() ([]byte, error) { return c.session.PeekSetup(c.ctx) }
	switch {
	case len(processes) > 0 && asked != setupSource:
		p := processes[chosen]
		view.Source, view.Exit, view.written, view.Cut = p.ID, p.Exit, p.Offset, p.Offset > tailBytes
		read = func() ([]byte, error) { return c.session.Peek(c.ctx, p.ID, max(0, p.Offset-tailBytes), 2*tailBytes) }
	case view.HasSetup:
		if view.Source = setupSource; s.Creating() {
			view.written = -1
		}
	}
	if last := c.kept.output; view.Source == last.Source && view.written == last.written && view.written >= 0 {
		view.Runs, view.Cut = last.Runs, last.Cut
	} else if view.Source != "" {
		var text []byte
		if text, err = read(); err == nil {
			var cut bool
			view.Runs, cut = styled(text, view.Cut)
			view.Cut = view.Cut || cut
			c.kept.output = view
		}
	}
	if err != nil {
		view.Failure = api.ErrorOf(err)
	}
	return view
}

func downloadOutput(c *call) (err error) {
	var text []byte
	if c.entry.Detail = c.param("output"); c.entry.Detail == setupSource {
		text, err = c.session.PeekSetup(c.ctx)
	} else {
		text, err = c.session.Peek(c.ctx, c.entry.Detail, 0, maxDownload)
	}
	if err != nil {
		return err
	}
	return c.download(func(w io.Writer) error {
		_, err := w.Write(text)
		return err
	})
}

// escapes matches a terminal's control sequences, its titles and links, and its changes of character set.
var escapes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-~]|[78=>])`)
})

// styled turns the end of a program's output into text. Of all that it could tell a terminal, only
// colours and returns to the start of the line have effect. midLine says that text lacks its start.
func styled(text []byte, midLine bool) (runs []run, cut bool) {
	if len(text) > tailBytes {
		text, cut = text[len(text)-tailBytes:], true
	}
	if _, rest, _ := bytes.Cut(text, []byte("\n")); (cut || midLine) && len(rest) > 0 {
		text = rest
	}
	lines := slices.Collect(strings.Lines(string(text)))
	if len(lines) > tailLines {
		lines, cut = lines[len(lines)-tailLines:], true
	}
	var joined strings.Builder
	for _, line := range lines {
		content := strings.TrimRight(line, "\r\n")
		joined.WriteString(content[strings.LastIndexByte(content, '\r')+1:])
		if strings.HasSuffix(line, "\n") {
			joined.WriteByte('\n')
		}
	}
	var now style
	whole, at := joined.String(), 0
	for _, match := range append(escapes().FindAllStringIndex(whole, -1), []int{len(whole), len(whole)}) {
		if match[0] > at {
			runs = append(runs, run{now.class(), whole[at:match[0]]})
		}
		at = match[1]
		if codes, ok := strings.CutPrefix(whole[match[0]:at], "\x1b["); ok && strings.HasSuffix(codes, "m") {
			now.apply(strings.Split(strings.TrimSuffix(codes, "m"), ";"))
		}
	}
	return runs[max(0, len(runs)-maxRuns):], cut || len(runs) > maxRuns
}

type style struct{ colour, weight string }

var colours = [...]string{"dim", "red", "green", "yellow", "blue", "magenta", "cyan", ""}

func (s style) class() string { return strings.TrimSpace(s.colour + " " + s.weight) }

func (s *style) apply(codes []string) {
	for i := 0; i < len(codes); i++ {
		switch code, _ := strconv.Atoi(codes[i]); {
		case code == 0:
			*s = style{}
		case code == 1:
			s.weight = "bold"
		case code == 2:
			s.weight = "dim"
		case code == 22:
			s.weight = ""
		case code >= 30 && code <= 37, code >= 90 && code <= 97:
			s.colour = colours[code%10]
		case code == 39:
			s.colour = ""
		case (code == 38 || code == 48) && i+1 < len(codes): // a colour that we do not have, with its arguments
			i += map[string]int{"5": 2, "2": 4}[codes[i+1]]
		}
	}
}
