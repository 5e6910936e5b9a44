package api

// LinesContentType is the media type of a stream with one JSON value on each line.
const LinesContentType = "application/x-ndjson"

// Server describes a server, and who it takes the caller to be.
type Server struct {
	Version string `json:"version"`
	Shared  bool   `json:"shared" doc:"Whether it was started by airlock serve."`
	User    string `json:"user"`
	Admin   bool   `json:"admin"`
}

// StopRequest ends a server.
type StopRequest struct {
	HandOver bool `json:"hand_over,omitempty" doc:"Leave the sandboxes running for the next server, and refuse while any call but a resumable stream is in flight. Otherwise every session is parked."`
}
