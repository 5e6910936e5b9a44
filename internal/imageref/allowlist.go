package imageref

import (
	"path"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
)

// Allowlist is a set of images. The zero value admits none.
type Allowlist struct {
	rules []rule
}

type rule struct {
	text  string // normalised
	match func(Ref) bool
}

// ParseAllowlist reads patterns of these forms:
//
//	host, python:3.12, python@sha256:..., oci:/srv/base   exactly that reference
//	python:3.*                                            the tags that match
//	python:*                                              every tag and digest of the repository
//	registry.example.com/team/*                                        every repository below, at any depth
//
// Every pattern fixes the registry, so that no caller chooses where the server connects.
func ParseAllowlist(patterns []string) (Allowlist, error) {
	var list Allowlist
	for _, pattern := range patterns {
		parsed, err := parseRule(strings.TrimSpace(pattern))
		if err != nil {
			return Allowlist{}, fault.New(fault.Invalid, "%q is not an image or a pattern of images", pattern).
				Fix("write host, an image such as python:3.12, or a pattern such as python:3.*, python:* or registry.example.com/team/*")
		}
		list.rules = append(list.rules, parsed)
	}
	return list, nil
}

// A pattern is normalised by parsing it with a stand-in for its wildcard.
func parseRule(pattern string) (rule, error) {
	if namespace, ok := strings.CutSuffix(pattern, "/*"); ok {
		const standIn = "/any/any"
		sample, err := parseRegistry(namespace + standIn)
		prefix := strings.TrimSuffix(sample.Repository, standIn) + "/"
		return rule{prefix + "*", func(r Ref) bool { return strings.HasPrefix(r.Repository, prefix) }}, err
	}
	if name, glob, _ := strings.CutLast(pattern, ":"); strings.Contains(glob, "*") {
		tag := strings.ReplaceAll(glob, "*", "any")
		sample, err := parseRegistry(name + ":" + tag)
		if err == nil && sample.Tag != tag {
			err = path.ErrBadPattern
		}
		return rule{sample.Repository + ":" + glob, func(r Ref) bool {
			matched, _ := path.Match(glob, r.Tag) // of what a tag may hold, only * is special
			return matched && r.Repository == sample.Repository
		}}, err
	}
	exact, err := Parse(pattern)
	return rule{exact.String(), func(r Ref) bool { return r == exact }}, err
}

// Allows reports whether any pattern admits ref.
func (a Allowlist) Allows(ref Ref) bool {
	return slices.ContainsFunc(a.rules, func(r rule) bool { return r.match(ref) })
}

// Patterns returns the normalised patterns, in their order.
func (a Allowlist) Patterns() []string {
	patterns := make([]string, len(a.rules))
	for i, r := range a.rules {
		patterns[i] = r.text
	}
	return patterns
}
