package api

import "time"

// Token describes a token. Its secret is shown once, in IssuedToken, and never stored.
type Token struct {
	ID        string    `json:"id"`
	User      string    `json:"user"`
	Admin     bool      `json:"admin" doc:"Whether it reaches every user's sessions, the tokens and the audit log."`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
}

// TokenRequest asks for a new token.
type TokenRequest struct {
	User  string   `json:"user"`
	Admin bool     `json:"admin,omitempty"`
	TTL   Duration `json:"ttl,omitempty" doc:"How long it is valid. By default it does not expire."`
}

// IssuedToken is a new token with its secret.
type IssuedToken struct {
	Token
	Secret string `json:"secret"`
}

// AuditEntry records one call to a shared server.
type AuditEntry struct {
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	User    string    `json:"user"`
	Token   string    `json:"token,omitempty" doc:"The token's id. A call on the server's private socket has none."`
	Address string    `json:"address,omitempty" doc:"Where the connection came from."`
	Action  string    `json:"action" doc:"The operation's id in the OpenAPI document."`
	Session string    `json:"session,omitempty"`
	Detail  string    `json:"detail,omitempty" doc:"The program, path, port or token that the call named. Never arguments or contents."`
	Outcome string    `json:"outcome" doc:"ok, or the code of the error."`
}

// AuditQuery selects audit entries, newest first.
type AuditQuery struct {
	User    string `query:"user"`
	Session string `query:"session" doc:"A session's id."`
	Before  int64  `query:"before" minimum:"0" doc:"Only entries with a lower seq: the way to the next page."`
	Limit   int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}
