package wire

import "time"

// The methods that carry a sandbox's surroundings to another: all of its files that a volume's
// trees leave out. Only a guest reads their archive.
const (
	GetSurroundings Method[Surroundings, None] = "surroundings.get" // then the archive
	PutSurroundings Method[Surroundings, None] = "surroundings.put" // then an upload
)

// Surroundings selects what has changed outside the volume, and the owners and attributes of the files in it.
type Surroundings struct {
	Since  time.Time `json:"since,omitzero"`
	Volume []string  `json:"volume"` // its directories
	Root   bool      `json:"root,omitempty"`
}
