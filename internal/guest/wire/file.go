package wire

import (
	"time"

	"github.com/airlock-run/airlock/api"
)

// The methods for single files. A relative path starts at the workdir.
const (
	Stat      Method[Lookup, api.FileInfo]       = "file.stat"
	ListDir   Method[string, List[api.FileInfo]] = "file.list"
	ReadFile  Method[FileRange, api.FileInfo]    = "file.read"  // then the bytes from the guest
	WriteFile Method[NewFile, None]              = "file.write" // then an upload
	Mkdir     Method[string, None]               = "file.mkdir"
	Remove    Method[Removal, None]              = "file.remove"
	Rename    Method[Renaming, None]             = "file.rename"
	Symlink   Method[NewLink, None]              = "file.symlink"
	DiskUsed  Method[None, int64]                = "file.disk_used"
	FindFiles Method[Find, List[string]]         = "file.find"
)

// Lookup names a file, or what it leads to.
type Lookup struct {
	Path   string `json:"path"`
	Follow bool   `json:"follow,omitempty"`
}

// FileRange names part of a file. A Length of zero or less reaches to its end.
type FileRange struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty"`
	Length int64  `json:"length,omitempty"`
}

// Within returns how many bytes of the range a file of the given size has.
func (r FileRange) Within(size int64) int64 {
	rest := max(size-r.Offset, 0)
	if r.Length > 0 {
		return min(rest, r.Length)
	}
	return rest
}

// NewFile announces a file's content. A Mode of zero keeps that of the old file, or gives 0644.
type NewFile struct {
	Path string `json:"path"`
	Mode uint32 `json:"mode,omitempty"`
	// Attrs are its extended attributes, without their "user.".
	Attrs map[string]string `json:"attrs,omitempty"`
}

// Removal names what to remove.
type Removal struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitempty"`
}

// Renaming names a file and its new place.
type Renaming struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// NewLink describes a symbolic link.
type NewLink struct {
	Path   string `json:"path"`
	Target string `json:"target"`
}

// Find asks for the entries under Dirs whose content, link target or name holds
// any of Needles. It stays on each directory's filesystem.
type Find struct {
	Dirs    []string `json:"dirs"`
	Needles [][]byte `json:"needles"`
	// Since, if set, leaves out entries that have not changed since. It is on the guest's clock: see Info.Now.
	Since time.Time `json:"since,omitzero"`
}
