// Package tool defines what a model can do, once, for hosted turns and for MCP,
// and the gate that every call passes.
package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/airlock-run/airlock/internal/fault"
)

// Effect is what a tool can do beyond answering.
type Effect int

// The effects.
const (
	Reads    Effect = iota // looks at the sandbox
	Writes                 // changes the sandbox
	Runs                   // runs the model's code
	ReadsWeb               // brings in text that a stranger wrote
)

// Changes reports whether a call may alter the sandbox, and so must not be repeated.
func (e Effect) Changes() bool { return e == Writes || e == Runs }

// Tool is one thing that a model may call.
type Tool struct {
	Name        string
	Description string
	Effect      Effect
	Schema      json.RawMessage // of its arguments

	parse func(arguments string) (action, error)
}

// action is a call's arguments, which know how to carry it out.
type action interface {
	// run writes what the model is to be told. An error is told too, after that.
	run(ctx context.Context, c *Call, out io.Writer) error
}

// admitter is an action with rules of its own. It may use up an allowance only if it succeeds.
type admitter interface {
	admit(g *Gate, state *State) error
}

var all = sync.OnceValue(func() []*Tool {
	return []*Tool{
		define[runCommand]("run_command", Runs, "Run a shell command in the sandbox's workspace, and return its output and exit code. Each call has a new shell and no input."),
		define[pollCommand]("poll_command", Reads, "Wait for a command that run_command left running, and return its new output."),
		define[stopCommand]("stop_command", Writes, "End a command that run_command left running, with all its processes."),
		define[runCode]("run_code", Runs, "Run code in an interpreter whose variables last between calls, and return what it printed and the value of its last expression."),
		define[readFile]("read_file", Reads, "Read a text file, or some of its lines."),
		define[writeFile]("write_file", Writes, "Create or replace a file, with its directories."),
		define[editFile]("edit_file", Writes, "Replace an exact piece of text in a file."),
		define[listFiles]("list_files", Reads, "List a directory."),
		define[searchFiles]("search_files", Reads, "Find the lines that match a regular expression, in the files under a directory. It skips .git and node_modules."),
		define[diff]("diff", Reads, "Show what has changed in the workspace since setup, as a patch."),
		define[webSearch]("web_search", ReadsWeb, "Search the web. After this, nothing can be run or written, so do that first."),
		define[fetchURL]("fetch_url", ReadsWeb, "Read a web page whose HTTPS address was in the prompt, a search result or a page already read. After this, nothing can be run or written, so do that first."),
	}
})

// Find returns the tool with a name, or nil.
func Find(name string) *Tool {
	if i := slices.IndexFunc(all(), func(t *Tool) bool { return t.Name == name }); i >= 0 {
		return all()[i]
	}
	return nil
}

// Names returns the tools' names.
func Names(tools []*Tool) (names []string) {
	for _, t := range tools {
		names = append(names, t.Name)
	}
	return names
}

// define derives a tool's schema and its checks from the tags of A.
func define[A any, P interface {
	*A
	action
}](name string, effect Effect, description string) *Tool {
	registry := huma.NewMapRegistry("#/", huma.DefaultSchemaNamer)
	schema := huma.SchemaFromType(registry, reflect.TypeFor[A]())
	for _, property := range schema.Properties {
		property.Format = "" // some providers refuse formats that they do not know
	}
	encoded, _ := json.Marshal(schema) // a Schema always encodes
	return &Tool{Name: name, Description: description, Effect: effect, Schema: encoded, parse: func(arguments string) (action, error) {
		text := bytes.TrimSpace([]byte(arguments))
		if len(text) == 0 {
			text = []byte("{}")
		}
		var fields map[string]any
		if err := json.Unmarshal(text, &fields); err != nil {
			return nil, invalid("the arguments are not one JSON object").Fix("call %s again with valid JSON", name)
		}
		var checked huma.ValidateResult
		huma.Validate(registry, schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, fields, &checked)
		if len(checked.Errors) > 0 {
			flaw, _ := errors.AsType[*huma.ErrorDetail](checked.Errors[0])
			return nil, invalid("the arguments are wrong: %.200s", strings.TrimPrefix(flaw.Location+": "+flaw.Message, ": ")).Fix("follow the schema of %s", name)
		}
		parsed := P(new(A))
		text, _ = json.Marshal(fields) // which spells 5.0 as 5
		if err := json.Unmarshal(text, parsed); err != nil {
			return nil, invalid("a number in the arguments is out of range")
		}
		return parsed, nil
	}}
}

func invalid(format string, args ...any) *fault.Error {
	return fault.New(fault.Invalid, format, args...)
}
