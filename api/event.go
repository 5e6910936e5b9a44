package api

import "time"

// EventType says what happened.
type EventType string

// The types of event. Clients should pass over those that they do not know.
const (
	EventCreated         EventType = "session.created"
	EventSetupStarted    EventType = "setup.started"
	EventSetupFinished   EventType = "setup.finished"
	EventSetupFailed     EventType = "setup.failed"
	EventAgentStarted    EventType = "agent.started"
	EventNotice          EventType = "notice" // something that the user should read
	EventEgressChanged   EventType = "egress.changed"
	EventParked          EventType = "session.parked"
	EventWoken           EventType = "session.woken"
	EventFrozen          EventType = "session.frozen"
	EventLost            EventType = "session.lost"
	EventClosed          EventType = "session.closed"
	EventSandboxGone     EventType = "sandbox.gone"
	EventReconnectFailed EventType = "sandbox.reconnect_failed"
	EventCleanupFailed   EventType = "sandbox.cleanup_failed"
)

// Event is one entry of a session's durable log.
type Event struct {
	Seq     int64     `json:"seq" doc:"Counts from 1 within the session."`
	Session string    `json:"session"`
	Time    time.Time `json:"time"`
	Type    EventType `json:"type"`
	Message string    `json:"message,omitempty"`
}

// Progress is one step of a session's creation. Exactly one field is set, and
// a stream of them ends with Session or Error.
type Progress struct {
	Event   *Event   `json:"event,omitempty"`
	Status  string   `json:"status,omitempty" doc:"What the server is busy with, for a progress line."`
	Output  []byte   `json:"output,omitempty" doc:"Setup's output, masked."`
	Session *Session `json:"session,omitempty"`
	Error   *Error   `json:"error,omitempty"`
}
