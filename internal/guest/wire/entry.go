package wire

import "github.com/airlock-run/airlock/api"

// Access says with whose rights a method for files acts. In a guest that is not root, all are the user's.
type Access string

// The kinds of access.
const (
	AsUser      Access = ""
	AsRoot      Access = ".root"
	RootForUser Access = ".root_for_user" // root's rights, but the user owns what is made
)

// As returns the variant of a method for files that has the given access.
func (m Method[Request, Reply]) As(access Access) Method[Request, Reply] {
	return m + Method[Request, Reply](access)
}

// The methods that describe files in full and watch them.
const (
	Describe   Method[Survey, List[Entry]]     = "file.describe"
	Watch      Method[Watching, string]        = "file.watch" // gives the watch's id
	ReadWatch  Method[WatchPoll, List[Change]] = "file.watch_read"
	CloseWatch Method[string, None]            = "file.watch_close"
)

// Survey names a file or, with a depth above zero, so many levels of a directory's entries.
type Survey struct {
	Path  string `json:"path"`
	Depth int    `json:"depth,omitempty"`
}

// Entry is all that is known of a file.
type Entry struct {
	api.FileInfo
	Owner  string            `json:"owner"` // a name, or else the number
	Group  string            `json:"group"`
	Attrs  map[string]string `json:"attrs,omitempty"`  // extended attributes, without their "user."
	Linked *api.FileInfo     `json:"linked,omitempty"` // what a link leads to in the end, if that exists
}

// Watching asks for the changes in a directory.
type Watching struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitempty"`
	Entries   bool   `json:"entries,omitempty"` // describe what has changed
	Keep      bool   `json:"keep,omitempty"`    // until CloseWatch, and not only while the call's stream is open
}

// WatchPoll takes the changes that a watch has gathered.
type WatchPoll struct {
	ID   string `json:"id"`
	Wait bool   `json:"wait,omitempty"` // until there is one
}

// ChangeKind says what happened to a file.
type ChangeKind string

// The kinds of change. A file that is moved is Renamed at its old name and Created at its new one.
const (
	Created ChangeKind = "create"
	Written ChangeKind = "write"
	Removed ChangeKind = "remove"
	Renamed ChangeKind = "rename"
	Chmoded ChangeKind = "chmod"
)

// Change is something that happened in a watched directory.
type Change struct {
	Kind  ChangeKind `json:"kind"`
	Name  string     `json:"name"` // relative to that directory
	Entry *Entry     `json:"entry,omitempty"`
}
