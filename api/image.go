package api

import "time"

// Image is an OCI image that the server keeps unpacked.
type Image struct {
	ID    string    `json:"id"`
	Names []string  `json:"names" doc:"Empty once its tag has moved to a newer image."`
	Size  Size      `json:"size" doc:"Unpacked, with the layers that it shares."`
	Used  time.Time `json:"used"`
	InUse bool      `json:"in_use" doc:"A session needs it."`
}

// PullRequest asks the server to fetch an image, or to follow its tag if it has it.
type PullRequest struct {
	Image string `json:"image"`
}

// PullProgress is one line of the answer to a PullRequest. The last has an ID or an Error.
type PullProgress struct {
	Status string `json:"status,omitempty"`
	ID     string `json:"id,omitempty"`
	Error  *Error `json:"error,omitempty"`
}
