package tree

import (
	"bytes"
	"io"
)

var zeros buffer

// holeWriter leaves holes for zeros, so that a sparse file takes no more space for having been copied.
type holeWriter struct {
	file io.WriteSeeker
	owed int64 // zeros that have not been written
}

// writeSparsely has fill write the content of a new file.
func writeSparsely(file io.WriteSeeker, fill func(io.Writer) error) error {
	w := &holeWriter{file: file}
	err := fill(w)
	if err == nil && w.owed > 0 { // only a write gives the file its length
		w.owed--
		_, err = w.put(zeros[:1])
	}
	return err
}

func (w *holeWriter) Write(p []byte) (int, error) {
	if bytes.HasPrefix(zeros[:], p) {
		w.owed += int64(len(p))
		return len(p), nil
	}
	return w.put(p)
}

func (w *holeWriter) put(p []byte) (int, error) {
	if w.owed > 0 {
		if _, err := w.file.Seek(w.owed, io.SeekCurrent); err != nil {
			return 0, err
		}
		w.owed = 0
	}
	return w.file.Write(p)
}
