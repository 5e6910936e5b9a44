package workspace

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/durable"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
)

type batchBuffer [1 << 20]byte

var batchBuffers = sync.Pool{New: func() any { return new(batchBuffer) }}

// batch adds blobs to a library with sequential writes and one fsync. Nobody
// else sees them before commit. Its user defers close.
type batch struct {
	lib     *Library
	limit   int64 // on the bytes that Put takes
	read    int64
	rewrite bool // store even what the library has

	collections int // of the library, when lacks last looked

	pack    *pack
	buf     []byte
	flushed int64 // where buf goes in the pack
	blobs   []blob
	sizes   map[tree.Hash]int64
}

func (l *Library) newBatch(limit int64) *batch {
	return &batch{lib: l, limit: limit, sizes: map[tree.Hash]int64{}}
}

// Put stores content under the hash that it turns out to have.
func (b *batch) Put(content io.Reader) (hash tree.Hash, size int64, err error) {
	if b.pack == nil {
		if b.pack, err = b.lib.takePack(); err != nil {
			return hash, 0, err
		}
		b.buf, b.flushed = batchBuffers.Get().(*batchBuffer)[:0], b.pack.size.Load()
	}
	if cap(b.buf)-len(b.buf) <= sizeLength {
		if err := b.flush(); err != nil {
			return hash, 0, err
		}
	}
	start := b.flushed + int64(len(b.buf))
	b.buf = binary.LittleEndian.AppendUint64(b.buf, 0)
	if hash, size, err = b.copy(content); err != nil {
		return hash, 0, err
	}

	_, pending := b.sizes[hash]
	if _, stored := b.lib.locate(hash); pending || stored && !b.rewrite {
		b.buf, b.flushed = b.buf[:max(start-b.flushed, 0)], min(b.flushed, start)
		return hash, size, nil
	}
	b.blobs, b.sizes[hash] = append(b.blobs, blob{hash, location{b.pack, start + sizeLength, size}}), size
	if start >= b.flushed {
		binary.LittleEndian.PutUint64(b.buf[start-b.flushed:], uint64(size))
	} else {
		_, err = b.pack.file.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(size)), start)
	}
	return hash, size, err
}

func (b *batch) copy(content io.Reader) (hash tree.Hash, size int64, err error) {
	sum := sha256.New()
	for err == nil {
		if len(b.buf) == cap(b.buf) {
			if err := b.flush(); err != nil {
				return hash, 0, err
			}
		}
		var n int
		free := b.buf[len(b.buf):cap(b.buf)]
		n, err = content.Read(free)
		sum.Write(free[:n])
		b.buf, size = b.buf[:len(b.buf)+n], size+int64(n)
		if b.read += int64(n); b.read > b.limit {
			return hash, 0, fault.New(fault.TooLarge, "the files hold more than %s", api.Size(b.limit))
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return tree.Hash(sum.Sum(hash[:0])), size, err
}

func (b *batch) flush() error {
	if _, err := b.pack.file.WriteAt(b.buf, b.flushed); err != nil {
		return err
	}
	if len(b.buf) > cap(b.buf)/2 {
		startWriting(b.pack.file, b.flushed, int64(len(b.buf)))
	}
	b.buf, b.flushed = b.buf[:0], b.flushed+int64(len(b.buf))
	return nil
}

func (b *batch) commit() error {
	if len(b.blobs) == 0 {
		return nil
	}
	first := b.pack.records == 0
	if err := b.flush(); err != nil {
		return err
	}
	if err := b.pack.commit(b.blobs); err != nil {
		return err
	}
	// A new pack may be the first in its directory, and that the first in the store.
	for dir, n := b.lib.dir, 0; first && n < 3; dir, n = filepath.Dir(dir), n+1 {
		if err := durable.Sync(dir); err != nil {
			return err
		}
	}
	b.lib.mu.Lock()
	defer b.lib.mu.Unlock()
	for _, added := range b.blobs {
		b.lib.index[added.hash] = added.location
	}
	b.blobs = nil
	clear(b.sizes)
	return nil
}

// close drops what was not committed.
func (b *batch) close() {
	if b.pack == nil {
		return
	}
	if info, err := b.pack.file.Stat(); err != nil || info.Size() > b.pack.size.Load() {
		_ = b.pack.file.Truncate(b.pack.size.Load()) // what stays is overwritten, or collected
	}
	batchBuffers.Put((*batchBuffer)(b.buf[:cap(b.buf)]))
	b.lib.mu.Lock()
	defer b.lib.mu.Unlock()
	b.pack.taken, b.pack = false, nil
}

// takePack returns a pack that nobody else writes to.
func (l *Library) takePack() (*pack, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.packs {
		if !p.taken && !p.resting && p.size.Load() < fullPack {
			p.taken = true
			return p, nil
		}
	}
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return nil, err
	}
	l.lastPack++
	p, err := createPack(filepath.Join(l.dir, fmt.Sprintf("%08d", l.lastPack)))
	if err != nil {
		return nil, err
	}
	p.taken, l.packs = true, append(l.packs, p)
	return p, nil
}
