package apply

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/tree"
)

// check refuses changes, in order, that no honest pair of trees gives or that go where none may.
func (t Target) check(changes []tree.Change) error {
	var before, after []tree.Entry
	for i, c := range changes {
		if c.Old == nil && c.New == nil || c.Old != nil && c.Old.Path != c.Path || c.New != nil && c.New.Path != c.Path || i > 0 && changes[i-1].Path == c.Path {
			return fault.New(fault.Invalid, "the list of changes contradicts itself about %.200q", c.Path)
		}
		if err := t.checkPath(c.Path); err != nil {
			return err
		}
		if c.Old != nil {
			before = append(before, *c.Old)
		}
		if c.New != nil {
			after = append(after, *c.New)
		}
	}
	if _, err := tree.Build(before); err != nil {
		return err
	}
	_, err := tree.Build(after)
	return err
}

func (t Target) checkPath(path string) error {
	if err := tree.CheckPath(path); err != nil {
		return err
	}
	_, err := filepath.Localize(strings.ToValidUTF8(path, "_"))
	allowed := err == nil && !InGitDir(path) && !strings.Contains(path, temporaryName)
	for _, dir := range t.Protected {
		allowed = allowed && !strings.HasPrefix(strings.ToLower(path)+"/", strings.ToLower(dir)+"/")
	}
	if !allowed {
		return fault.New(fault.Denied, "nothing was changed, because Airlock never writes to %s", patch.Quote(path)).
			Fix("name the paths that you want: `airlock apply SESSION -- PATH...`")
	}
	return nil
}

// InGitDir reports whether a path is, or lies in, a .git under any spelling.
func InGitDir(path string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' }), isGitName)
}

// isGitName reports whether some filesystem takes name for .git. HFS+ ignores case and some
// invisible characters; NTFS also has short names and streams, and drops final dots and spaces.
func isGitName(name string) bool {
	name = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name)
	name, _, _ = strings.Cut(name, ":")
	name = strings.TrimRight(name, ". ")
	return strings.EqualFold(name, ".git") || strings.EqualFold(name, "git~1")
}
