package workspace

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
)

// A pack is its magic, then blobs, each after its size. Its index holds a
// record for each blob that is known to be on disk. docs/storage.md has the reasons.
const (
	packMagic    = "airlock pack 1\n"
	packSuffix   = ".pack"
	indexSuffix  = ".index"
	sizeLength   = 8
	recordLength = sha256.Size + sizeLength + crc32.Size
	fullPack     = 256 << 20 // no batch starts in a pack of this size
)

// pack is one file of blobs. Only the batch that has taken it writes to it.
type pack struct {
	path string   // without a suffix
	file *os.File // of a removed pack, closed by the runtime when the last reader has gone

	size    atomic.Int64 // up to the end of the last indexed blob
	records int64
	opened  time.Time
	written time.Time
	taken   bool
	resting bool // takes no more blobs, so that it can grow old enough to be collected
}

type location struct {
	pack         *pack
	offset, size int64
}

func (l location) reader() *io.SectionReader {
	return io.NewSectionReader(l.pack.file, l.offset, l.size)
}

type blob struct {
	hash tree.Hash
	location
}

func newPack(path string, file *os.File) *pack {
	p := &pack{path: path, file: file, opened: time.Now()}
	p.size.Store(int64(len(packMagic)))
	return p
}

func createPack(path string) (*pack, error) {
	if err := os.Remove(path + indexSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := os.OpenFile(path+packSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := file.WriteString(packMagic); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newPack(path, file), nil
}

// openPack returns a pack and its blobs. It indexes what a crash left unindexed.
func openPack(path string) (_ *pack, _ []blob, err error) {
	file, err := os.OpenFile(path+packSuffix, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if err := checkMagic(file); err != nil {
		return nil, nil, err
	}
	index, err := os.ReadFile(path + indexSuffix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	p := newPack(path, file)
	blobs := make([]blob, 0, len(index)/recordLength)
	for ; len(index) >= recordLength; index = index[recordLength:] {
		body, sum := index[:recordLength-crc32.Size], index[recordLength-crc32.Size:]
		b := blob{tree.Hash(body), location{p, p.size.Load() + sizeLength, int64(binary.LittleEndian.Uint64(body[sha256.Size:]))}}
		if crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(sum) || b.offset+b.size > info.Size() {
			break
		}
		blobs, p.records = append(blobs, b), p.records+1
		p.size.Store(b.offset + b.size)
	}
	if p.size.Load() < info.Size() {
		tail, err := p.readTail(info.Size())
		if err == nil {
			err = p.commit(tail)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("recover %s: %w", file.Name(), err)
		}
		blobs = append(blobs, tail...)
	}
	p.written = info.ModTime()
	return p, blobs, nil
}

func checkMagic(file *os.File) error {
	var magic, unwritten [len(packMagic)]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if magic == unwritten { // a crash came before the first commit
		_, err := file.WriteAt([]byte(packMagic), 0)
		return err
	}
	if string(magic[:]) != packMagic {
		return fault.New(fault.Unsupported, "%s is not in a format that this release reads", file.Name()).Fix("upgrade airlock")
	}
	return nil
}

// readTail hashes the blobs past the index. A torn one gets a hash that nothing refers to.
func (p *pack) readTail(end int64) ([]blob, error) {
	var tail []blob
	in := bufio.NewReaderSize(io.NewSectionReader(p.file, p.size.Load(), end-p.size.Load()), tree.StreamBuffer)
	for at := p.size.Load() + sizeLength; at < end; {
		var size int64
		if err := binary.Read(in, binary.LittleEndian, &size); err != nil {
			return nil, err
		}
		if size <= 0 || size > end-at {
			break
		}
		sum := sha256.New()
		if _, err := io.CopyN(sum, in, size); err != nil {
			return nil, err
		}
		tail = append(tail, blob{tree.Hash(sum.Sum(nil)), location{p, at, size}})
		at += size + sizeLength
	}
	return tail, nil
}

// commit makes durable the blobs that were written after p.size, and cuts off what follows them.
func (p *pack) commit(blobs []blob) error {
	end := p.size.Load()
	records := make([]byte, 0, len(blobs)*recordLength)
	for _, b := range blobs {
		start := len(records)
		records = binary.LittleEndian.AppendUint64(append(records, b.hash[:]...), uint64(b.size))
		records = binary.LittleEndian.AppendUint32(records, crc32.ChecksumIEEE(records[start:]))
		end = b.offset + b.size
	}
	if err := p.file.Truncate(end); err != nil || len(blobs) == 0 {
		return err
	}
	if err := p.file.Sync(); err != nil {
		return err
	}
	index, err := os.OpenFile(p.path+indexSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = index.WriteAt(records, p.records*recordLength)
	if err = errors.Join(err, index.Close()); err != nil {
		return err
	}
	p.size.Store(end)
	p.records, p.written = p.records+int64(len(blobs)), time.Now()
	return nil
}

func (p *pack) remove() error {
	if err := os.Remove(p.path + indexSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Remove(p.path + packSuffix)
}
