// Package tree describes a directory as a manifest of its entries, for the CLI,
// the server and the guest alike.
package tree

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/airlock-run/airlock/internal/fault"
)

// Hash is the SHA-256 of a file's content or of a link's target.
type Hash [sha256.Size]byte

// EmptyHash is the hash of no bytes.
var EmptyHash = Sum(nil)

// Sum returns the hash of content.
func Sum(content []byte) Hash { return sha256.Sum256(content) }

// ParseHash reads what Hash.String writes.
func ParseHash(text string) (Hash, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != sha256.Size {
		return Hash{}, fault.New(fault.Invalid, "%.80q is not a SHA-256 hash in hexadecimal", text)
	}
	return Hash(raw), nil
}

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHash(string(text))
	return err
}

// Kind is the kind of an entry.
type Kind uint8

// The kinds of entry. Sockets and devices have none: they are skipped and named.
const (
	File Kind = iota + 1
	Dir
	Symlink
	FIFO
)

// Entry is one file, directory, link or pipe.
type Entry struct {
	Path    string // relative, slash-separated and clean; any bytes but NUL
	Kind    Kind
	Mode    uint32 // permission bits
	Size    int64
	Hash    Hash   // zero on a File that was not read
	Target  string // what a Symlink holds
	Link    string // an earlier File that this one is a hard link to; without it, this one is a copy
	ModTime int64  // of a File or Dir, in Unix nanoseconds
	Stamp   Stamp
}

// Stamp identifies one state of a file on one disk. No program can change the
// file and keep its stamp. The zero Stamp matches nothing. A directory has one
// only in a manifest that lists every name in it.
type Stamp struct {
	Inode      uint64
	ChangeTime int64
}

// NewSymlink returns the entry of a symbolic link.
func NewSymlink(path, target string) Entry {
	return Entry{Path: path, Kind: Symlink, Mode: 0o777, Size: int64(len(target)), Hash: Sum([]byte(target)), Target: target}
}

// Same reports whether two entries have the same kind, mode and content.
func (e *Entry) Same(other *Entry) bool {
	return e.Kind == other.Kind && e.Mode == other.Mode && e.Size == other.Size && e.Hash == other.Hash
}

// Unread reports whether e is a file whose content is not known.
func (e *Entry) Unread() bool { return e.Kind == File && e.Hash == Hash{} }

// Untouched reports whether now is provably the file that e saw.
func (e *Entry) Untouched(now *Entry) bool {
	return e.Stamp != Stamp{} && e.Stamp == now.Stamp && e.Size == now.Size && e.ModTime == now.ModTime && e.Mode == now.Mode
}
