// Package redact finds secrets in text, in the forms that programs print them, and masks them.
package redact

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
)

// MinLength is the length of the shortest secret that is masked. A shorter one
// would match ordinary text, so callers should refuse it or say so.
const MinLength = 6

// Mask stands for each run of secret bytes.
const Mask = "***"

// Masker masks a fixed set of secrets. It is safe for concurrent use. A nil Masker masks nothing.
type Masker struct {
	needles [][]byte // sorted, each at least MinLength long
	starts  []bool   // by hashStart: whether a needle may start with these bytes
}

// New returns a Masker for the secrets that are at least MinLength long.
func New(secrets []string) *Masker {
	var all []string
	for _, secret := range secrets {
		all = append(all, forms(secret)...)
	}
	slices.Sort(all)
	m := &Masker{}
	for _, form := range slices.Compact(all) {
		if len(form) >= MinLength {
			m.needles = append(m.needles, []byte(form))
		}
	}
	if len(m.needles) > 0 {
		m.starts = make([]bool, 1<<hashBits)
	}
	for _, needle := range m.needles {
		m.starts[hashStart(needle)] = true
	}
	return m
}

const hashBits = 14

func hashStart(text []byte) uint32 {
	return binary.LittleEndian.Uint32(text) * 2654435761 >> (32 - hashBits)
}

// Needles returns every byte string that counts as a secret. The caller must not change them.
func (m *Masker) Needles() [][]byte {
	if m == nil {
		return nil
	}
	return m.needles
}

// String returns text with its secrets masked.
func (m *Masker) String(text string) string {
	var masked strings.Builder
	w := m.Writer(&masked)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return masked.String()
}

// Contains reports whether text holds a secret.
func (m *Masker) Contains(text string) bool {
	if len(m.Needles()) == 0 {
		return false
	}
	at, _, _ := m.next([]byte(text), 0, true)
	return at < len(text)
}

// next finds the first position from start on where a needle begins, and the length of the
// longest one there. Unless text is final, it also stops, with open set, where the rest of
// text could grow into a needle. It returns len(text) if there is neither.
func (m *Masker) next(text []byte, start int, final bool) (at, length int, open bool) {
	for at = start; at < len(text); at++ {
		rest := text[at:]
		if len(rest) >= MinLength && !m.starts[hashStart(rest)] {
			continue
		}
		key := rest[:min(len(rest), MinLength)]
		first, _ := slices.BinarySearchFunc(m.needles, key, bytes.Compare)
		for _, needle := range m.needles[first:] {
			if !bytes.HasPrefix(needle, key) {
				break
			}
			if bytes.HasPrefix(rest, needle) {
				length = len(needle)
			} else if !final && bytes.HasPrefix(needle, rest) {
				return at, 0, true
			}
		}
		if length > 0 {
			break
		}
	}
	return at, length, false
}

// Writer returns a writer that masks what passes through it to w, however it is split into
// writes. It holds back only bytes that could begin a secret. Close writes those, and leaves w open.
func (m *Masker) Writer(w io.Writer) io.WriteCloser { return &writer{masker: m, out: w} }

type writer struct {
	masker  *Masker
	out     io.Writer
	held    []byte
	covered int  // how many of the held bytes belong to a secret that is already masked
	masking bool // the last thing written was a Mask
	scratch []byte
}

func (w *writer) Write(p []byte) (int, error) {
	if len(w.masker.Needles()) == 0 {
		return w.out.Write(p)
	}
	text := p
	if len(w.held) > 0 {
		w.held = append(w.held, p...)
		text = w.held
	}
	if err := w.emit(text, false); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *writer) Close() error {
	if len(w.held) == 0 {
		return nil
	}
	return w.emit(w.held, true)
}

func (w *writer) emit(text []byte, final bool) (err error) {
	masked, done := w.scratch[:0], w.covered
	for start := 0; ; {
		at, length, open := w.masker.next(text, start, final)
		if at > done {
			masked, done, w.masking = append(masked, text[done:at]...), at, false
		}
		if open || at == len(text) {
			w.held, w.covered, w.scratch = append(w.held[:0], text[at:]...), done-at, masked
			break
		}
		if !w.masking {
			masked, w.masking = append(masked, Mask...), true
		}
		start, done = at+1, max(done, at+length)
	}
	if len(masked) > 0 {
		_, err = w.out.Write(masked)
	}
	return err
}
