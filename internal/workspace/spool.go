package workspace

import (
	"bytes"
	"io"
	"math"
	"os"
)

const (
	spoolMemory  = 1 << 20
	spoolPattern = "spool-*"
)

// spool holds what a client sends until all of it is there: the start in
// memory, and the rest in a file with no name. Its user defers close.
type spool struct {
	dir   string
	start []byte
	rest  *os.File
}

func (s *spool) Write(p []byte) (n int, err error) {
	if s.rest == nil && len(s.start)+len(p) <= spoolMemory {
		s.start = append(s.start, p...)
		return len(p), nil
	}
	if s.rest == nil {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return 0, err
		}
		if s.rest, err = os.CreateTemp(s.dir, spoolPattern); err != nil {
			return 0, err
		}
		if err := os.Remove(s.rest.Name()); err != nil {
			return 0, err
		}
	}
	return s.rest.Write(p)
}

func (s *spool) reader() io.Reader {
	if s.rest == nil {
		return bytes.NewReader(s.start)
	}
	return io.MultiReader(bytes.NewReader(s.start), io.NewSectionReader(s.rest, 0, math.MaxInt64))
}

func (s *spool) close() {
	if s.rest != nil {
		_ = s.rest.Close()
	}
}
