package workspace

import (
	"bytes"
	"encoding/binary"

	"github.com/airlock-run/airlock/internal/tree"
)

// trackedPaths passes visit each path in git's index, but for those that git expects no file at.
// The index is hostile: it is read for as far as it makes sense. visit may not keep the path.
func trackedPaths(index []byte, idLength int, visit func(path []byte)) {
	const (
		headerLength, statLength = 12, 40
		extended, skipWorktree   = 0x4000, 0x4000 // in the first and the second word of flags
	)
	if len(index) < headerLength || string(index[:4]) != "DIRC" {
		return
	}
	order := binary.BigEndian
	compressed, count, rest := order.Uint32(index[4:]) == 4, order.Uint32(index[8:]), index[headerLength:]
	var path []byte
	for range min(count, tree.MaxEntries) {
		at, kept, expected := statLength+idLength+2, 0, true
		if len(rest) < at+2 {
			return
		}
		if order.Uint16(rest[at-2:])&extended != 0 {
			expected, at = order.Uint16(rest[at:])&skipWorktree == 0, at+2
		}
		if compressed { // the name follows a count of the bytes to drop from the one before
			dropped := -1
			for more := true; more && at < len(rest) && dropped <= len(path); at++ {
				dropped, more = (dropped+1)<<7|int(rest[at]&0x7f), rest[at]&0x80 != 0
			}
			kept = len(path) - dropped
		}
		length := bytes.IndexByte(rest[at:], 0)
		if length < 0 || kept < 0 || kept+length > tree.MaxPath {
			return
		}
		path = append(path[:kept], rest[at:at+length]...)
		if at += length + 1; !compressed {
			at = (at + 7) &^ 7
		}
		if rest = rest[min(at, len(rest)):]; expected {
			visit(path)
		}
	}
}
