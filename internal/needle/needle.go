// Package needle looks for many byte strings at once, in one pass over the text.
// After its first MinLength bytes a needle may be wrapped: line breaks in the text do not hide it.
package needle

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MinLength is the length of the shortest needle.
const MinLength = 6

const hashBits = 16

// Span returns how much text a needle can cover: enough for a CRLF after every 16 bytes.
func Span(needle []byte) int { return len(needle) + len(needle)/8 + 2 }

// Set is a fixed set of needles. It is safe for concurrent use, and its zero value is empty.
type Set struct {
	sorted [][]byte
	starts *[1 << hashBits / 8]byte // a bit for each hashStart: whether a needle may start with these bytes
}

// NewSet returns the set of those needles that are at least MinLength long. It keeps their bytes.
func NewSet(needles [][]byte) Set {
	needles = slices.DeleteFunc(slices.Clone(needles), func(needle []byte) bool { return len(needle) < MinLength })
	if len(needles) == 0 {
		return Set{}
	}
	slices.SortFunc(needles, bytes.Compare)
	s := Set{sorted: slices.CompactFunc(needles, bytes.Equal), starts: new([1 << hashBits / 8]byte)}
	for _, needle := range s.sorted {
		hash := hashStart(needle)
		s.starts[hash/8] |= 1 << (hash % 8)
	}
	return s
}

func hashStart(text []byte) uint32 {
	return binary.LittleEndian.Uint32(text) * 2654435761 >> (32 - hashBits)
}

// All returns the needles, which the caller must not change.
func (s Set) All() [][]byte { return s.sorted }

// In reports whether text holds a needle.
func (s Set) In(text []byte) bool {
	at, _, _ := s.Next(text, 0, true)
	return at < len(text)
}

// Next finds the first position from start on where a needle begins, and the length of the
// longest one there. Unless text is final, it also stops, with open set, where the rest of
// text could grow into a needle. It returns len(text) if there is neither.
func (s Set) Next(text []byte, start int, final bool) (at, length int, open bool) {
	if len(s.sorted) == 0 {
		return len(text), 0, false
	}
	for at = start; at < len(text); at++ {
		rest := text[at:]
		if len(rest) >= MinLength {
			if hash := hashStart(rest); s.starts[hash/8]&(1<<(hash%8)) == 0 {
				continue
			}
		}
		key := rest[:min(len(rest), MinLength)]
		first, _ := slices.BinarySearchFunc(s.sorted, key, bytes.Compare)
		for _, needle := range s.sorted[first:] {
			if !bytes.HasPrefix(needle, key) {
				break
			}
			if covered, whole := follow(rest, needle); whole {
				length = max(length, covered)
			} else if !final && covered == len(rest) {
				return at, 0, true
			}
		}
		if length > 0 {
			break
		}
	}
	return at, length, false
}

// follow returns how much of text agrees with needle, and whether that is the whole needle.
func follow(text, needle []byte) (covered int, whole bool) {
	if bytes.HasPrefix(text, needle) {
		return len(needle), true
	}
	matched := 0
	for text = text[:min(len(text), Span(needle))]; covered < len(text) && matched < len(needle); covered++ {
		if c := text[covered]; c == needle[matched] {
			matched++
		} else if c != '\n' && c != '\r' {
			break
		}
	}
	return covered, matched == len(needle)
}
