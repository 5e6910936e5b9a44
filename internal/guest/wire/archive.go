package wire

// The methods that move tar archives.
const (
	GetArchive Method[Selection, None] = "archive.get" // then the archive
	PutArchive Method[string, None]    = "archive.put" // then an upload
)

// Selection is a file, or what globs match in a directory; without globs, all of it.
type Selection struct {
	Path  string   `json:"path"`
	Globs []string `json:"globs,omitempty"`
}
