package api

import (
	"fmt"
	"slices"
	"time"
)

// Command is a program to run in a session. No shell is involved unless Argv names one.
type Command struct {
	Argv     []string          `json:"argv" minItems:"1"`
	Env      map[string]string `json:"env,omitempty" doc:"Added to the session's environment."`
	Dir      string            `json:"dir,omitempty" doc:"Absolute, or relative to the workspace."`
	Root     bool              `json:"root,omitempty" doc:"Run as root, in a sandbox that has one."`
	Stdin    bool              `json:"stdin,omitempty" doc:"Keep standard input open. Otherwise it is empty."`
	Terminal *TerminalSize     `json:"terminal,omitempty" doc:"Run on a terminal of this size."`
	Timeout  Duration          `json:"timeout,omitempty" doc:"End the whole process tree after this long."`
	Tag      string            `json:"tag,omitempty" doc:"A label to find the process by."`

	Exclusive bool `json:"exclusive,omitempty" doc:"Fail with a conflict while a command with the same tag is running."`
}

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Process is a command that was started.
type Process struct {
	ID        string    `json:"id" doc:"Never reused within a session."`
	Pid       int       `json:"pid" doc:"As the sandbox sees it; 0 if the program could not be started."`
	Argv      []string  `json:"argv"`
	Dir       string    `json:"dir,omitempty"`
	Tag       string    `json:"tag,omitempty"`
	Terminal  bool      `json:"terminal,omitempty"`
	StartedAt time.Time `json:"started_at"`
	Offset    int64     `json:"offset" doc:"How many bytes of output it has written."`
	Exit      *Exit     `json:"exit,omitempty" doc:"Absent while it runs."`
}

// ExitReason says why a command ended.
type ExitReason string

// The reasons.
const (
	Exited        ExitReason = "exited"
	Signalled     ExitReason = "signalled"
	TimedOut      ExitReason = "timed_out"
	Cancelled     ExitReason = "cancelled"
	OutOfMemory   ExitReason = "out_of_memory"
	PidLimit      ExitReason = "pid_limit"
	DiskLimit     ExitReason = "disk_limit"
	NotFound      ExitReason = "not_found"
	NotExecutable ExitReason = "not_executable"
)

// Exit is how a command ended.
type Exit struct {
	Code    int        `json:"code" doc:"As a shell gives it: 128+n for a signal, 124 timed out, 126 not executable, 127 not found."`
	Signal  int        `json:"signal,omitempty"`
	Reason  ExitReason `json:"reason"`
	Message string     `json:"message,omitempty" doc:"For a person; names the limit that was hit."`
}

// ExecRequest runs a command to its end.
type ExecRequest struct {
	Command
	Input     []byte `json:"input,omitempty" doc:"The whole of standard input."`
	MaxOutput Size   `json:"max_output,omitempty" doc:"How much of each stream to return; 1m by default."`
}

// ExecResult is what a command printed and how it ended.
type ExecResult struct {
	Exit   Exit   `json:"exit"`
	Stdout Output `json:"stdout"`
	Stderr Output `json:"stderr"`
}

// Output is one stream of a command. When it was too long, Omitted bytes lie between Head and Tail.
type Output struct {
	Head    []byte `json:"head,omitempty" doc:"The whole stream, unless some was omitted."`
	Omitted int64  `json:"omitted,omitempty"`
	Tail    []byte `json:"tail,omitempty"`
}

// Bytes returns the stream, with a line that counts what was left out in its place.
func (o Output) Bytes() []byte {
	if o.Omitted == 0 {
		return o.Head
	}
	return slices.Concat(o.Head, fmt.Appendf(nil, "\n[%d bytes left out]\n", o.Omitted), o.Tail)
}
