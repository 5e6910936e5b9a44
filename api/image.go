package api

import "time"

// Image is an OCI image that the server keeps unpacked.
type Image struct {
	ID    string    `json:"id"`
	Names []string  `json:"names"` // empty once its tag has moved to a newer image
	Size  Size      `json:"size"`  // unpacked, with the layers that it shares
	Used  time.Time `json:"used"`
	InUse bool      `json:"in_use"` // a session or a cached setup needs it
}
