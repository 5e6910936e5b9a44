package api

import "time"

// TurnRequest asks the server's model for one turn. The profile fixes the model, the tools and the limits.
type TurnRequest struct {
	Prompt   string `json:"prompt"`
	Session  string `json:"session,omitempty" doc:"The session to work in. Without one, the turn gets a sandbox of its own if it runs code."`
	Profile  string `json:"profile,omitempty" doc:"For a turn without a session. A session's turns have its profile."`
	Previous string `json:"previous,omitempty" doc:"The turn whose conversation this one continues. In a session, its latest by default."`
	Fresh    bool   `json:"fresh,omitempty" doc:"Start a new conversation."`
}

// TurnStatus is where a turn is in its life.
type TurnStatus string

// The statuses of a turn.
const (
	TurnRunning   TurnStatus = "running"
	TurnWaiting   TurnStatus = "waiting" // for the approval of a tool call
	TurnCompleted TurnStatus = "completed"
	TurnFailed    TurnStatus = "failed"
	TurnCancelled TurnStatus = "cancelled"
)

// Ended reports whether a turn with this status will do no more.
func (s TurnStatus) Ended() bool { return s != TurnRunning && s != TurnWaiting }

// The codes that a failed turn's error has, besides those of any call.
const (
	TurnRoundLimit       = "round_limit"
	TurnTimeLimit        = "time_limit"
	TurnTokenLimit       = "token_limit"
	TurnModelRateLimited = "model_rate_limited"
	TurnModelUnavailable = "model_unavailable"
	TurnModelRefused     = "model_refused"
	TurnInterrupted      = "interrupted" // its server died under it too often
)

// Turn is a prompt and what became of it.
type Turn struct {
	ID         string     `json:"id"`
	Owner      string     `json:"owner"`
	Session    string     `json:"session,omitempty"`
	Profile    string     `json:"profile"`
	Previous   string     `json:"previous,omitempty"`
	Prompt     string     `json:"prompt"`
	Status     TurnStatus `json:"status" enum:"running,waiting,completed,failed,cancelled"`
	Answer     string     `json:"answer,omitempty" doc:"The text of the model's last reply."`
	Error      *Error     `json:"error,omitempty"`
	Calls      []ToolCall `json:"calls,omitempty" doc:"Left out of lists and events."`
	Usage      ModelUsage `json:"usage"`
	Attempts   int        `json:"attempts" doc:"More than 1 if a server died under it."`
	Checkpoint string     `json:"checkpoint,omitempty" doc:"The session's files before the turn."`
	Undone     bool       `json:"undone,omitempty"`
	CreatedAt  time.Time  `json:"created_at"`
	EndedAt    time.Time  `json:"ended_at,omitzero"`
}

// ToolCall is a model's use of a tool.
type ToolCall struct {
	ID        string      `json:"id" doc:"Unique within the turn."`
	Name      string      `json:"name"`
	Arguments string      `json:"arguments" doc:"As the model wrote them; JSON unless it erred."`
	Result    *ToolResult `json:"result,omitempty"`
}

// ToolResult is what a model is told of a call.
type ToolResult struct {
	Text   string `json:"text"`
	Failed bool   `json:"failed,omitempty"`
}

// TurnEventType says what a TurnEvent holds.
type TurnEventType string

// The types of event in a turn.
const (
	TurnText     TurnEventType = "text"     // part of a reply that is still being written
	TurnReply    TurnEventType = "reply"    // the whole of a reply: Text and Calls
	TurnApproval TurnEventType = "approval" // Call waits for a decision
	TurnCall     TurnEventType = "call"     // Call has started
	TurnResult   TurnEventType = "result"   // Call has its Result
	TurnEnded    TurnEventType = "ended"    // the last event, with Turn
)

// TurnEvent is one step of a turn.
type TurnEvent struct {
	Seq    int           `json:"seq,omitempty" doc:"Counts from 1. Events of type text and ended are not stored, and have none."`
	Type   TurnEventType `json:"type" enum:"text,reply,approval,call,result,ended"`
	Text   string        `json:"text,omitempty"`
	Offset int           `json:"offset,omitempty" doc:"The byte of the reply at which this text starts. It goes back to 0 when the model is asked again."`
	Calls  []ToolCall    `json:"calls,omitempty"`
	Call   *ToolCall     `json:"call,omitempty"`
	Turn   *Turn         `json:"turn,omitempty"`
}

// Approval is a decision about a tool call that waits for one.
type Approval struct {
	Call    string `json:"call"`
	Approve bool   `json:"approve"`
}

// TurnQuery selects turns, newest first.
type TurnQuery struct {
	Session string `query:"session" doc:"Only this session's. Otherwise all of the caller's."`
	Before  string `query:"before" doc:"Only those older than this turn: the way to the next page."`
	Limit   int    `query:"limit" minimum:"1" maximum:"200" default:"50"`
}

// MCPSessionHeader names a connection to the MCP endpoint.
const MCPSessionHeader = "Mcp-Session-Id"
