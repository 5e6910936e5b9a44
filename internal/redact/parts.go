package redact

import (
	"regexp"
	"strings"
	"sync"
	"unicode"
)

// minTelling is the length from which a piece of a secret is unlikely to be mere syntax, or a common word.
const minTelling = 16

var (
	// credential finds the value of a key that is named like one, and the password of a URL.
	credential = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(?:pass(?:word|wd|phrase)?|token|secret|auth|key)["']?[ \t]*[=:> ][ \t]*["']?([^\s"'<$][^\s"'<]*)|://[^\s/:@]*:([^\s/@$][^\s/@]*)@`)
	})
	word = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[\w+/-]+`) })
)

// parts returns a secret and the pieces of it that a program may print alone: its
// lines, and the credentials in them. The doubtful ones may also occur innocently,
// as a settings file's XML declaration or registry address does.
func parts(secret string) (telling, doubtful []string) {
	secret = strings.TrimSpace(strings.TrimPrefix(secret, "\ufeff"))
	if len(secret) < MinLength {
		return nil, nil
	}
	telling = []string{secret}
	for line := range strings.Lines(secret) {
		// The armour around a PEM block is the same for everyone.
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "-----") {
			continue
		}
		values := credentialsIn(line)
		for _, value := range values {
			if len(value) >= minTelling {
				telling = append(telling, value)
			} else {
				doubtful = append(doubtful, value)
			}
		}
		switch {
		case len(line) < minTelling || line == secret:
		case len(values) > 0 || looksRandom(line):
			telling = append(telling, line)
		default:
			doubtful = append(doubtful, line)
		}
	}
	return telling, doubtful
}

func credentialsIn(line string) (values []string) {
	for _, match := range credential().FindAllStringSubmatch(line, -1) {
		value := match[1] + match[2]
		isPlainWord := !strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsLetter(r) })
		if len(value) >= minTelling || len(value) >= MinLength && !isPlainWord {
			values = append(values, value)
		}
	}
	return values
}

// looksRandom reports whether a line has a long word with a digit in it, and is no address.
func looksRandom(line string) bool {
	if strings.Contains(line, "://") {
		return false
	}
	for _, found := range word().FindAllString(line, -1) {
		if len(found) >= minTelling && strings.ContainsAny(found, "0123456789") {
			return true
		}
	}
	return false
}
