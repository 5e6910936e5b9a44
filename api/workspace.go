package api

import "time"

// TreeReceipt answers an upload of a tree.
type TreeReceipt struct {
	Tree    string   `json:"tree,omitempty" doc:"The id of the stored tree. An empty tree has none."`
	Missing []string `json:"missing,omitempty" doc:"SHA-256 hashes of content to send with the same upload again. The tree is not stored until there are none."`
}

// Changes is what the agent phase did to the workspace, less what is applied, ignored or inside a .git.
type Changes struct {
	Tree         string   `json:"tree" doc:"Names this state of the workspace, for marking it as applied."`
	Changes      []Change `json:"changes" doc:"Each directory comes before what is in it."`
	SetupChanged []string `json:"setup_changed,omitempty" doc:"Copied-in files that setup changed. Changes start from what setup left."`
	SetupMade    []string `json:"setup_made,omitempty" doc:"Those of the changed files that were not copied in, since setup made them."`
	LeftOut      []string `json:"left_out,omitempty" doc:"The first of what no change can hold, such as sockets, each with its reason."`
}

// Change is one path that was added, removed or changed.
type Change struct {
	Path    string `json:"path"`
	RawPath []byte `json:"raw_path,omitempty" doc:"The exact path, if it is not UTF-8."`
	Old     *Entry `json:"old,omitempty" doc:"Absent if the path is new."`
	New     *Entry `json:"new,omitempty" doc:"Absent if the path was removed."`

	Added   int  `json:"added,omitempty" doc:"Lines, if they were asked for."`
	Deleted int  `json:"deleted,omitempty"`
	Binary  bool `json:"binary,omitempty"`
}

// Entry is one side of a change.
type Entry struct {
	Type      FileType `json:"type" doc:"other is a named pipe."`
	Mode      uint32   `json:"mode" doc:"Permission bits."`
	Size      int64    `json:"size"`
	Hash      string   `json:"hash,omitempty" doc:"The SHA-256 of a file's content."`
	Target    string   `json:"target,omitempty" doc:"What a symbolic link holds."`
	RawTarget []byte   `json:"raw_target,omitempty" doc:"The exact target, if it is not UTF-8."`
}

// ContentRequest asks for the content of files.
type ContentRequest struct {
	Hashes []string `json:"hashes"`
}

// AppliedRequest says which changes a client has applied.
type AppliedRequest struct {
	Tree     string   `json:"tree" doc:"From the list of changes."`
	Paths    []string `json:"paths,omitempty" doc:"Only these paths and what is below them."`
	RawPaths [][]byte `json:"raw_paths,omitempty" doc:"More of them, which need not be UTF-8."`
	Amend    bool     `json:"amend,omitempty" doc:"Add to the latest record, so that both are taken back together."`
}

// Checkpoint is a saved state of a session's workspace and home.
type Checkpoint struct {
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	Skipped   []string  `json:"skipped,omitempty" doc:"What it could not hold, and why."`
}

// CheckpointRequest names a checkpoint.
type CheckpointRequest struct {
	Name string `json:"name,omitempty" doc:"A new checkpoint is numbered by default."`
}

// ForkRequest asks for a new session with the plan and the files of another.
type ForkRequest struct {
	Name       string `json:"name,omitempty"`
	Checkpoint string `json:"checkpoint,omitempty" doc:"Start from this, not from the present files."`
}
