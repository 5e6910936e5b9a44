package patch

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// exactEdits is a distance in lines up to which lcs finds the shortest diff. Further apart, it
// gives up early, which bounds its time, and replaces all that lies between its two searches.
const exactEdits = 90

// splitLines keeps each line's end.
func splitLines(text string) []string {
	return slices.AppendSeq(make([]string, 0, strings.Count(text, "\n")+1), strings.Lines(text))
}

// compare returns the edits that turn a into b, in order, with unchanged lines between any two.
func compare(a, b []string) []lcs.Diff {
	edits := appendEdits(nil, a, b, lcs.Diff{End: len(a), ReplEnd: len(b)})
	distance := 0
	for _, e := range edits {
		distance += e.End - e.Start + e.ReplEnd - e.ReplStart
	}
	if distance <= exactEdits || len(a) == 0 || len(b) == 0 {
		return edits
	}
	edits = nil
	var from anchor
	for _, to := range append(anchors(a, b), anchor{len(a), len(b)}) {
		edits = appendEdits(edits, a, b, lcs.Diff{Start: from.a, End: to.a, ReplStart: from.b, ReplEnd: to.b})
		from = anchor{to.a + 1, to.b + 1}
	}
	return edits
}

// appendEdits compares the parts of a and b that span names.
func appendEdits(edits []lcs.Diff, a, b []string, span lcs.Diff) []lcs.Diff {
	a, b = a[span.Start:span.End], b[span.ReplStart:span.ReplEnd]
	switch {
	case slices.Equal(a, b):
		return edits
	case len(a) == 0 || len(b) == 0:
		return append(edits, span)
	}
	for _, e := range lcs.DiffLines(a, b) {
		edits = append(edits, lcs.Diff{
			Start: span.Start + e.Start, End: span.Start + e.End,
			ReplStart: span.ReplStart + e.ReplStart, ReplEnd: span.ReplStart + e.ReplEnd,
		})
	}
	return edits
}

// anchor is a line that occurs once in each version.
type anchor struct{ a, b int }

// anchors returns the longest run of anchors that are in the same order in both versions.
func anchors(a, b []string) []anchor {
	type sighting struct{ inA, inB, atB int }
	seen := make(map[string]sighting)
	for _, line := range a {
		seen[line] = sighting{inA: seen[line].inA + 1}
	}
	for i, line := range b {
		if s, ok := seen[line]; ok {
			seen[line] = sighting{s.inA, s.inB + 1, i}
		}
	}

	type run struct {
		last   anchor
		before *run
	}
	var best []*run // best[n] is the run of n+1 anchors that ends earliest in b
	for i, line := range a {
		s := seen[line]
		if s.inA != 1 || s.inB != 1 {
			continue
		}
		n, _ := slices.BinarySearchFunc(best, s.atB, func(r *run, at int) int { return cmp.Compare(r.last.b, at) })
		if n == len(best) {
			best = append(best, nil)
		}
		best[n] = &run{last: anchor{i, s.atB}}
		if n > 0 {
			best[n].before = best[n-1]
		}
	}
	found := make([]anchor, len(best))
	if len(best) > 0 {
		for i, r := len(best)-1, best[len(best)-1]; r != nil; i, r = i-1, r.before {
			found[i] = r.last
		}
	}
	return found
}
