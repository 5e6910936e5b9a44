package tree

import "iter"

// Pairs walks two manifests together, giving each path's entry in both. One of
// the two may be nil.
func Pairs(a, b Manifest) iter.Seq2[*Entry, *Entry] {
	return func(yield func(*Entry, *Entry) bool) {
		for i, j := 0, 0; i < len(a) || j < len(b); {
			var order int
			switch {
			case i == len(a):
				order = 1
			case j == len(b):
				order = -1
			default:
				order = Compare(a[i].Path, b[j].Path)
			}
			var left, right *Entry
			if order <= 0 {
				left, i = &a[i], i+1
			}
			if order >= 0 {
				right, j = &b[j], j+1
			}
			if !yield(left, right) {
				return
			}
		}
	}
}

// Change is one path that differs between two trees. Old is nil for a new
// entry, and New for a removed one.
type Change struct {
	Path     string
	Old, New *Entry
}

// Diff lists, in order, the entries whose kind, mode or content differs,
// directories included. Times, stamps and hard links do not count.
func Diff(before, after Manifest) []Change {
	var changes []Change
	for old, now := range Pairs(before, after) {
		switch {
		case old == nil:
			changes = append(changes, Change{Path: now.Path, New: now})
		case now == nil || !old.Same(now):
			changes = append(changes, Change{Path: old.Path, Old: old, New: now})
		}
	}
	return changes
}

// Delta turns one manifest into another. It is in the order of Compare, and an
// entry with only a Path removes that path.
type Delta []Entry

// DeltaTo returns the exact difference from m to next.
func (m Manifest) DeltaTo(next Manifest) Delta {
	var delta Delta
	for old, now := range Pairs(m, next) {
		if now == nil {
			delta = append(delta, Entry{Path: old.Path})
		} else if old == nil || *old != *now {
			delta = append(delta, *now)
		}
	}
	return delta
}

// Apply returns m changed by delta, which may be hostile: the result is validated.
func (m Manifest) Apply(delta Delta) (Manifest, error) {
	if len(delta) == 0 {
		return m, nil
	}
	next := make(Manifest, 0, len(m)+len(delta))
	for old, now := range Pairs(m, Manifest(delta)) {
		if now == nil {
			next = append(next, *old)
		} else if now.Kind != 0 {
			next = append(next, *now)
		}
	}
	return next, next.Validate()
}
