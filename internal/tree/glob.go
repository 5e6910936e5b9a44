package tree

import (
	"strings"
	"unicode"

	"github.com/airlock-run/airlock/internal/fault"
)

// Globs matches paths from the root of a tree, with *, ?, [a-z] and **. A glob
// that matches a directory matches all that is in it.
type Globs []glob

// ParseGlobs refuses a glob that reaches outside the tree.
func ParseGlobs(texts []string) (Globs, error) {
	var globs Globs
	for _, text := range texts {
		clean := strings.TrimRight(strings.TrimPrefix(text, "./"), "/")
		if text == "." || text == "./" {
			clean = "*"
		}
		if CheckPath(clean) != nil {
			return nil, fault.New(fault.Invalid, "%q is not a pattern inside the workspace", text).Fix("write a relative one, such as dist or **/package.json")
		}
		globs = append(globs, strings.Split(clean, "/"))
	}
	return globs, nil
}

// Match reports whether a glob matches path or a directory above it.
func (g Globs) Match(path string) bool {
	names := strings.Split(path, "/")
	for _, one := range g {
		for n := range names {
			if one.match(names[:n+1]) {
				return true
			}
		}
	}
	return false
}

// glob is a pattern split at its slashes, with git's rules.
type glob []string

// match backtracks only to the latest **, so a hostile pattern cannot make it slow.
func (g glob) match(names []string) bool {
	star, resume := -1, 0
	p := 0
	for n := 0; n < len(names); {
		switch {
		case p < len(g) && g[p] == "**":
			if p == len(g)-1 {
				return true
			}
			star, resume = p, n
			p++
		case p < len(g) && matchName(g[p], names[n]):
			p, n = p+1, n+1
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return p == len(g)
}

func matchName(pattern, name string) bool {
	star, resume := -1, 0
	p := 0
	for n := 0; n < len(name); {
		if p < len(pattern) && pattern[p] == '*' {
			star, resume = p, n
			p++
		} else if width := matchByte(pattern[p:], name[n]); width > 0 {
			p, n = p+width, n+1
		} else if star >= 0 {
			resume++
			p, n = star+1, resume
		} else {
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// matchByte returns how much of pattern matched c, or 0.
func matchByte(pattern string, c byte) int {
	switch {
	case pattern == "":
	case pattern[0] == '[':
		return matchClass(pattern, c)
	case pattern[0] == '\\':
		if len(pattern) > 1 && pattern[1] == c {
			return 2
		}
	case pattern[0] == '?' || pattern[0] == c:
		return 1
	}
	return 0
}

func matchClass(pattern string, c byte) int {
	i := 1
	negated := i < len(pattern) && (pattern[i] == '!' || pattern[i] == '^')
	if negated {
		i++
	}
	literal := func() byte {
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		}
		i++
		return pattern[i-1]
	}
	for first, matched := i, false; i < len(pattern); {
		if pattern[i] == ']' && i > first {
			if matched == negated {
				return 0
			}
			return i + 1
		}
		if rest, ok := strings.CutPrefix(pattern[i:], "[:"); ok {
			if class, _, ok := strings.Cut(rest, ":]"); ok {
				matched = matched || c <= unicode.MaxASCII && inClass(class, rune(c))
				i += len(class) + len("[::]")
				continue
			}
		}
		low := literal()
		high := low
		if i+1 < len(pattern) && pattern[i] == '-' && pattern[i+1] != ']' {
			i++
			high = literal()
		}
		matched = matched || c == low || low <= c && c <= high
	}
	return 0
}

func inClass(class string, c rune) bool {
	switch class {
	case "alnum":
		return unicode.IsLetter(c) || unicode.IsDigit(c)
	case "alpha":
		return unicode.IsLetter(c)
	case "blank":
		return c == ' ' || c == '\t'
	case "cntrl":
		return unicode.IsControl(c)
	case "digit":
		return unicode.IsDigit(c)
	case "graph":
		return unicode.IsPrint(c) && c != ' '
	case "lower":
		return unicode.IsLower(c)
	case "print":
		return unicode.IsPrint(c)
	case "punct":
		return unicode.IsPunct(c) || unicode.IsSymbol(c)
	case "space":
		return unicode.IsSpace(c)
	case "upper":
		return unicode.IsUpper(c)
	case "xdigit":
		return strings.ContainsRune("0123456789abcdefABCDEF", c)
	}
	return false
}
