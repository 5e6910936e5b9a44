package tree

import (
	"slices"
	"strings"
	"sync"
)

// MaxIgnoreFile is the size of the largest ignore file that is read.
const MaxIgnoreFile = 1 << 20

// Ignore holds rules in the syntax of .gitignore. The zero value ignores
// nothing. It is safe for concurrent use.
type Ignore struct {
	mu    sync.RWMutex
	rules map[string][]rule // by the directory of their file
}

type rule struct {
	glob     glob
	anchored bool
	negated  bool
	dirOnly  bool
}

// Add adds the rules of a file in dir, which is "" for the root. They win over
// those added to dir before, and over those of the directories above.
func (ig *Ignore) Add(dir string, content []byte) {
	var rules []rule
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		trimmed := strings.TrimRight(line, " ")
		if escapes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); escapes%2 == 1 && trimmed != line {
			trimmed += " "
		}
		if trimmed == "" || trimmed[0] == '#' {
			continue
		}
		var r rule
		trimmed, r.negated = strings.CutPrefix(trimmed, "!")
		trimmed, r.dirOnly = strings.CutSuffix(trimmed, "/")
		r.anchored = strings.Contains(trimmed, "/")
		r.glob = strings.Split(strings.TrimPrefix(trimmed, "/"), "/")
		rules = append(rules, r)
	}
	ig.mu.Lock()
	defer ig.mu.Unlock()
	if ig.rules == nil {
		ig.rules = map[string][]rule{}
	}
	ig.rules[dir] = append(ig.rules[dir], rules...)
}

// Match reports whether the rules ignore path or a directory above it.
func (ig *Ignore) Match(path string, isDir bool) bool {
	for i := range len(path) {
		if path[i] == '/' && ig.MatchEntry(path[:i], true) {
			return true
		}
	}
	return ig.MatchEntry(path, isDir)
}

// MatchEntry is Match for a path whose directory is known not to be ignored.
func (ig *Ignore) MatchEntry(path string, isDir bool) bool {
	ig.mu.RLock()
	defer ig.mu.RUnlock()
	if len(ig.rules) == 0 {
		return false
	}
	names := strings.Split(path, "/")
	dir := path
	for depth := range slices.Backward(names) {
		dir, _ = Split(dir)
		for _, r := range slices.Backward(ig.rules[dir]) {
			if r.dirOnly && !isDir {
				continue
			}
			if r.anchored && r.glob.match(names[depth:]) || !r.anchored && matchName(r.glob[0], names[len(names)-1]) {
				return !r.negated
			}
		}
	}
	return false
}
