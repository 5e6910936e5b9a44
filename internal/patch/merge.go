package patch

import (
	"bytes"
	"slices"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// Merge combines the changes that ours and theirs each made to base. As in git, it fails
// where they changed the same or neighbouring lines differently, or a binary file.
func Merge(base, ours, theirs []byte) (merged []byte, ok bool) {
	switch {
	case bytes.Equal(base, ours):
		return theirs, true
	case bytes.Equal(base, theirs), bytes.Equal(ours, theirs):
		return ours, true
	case !IsText(base) || !IsText(ours) || !IsText(theirs):
		return nil, false
	}
	original := splitLines(string(base))
	left, right := newSide(original, ours), newSide(original, theirs)
	var lines []string
	done := 0
	for len(left.edits)+len(right.edits) > 0 {
		start := min(left.nextStart(len(original)), right.nextStart(len(original)))
		leftStart, rightStart := start+left.shift, start+right.shift
		end, leftChanged, rightChanged := start, false, false
	region:
		for {
			switch {
			case left.take(&end):
				leftChanged = true
			case right.take(&end):
				rightChanged = true
			default:
				break region
			}
		}
		chosen, other := left.lines[leftStart:end+left.shift], right.lines[rightStart:end+right.shift]
		if !leftChanged {
			chosen = other
		} else if rightChanged && !slices.Equal(chosen, other) {
			return nil, false
		}
		lines = append(append(lines, original[done:start]...), chosen...)
		done = end
	}
	for _, line := range append(lines, original[done:]...) {
		merged = append(merged, line...)
	}
	return merged, true
}

// side is one descendant of the base, with the edits that are not merged yet.
type side struct {
	lines []string
	edits []lcs.Diff
	shift int // from a line of the base to the same line here, after the edits taken so far
}

func newSide(original []string, content []byte) *side {
	lines := splitLines(string(content))
	return &side{lines: lines, edits: compare(original, lines)}
}

func (s *side) nextStart(otherwise int) int {
	if len(s.edits) == 0 {
		return otherwise
	}
	return s.edits[0].Start
}

// take extends a region of the base over the next edit, if that touches it.
func (s *side) take(end *int) bool {
	if len(s.edits) == 0 || s.edits[0].Start > *end {
		return false
	}
	e := s.edits[0]
	*end, s.shift, s.edits = max(*end, e.End), e.ReplEnd-e.End, s.edits[1:]
	return true
}
