// Package api holds the types of Airlock's HTTP API. It has no behaviour beyond
// parsing and printing them; package client makes the calls.
package api

// Paths and names that are the same in every sandbox, on every provider.
const (
	WorkspaceDir = "/workspace"
	HomeDir      = "/home/user"
	UserName     = "user"
	UserID       = 1000
)

// Exit codes that Airlock gives in place of a command's own.
const (
	ExitSetupFailed   = 123
	ExitTimedOut      = 124
	ExitAirlock       = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
)
