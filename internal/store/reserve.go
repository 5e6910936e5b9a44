package store

import (
	"context"
	"crypto/rand"
	"io"
	"os"

	"github.com/airlock-run/airlock/internal/fault"
)

// Deleting a session takes a write, so a full disk could never be freed. The
// reserve is a file that gives up its space for such writes, a step at a time.
const (
	reserveSuffix = "-reserve"
	reserveSize   = 2 << 20
	reserveStep   = 256 << 10
)

// WriteRemoval is Write for a change that leads to more free space. It works on a full disk.
func (s *Store) WriteRemoval(ctx context.Context, apply func(*Tx) error) error {
	return withReserve(s.path, func() error { return s.Write(ctx, apply) })
}

// withReserve spends the reserve of a database until write has room, or refills it if write needed none.
func withReserve(database string, write func() error) error {
	path := database + reserveSuffix
	err := write()
	if err == nil && sizeOf(path) < reserveSize {
		refill(path)
	}
	for fault.Is(err, fault.Exhausted) && spend(path) {
		err = write()
	}
	return err
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func spend(path string) bool {
	size := sizeOf(path)
	return size > 0 && os.Truncate(path, max(size-reserveStep, 0)) == nil
}

// refill takes what it can get. The bytes are random, so that no filesystem compresses them away.
func refill(path string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	_, _ = io.CopyN(file, rand.Reader, reserveSize-sizeOf(path))
}
