package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	progressDelay   = time.Second
	progressRefresh = 100 * time.Millisecond
	eraseLine       = "\r\x1b[K"
)

// progressLine is the last line of a terminal, on which a long wait says what it is for.
type progressLine struct {
	terminal *os.File // nil if stderr is not one

	mu      sync.Mutex
	text    string
	since   time.Time
	timer   *time.Timer
	shown   bool
	midLine bool // other output has left the cursor in a line, which must not be erased
}

func newProgressLine(stderr *os.File) *progressLine {
	if !isTerminal(stderr) || os.Getenv("TERM") == "dumb" {
		return &progressLine{}
	}
	return &progressLine{terminal: stderr}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func (p *progressLine) set(text string) {
	if p.terminal == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case text == "" && p.text != "":
		p.timer.Stop()
		p.erase()
	case text != "" && p.text == "":
		p.since, p.timer = time.Now(), time.AfterFunc(progressDelay, p.draw)
	}
	p.text = text
}

func (p *progressLine) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.text == "" {
		return
	}
	p.timer.Reset(progressRefresh)
	if p.midLine {
		return
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	waited := time.Since(p.since)
	line := []rune(fmt.Sprintf("%c %s (%s)", spinner[int(waited/progressRefresh)%len(spinner)], printable(p.text), waited.Truncate(time.Second)))
	if width, _, err := term.GetSize(int(p.terminal.Fd())); err == nil && width > 1 {
		line = line[:min(len(line), width-1)]
	}
	fmt.Fprint(p.terminal, eraseLine, string(line))
	p.shown = true
}

func (p *progressLine) erase() {
	if p.shown {
		fmt.Fprint(p.terminal, eraseLine)
		p.shown = false
	}
}

// around returns a writer to file that keeps clear of the progress line.
func (p *progressLine) around(file *os.File) io.Writer {
	if p.terminal == nil || !isTerminal(file) {
		return file
	}
	return sharedTerminal{file, p}
}

type sharedTerminal struct {
	file     *os.File
	progress *progressLine
}

func (s sharedTerminal) Write(data []byte) (int, error) {
	s.progress.mu.Lock()
	defer s.progress.mu.Unlock()
	s.progress.erase()
	if len(data) > 0 {
		s.progress.midLine = data[len(data)-1] != '\n'
	}
	return s.file.Write(data)
}
