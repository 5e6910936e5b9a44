package tree

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
)

// An encoding is the version, a count, the entries and a CRC-32. Each path is
// stored as what it adds to the one before.
const (
	encodingVersion = 1
	maxEncoded      = 512 << 20 // also bounds the decoded paths, which prefixes can multiply
	minEntrySize    = 4
)

// Fields selects the optional parts of an entry.
type Fields byte

// The optional parts. The low bits of the same byte hold the Kind.
const (
	Hashes Fields = 1 << (iota + 3)
	Times
	Stamps
	links

	kindBits = Hashes - 1
)

// Encode returns the compact form of m, with the chosen optional parts.
func (m Manifest) Encode(fields Fields) []byte {
	out := binary.AppendUvarint(append(make([]byte, 0, 16+80*len(m)), encodingVersion), uint64(len(m)))
	previous := ""
	for i := range m {
		e := &m[i]
		shared := sharedPrefix(previous, e.Path)
		out = appendString(binary.AppendUvarint(out, uint64(shared)), e.Path[shared:])
		previous = e.Path

		has := e.fields() & (fields | links)
		out = binary.AppendUvarint(append(out, byte(has)|byte(e.Kind)), uint64(e.Mode))
		switch e.Kind {
		case File:
			out = binary.AppendUvarint(out, uint64(e.Size))
		case Symlink:
			out = appendString(out, e.Target)
		}
		if has&Hashes != 0 {
			out = append(out, e.Hash[:]...)
		}
		if has&Times != 0 {
			out = binary.LittleEndian.AppendUint64(out, uint64(e.ModTime))
		}
		if has&Stamps != 0 {
			out = binary.LittleEndian.AppendUint64(binary.AppendUvarint(out, e.Stamp.Inode), uint64(e.Stamp.ChangeTime))
		}
		if has&links != 0 {
			out = appendString(out, e.Link)
		}
	}
	return binary.LittleEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
}

func (e *Entry) fields() (has Fields) {
	if e.Kind == File && !e.Unread() {
		has |= Hashes
	}
	if e.ModTime != 0 {
		has |= Times
	}
	if e.Stamp != (Stamp{}) {
		has |= Stamps
	}
	if e.Link != "" {
		has |= links
	}
	return has
}

func appendString(out []byte, s string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(s))), s...)
}

// Digest identifies m by its paths, kinds, modes and content. Times do not count.
func (m Manifest) Digest() Hash { return Sum(m.Encode(Hashes)) }

// Decode reads and validates what Encode wrote, which may be hostile.
func Decode(data []byte) (Manifest, error) {
	m, err := AppendDecoded(nil, data)
	if err != nil {
		return nil, err
	}
	return m, m.Validate()
}

// AppendDecoded appends the entries of one encoding to m. It does not validate them.
func AppendDecoded(m Manifest, data []byte) (Manifest, error) {
	body := len(data) - crc32.Size
	if body < 2 || crc32.ChecksumIEEE(data[:body]) != binary.LittleEndian.Uint32(data[body:]) {
		return nil, errDamaged()
	}
	if data[0] != encodingVersion {
		return nil, fault.New(fault.Unsupported, "the file list has format %d, and this program reads %d", data[0], encodingVersion).
			Fix("use the same release of airlock on both sides")
	}
	d := decoder{rest: data[1:body]}
	count := int(d.number(uint64(len(d.rest) / minEntrySize)))
	if count > 2*MaxEntries { // a delta may remove one whole tree and add another
		return nil, errTooManyEntries()
	}
	m = append(m, make(Manifest, count)...)
	previous := ""
	for i := len(m) - count; i < len(m) && !d.damaged; i++ {
		d.entry(&m[i], previous)
		previous = m[i].Path
	}
	if d.damaged || len(d.rest) > 0 {
		return nil, errDamaged()
	}
	return m, nil
}

func errDamaged() error { return fault.New(fault.Invalid, "the file list is damaged") }

type decoder struct {
	rest    []byte
	paths   strings.Builder // holds many paths, to spare an allocation for each
	total   int
	damaged bool
}

func (d *decoder) entry(e *Entry, previous string) {
	e.Path = d.path(previous[:d.number(uint64(len(previous)))], d.text())
	has := Fields(d.take(1)[0])
	e.Kind, e.Mode = Kind(has&kindBits), uint32(d.number(0o777))
	switch e.Kind {
	case File:
		e.Size = int64(d.number(math.MaxInt64))
	case Symlink:
		*e = NewSymlink(e.Path, string(d.text()))
	}
	if has&Hashes != 0 {
		e.Hash = Hash(d.take(len(e.Hash)))
	}
	if has&Times != 0 {
		e.ModTime = int64(binary.LittleEndian.Uint64(d.take(8)))
	}
	if has&Stamps != 0 {
		e.Stamp = Stamp{Inode: d.number(math.MaxUint64), ChangeTime: int64(binary.LittleEndian.Uint64(d.take(8)))}
	}
	if has&links != 0 {
		e.Link = string(d.text())
	}
	if e.Kind != File && has&(Hashes|links) != 0 {
		d.damaged = true
	}
}

func (d *decoder) path(prefix string, suffix []byte) string {
	length := len(prefix) + len(suffix)
	if d.total += length; d.total > maxEncoded || length > MaxPath {
		d.damaged = true
		return ""
	}
	if d.paths.Cap()-d.paths.Len() < length {
		d.paths.Reset()
		d.paths.Grow(max(length, min(len(d.rest), 32<<10)))
	}
	d.paths.WriteString(prefix)
	d.paths.Write(suffix)
	return d.paths.String()[d.paths.Len()-length:]
}

func (d *decoder) number(limit uint64) uint64 {
	value, n := binary.Uvarint(d.rest)
	if n <= 0 || value > limit {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) text() []byte { return d.take(int(d.number(MaxPath))) }

func (d *decoder) take(n int) []byte {
	if n > len(d.rest) {
		d.damaged = true
		return make([]byte, n)
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}
