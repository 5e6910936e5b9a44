package api

import "time"

// FileType is the kind of a directory entry.
type FileType string

// The kinds of entry.
const (
	FileRegular FileType = "file"
	FileDir     FileType = "dir"
	FileSymlink FileType = "symlink"
	FileOther   FileType = "other"
)

// FileInfo describes a file in a sandbox.
type FileInfo struct {
	Path     string    `json:"path"`
	Type     FileType  `json:"type"`
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode" doc:"Permission bits."`
	UID      uint32    `json:"uid"`
	GID      uint32    `json:"gid"`
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty" doc:"What a symbolic link holds."`
}
