package project

import (
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/airlock-run/airlock/internal/fault"
)

// ReadEnvFile reads NAME=value lines, as dotenv files have them. Nothing is expanded, so
// a file from a repository cannot read the caller's environment. Errors never show a value.
func ReadEnvFile(path string) (map[string]string, error) {
	content, err := readBounded(path)
	if err != nil {
		return nil, fault.New(fault.Invalid, "--env-file: %w", err).Fix("name a file of NAME=value lines")
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(content), "\ufeff"))
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return nil, fault.New(fault.Invalid, "%s is not UTF-8 text", path).Fix("save it as UTF-8")
	}
	env := map[string]string{}
	for rest := strings.TrimLeft(text, " \t\n"); rest != ""; rest = strings.TrimLeft(rest, " \t\n") {
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name, value, after, err := cutAssignment(rest)
		if err != nil {
			line := 1 + strings.Count(text[:len(text)-len(rest)], "\n")
			return nil, fault.New(fault.Invalid, "%s:%d: %w", path, line, err).Fix(`write NAME=value or NAME="value"`)
		}
		env[name], rest = value, after
	}
	return env, nil
}

func cutAssignment(text string) (name, value, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	left, right, ok := strings.Cut(line, "=")
	words := strings.Fields(left)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if !ok || len(words) != 1 || !isVariableName(words[0]) {
		return "", "", "", errors.New("the line does not start with a variable's name and =")
	}
	value = strings.TrimLeft(right, " \t")
	if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
		value, rest, err = cutQuoted(text[len(line)-len(value):])
		return words[0], value, rest, err
	}
	for _, comment := range []string{" #", "\t#"} {
		right, _, _ = strings.Cut(right, comment)
	}
	return words[0], strings.TrimSpace(right), rest, nil
}

// cutQuoted reads a value that may span lines. Only double quotes have escapes.
func cutQuoted(text string) (value, rest string, err error) {
	const escapes, meanings = `nrt"\$`, "\n\r\t\"\\$"
	var unquoted strings.Builder
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == text[0] {
			tail, rest, _ := strings.Cut(text[i+1:], "\n")
			if tail = strings.TrimSpace(tail); tail != "" && tail[0] != '#' {
				return "", "", errors.New("there is text after the closing quote")
			}
			return unquoted.String(), rest, nil
		}
		if c == '\\' && text[0] == '"' && i+1 < len(text) {
			if escape := strings.IndexByte(escapes, text[i+1]); escape >= 0 {
				c, i = meanings[escape], i+1
			}
		}
		unquoted.WriteByte(c)
	}
	return "", "", errors.New("the quote is never closed")
}
