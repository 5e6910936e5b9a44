// Package tree describes a directory as a manifest of its entries, for the CLI,
// the server and the guest alike.
package tree

import (
	"crypto/sha256"
	"encoding/hex"
)

// Hash is the SHA-256 of a file's content or of a link's target.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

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
	Path   string // relative, slash-separated and clean; any bytes but NUL
	Kind   Kind
	Mode   uint32 // permission bits
	Size   int64
	Hash   Hash
	Target string // what a Symlink holds
}
