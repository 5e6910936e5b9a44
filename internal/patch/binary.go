package patch

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
	"strconv"
)

const (
	base85Digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	// A line starts with the letter that says how many bytes it encodes.
	lengthLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	bytesPerLine  = len(lengthLetters)
)

// writeBinary writes both versions whole, so that the patch can be reversed.
func writeBinary(out *bufio.Writer, from, to version) error {
	put(out, "GIT binary patch\n")
	for _, v := range []version{to, from} {
		put(out, "literal ", strconv.FormatInt(v.size, 10), "\n")
		lines := &base85Writer{out: out}
		compressed, err := zlib.NewWriterLevel(lines, zlib.BestSpeed)
		if err != nil {
			return err
		}
		if err := errors.Join(v.copyTo(compressed), compressed.Close(), lines.flush()); err != nil {
			return err
		}
		put(out, "\n")
	}
	return nil
}

// base85Writer writes git's lines of base 85, whose alphabet is not that of encoding/ascii85.
type base85Writer struct {
	out     io.Writer
	pending [bytesPerLine]byte
	held    int
	line    []byte
}

func (w *base85Writer) Write(p []byte) (int, error) {
	for done := 0; done < len(p); {
		n := copy(w.pending[w.held:], p[done:])
		done, w.held = done+n, w.held+n
		if w.held == bytesPerLine {
			if err := w.flush(); err != nil {
				return done, err
			}
		}
	}
	return len(p), nil
}

func (w *base85Writer) flush() error {
	if w.held == 0 {
		return nil
	}
	clear(w.pending[w.held:])
	w.line = append(w.line[:0], lengthLetters[w.held-1])
	for i := 0; i < w.held; i += 4 {
		var digits [5]byte
		value := binary.BigEndian.Uint32(w.pending[i:])
		for d := len(digits) - 1; d >= 0; d-- {
			digits[d], value = base85Digits[value%85], value/85
		}
		w.line = append(w.line, digits[:]...)
	}
	w.held, w.line = 0, append(w.line, '\n')
	_, err := w.out.Write(w.line)
	return err
}
