package api

// TunnelProtocol is what a connection is upgraded to in order to reach a port: its raw bytes, both ways.
const TunnelProtocol = "airlock-tcp"

// MaxInput bounds the bytes of standard input in one call.
const MaxInput = 4 << 20

// SignalRequest sends a signal to a command.
type SignalRequest struct {
	Signal int `json:"signal" minimum:"1" maximum:"64" doc:"Its number on Linux."`
}

// PinRequest keeps a session's files until it is removed, or lets them expire again.
type PinRequest struct {
	Pinned bool `json:"pinned"`
}

// SessionQuery selects sessions, newest first.
type SessionQuery struct {
	All     bool     `query:"all" doc:"For an admin, include other users' sessions."`
	State   State    `query:"state"`
	Project string   `query:"project" doc:"The directory that they were made from."`
	Labels  []string `query:"label,explode" doc:"NAME=VALUE; a session must have each."`
	Cursor  string   `query:"cursor" doc:"The previous page's next."`
	Limit   int      `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

// SessionPage is one page of a list of sessions.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	Next     string    `json:"next,omitempty" doc:"The cursor of the next page, if there is one."`
}

// Ended says what became of a session that its client has finished with.
type Ended struct {
	Kept    bool             `json:"kept"`
	Session Session          `json:"session,omitzero" doc:"Present if it was kept."`
	Refused []EgressDecision `json:"refused,omitempty" doc:"What it tried to reach and could not."`
}
