package tool

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
)

const (
	searchTimeout = api.Duration(30 * time.Second)
	maxGlobs      = 64
)

// patternParts matches an escape, a bracket expression, "(?" or an anchor.
var patternParts = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\\.|\[\^?\]?(?:\[:\w+:\]|[^\]])*\]|\(\?|[$^]`) })

// perlism returns what grep would take for something else in a part of a pattern, and so find nothing.
func perlism(part string) string {
	if slices.Contains([]string{`(?`, `\d`, `\D`, `\t`, `\r`, `\n`}, part) {
		return part
	}
	for _, class := range []string{`\d`, `\D`, `\w`, `\W`, `\s`, `\S`, `\t`} {
		if part[0] == '[' && strings.Contains(strings.ReplaceAll(part, `\\`, ""), class) {
			return class + " in brackets"
		}
	}
	return ""
}

// looseAnchor lets ^ match before a BOM and $ after a CR, in any locale, and adds no group.
func looseAnchor(part string) string {
	switch part {
	case "^":
		return "^[\ufeff]*"
	case "$":
		return "\r?$"
	}
	return part
}

type searchFiles struct {
	Pattern    string `json:"pattern" minLength:"1" maxLength:"4096" doc:"A POSIX extended regular expression."`
	Path       string `json:"path,omitempty" maxLength:"4096" doc:"The workspace by default."`
	Glob       string `json:"glob,omitempty" maxLength:"4096" doc:"Only such files, as in *.go or src/**/*.{ts,tsx}."`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
}

func (f *searchFiles) admit(*Gate, *State) error {
	for _, part := range patternParts().FindAllString(f.Pattern, -1) {
		if found := perlism(part); found != "" {
			return invalid("a POSIX regular expression has no %s", found).Fix("write [0-9], [[:alnum:]_] or [[:space:]], and plain groups")
		}
	}
	return nil
}

func (f *searchFiles) run(ctx context.Context, c *Call, out io.Writer) error {
	files, err := fileTests(f.Glob)
	if err != nil {
		return err
	}
	s, err := c.gate.Session(ctx)
	if err != nil {
		return err
	}
	// This tool only reads, so nothing of the model's may pass for one of find's own words, such as -delete.
	root := path.Clean(expandHome(f.Path))
	if !path.IsAbs(root) && root != "." {
		root = "./" + root
	}
	// With -I, grep would also pass over text that is not UTF-8, without a word.
	pattern, flags := patternParts().ReplaceAllStringFunc(f.Pattern, looseAnchor), "-nHE"
	if pattern == ";" || pattern == "+" || strings.Contains(pattern, "{}") {
		pattern = strings.ReplaceAll("("+pattern+")", "{}", "{()}")
	}
	if f.IgnoreCase {
		flags += "i"
	}
	argv := slices.Concat(
		[]string{"find", "-H", root, "(", "-name", ".git", "-o", "-name", "node_modules", ")", "!", "-path", root, "-prune", "-o", "-type", "f", "("},
		files, []string{")", "-exec", "grep", flags, "-e", pattern, "{}", "+"})
	result, err := s.Exec(ctx, api.ExecRequest{MaxOutput: maxResult - 1<<10, Timeout: searchTimeout, Argv: argv})
	found, complaints := result.Stdout.Bytes(), bytes.TrimSpace(result.Stderr.Bytes())
	_, _ = out.Write(found)
	switch {
	case err != nil:
		return err
	case result.Exit.Reason != api.Exited:
		return failure(result.Exit.Message)
	case len(complaints) > 0 && len(found) == 0 && result.Exit.Code != 0:
		return failure(complaints)
	case len(complaints) > 0:
		_, err = fmt.Fprintf(out, "[%.800s]", complaints)
	case len(found) == 0:
		_, err = io.WriteString(out, "[no match]")
	}
	return err
}

// fileTests returns find's tests for a glob, joined by -o.
func fileTests(glob string) (tests []string, _ error) {
	glob, negated := strings.CutPrefix(cmp.Or(glob, "*"), "!")
	for _, anywhere := range []string{api.WorkspaceDir + "/", "./", "**/"} {
		glob = strings.TrimPrefix(glob, anywhere)
	}
	pending := []string{strings.ReplaceAll(glob, "**/", "{,*/}")}
	for count := 1; len(pending) > 0; pending = pending[1:] {
		glob := pending[0]
		inner, after, closed := strings.Cut(glob, "}")
		switch before, choices, opened := strings.CutLast(inner, "{"); {
		case opened && closed:
			for choice := range strings.SplitSeq(choices, ",") {
				if count++; count > maxGlobs {
					return nil, invalid("the glob has too many alternatives")
				}
				pending = append(pending, before+choice+after)
			}
		case strings.Contains(glob, "/"):
			tests = append(tests, "-o", "-path", "*"+path.Join("/", glob))
		default:
			tests = append(tests, "-o", "-name", glob)
		}
	}
	if negated {
		return slices.Concat([]string{"!", "("}, tests[1:], []string{")"}), nil
	}
	return tests[1:], nil
}
