// Package redact finds secrets in text, in the forms that programs print them, and masks them.
package redact

import (
	"io"
	"strings"

	"github.com/airlock-run/airlock/internal/needle"
)

// MinLength is the length of the shortest secret that is masked. A shorter one
// would match ordinary text, so callers should refuse it or say so.
const MinLength = needle.MinLength

// Mask stands for each run of secret bytes.
const Mask = "***"

// Masker masks a fixed set of secrets. It is safe for concurrent use. A nil Masker masks nothing.
type Masker struct {
	masked  needle.Set
	telling needle.Set // those of them that cannot occur innocently
}

// New returns a Masker for the secrets that are at least MinLength long.
func New(secrets []string) *Masker {
	var telling, doubtful [][]byte
	for _, secret := range secrets {
		sure, unsure := parts(secret)
		telling, doubtful = appendForms(telling, sure), appendForms(doubtful, unsure)
	}
	m := &Masker{telling: needle.NewSet(telling)}
	if m.masked = m.telling; len(doubtful) > 0 {
		m.masked = needle.NewSet(append(doubtful, m.telling.All()...))
	}
	return m
}

func appendForms(needles [][]byte, texts []string) [][]byte {
	for _, text := range texts {
		for _, form := range forms(text) {
			needles = append(needles, []byte(form))
		}
	}
	return needles
}

// Needles returns the byte strings that show a secret to be present. Masking hides
// more, since a mistake there costs nothing. The caller must not change them.
func (m *Masker) Needles() [][]byte {
	if m == nil {
		return nil
	}
	return m.telling.All()
}

// String returns text with its secrets masked.
func (m *Masker) String(text string) string {
	var masked strings.Builder
	w := m.Writer(&masked)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return masked.String()
}

// Contains reports whether text holds one of the Needles.
func (m *Masker) Contains(text string) bool { return m != nil && m.telling.In([]byte(text)) }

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
		at, length, open := w.masker.masked.Next(text, start, final)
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
