// Package fault defines the errors that users see: a kind that front doors map
// to a status, a message that names the cause, and the next step.
package fault

import (
	"errors"
	"fmt"
	"syscall"
)

// Kind classifies an error. The values are the API's error codes.
type Kind string

// The kinds of error.
const (
	Invalid         Kind = "invalid"         // the request is malformed
	Unauthenticated Kind = "unauthenticated" // the caller is unknown
	Denied          Kind = "denied"          // the caller may not do this
	NotFound        Kind = "not_found"
	Exists          Kind = "exists"
	Conflict        Kind = "conflict"    // the current state does not allow it
	TooLarge        Kind = "too_large"   // past a stated limit of size, count or depth
	Exhausted       Kind = "exhausted"   // past a quota or a resource limit
	Unsupported     Kind = "unsupported" // this host or provider cannot do it
	Unavailable     Kind = "unavailable" // something we depend on is down; a retry may work
	SetupFailed     Kind = "setup_failed"
	Internal        Kind = "internal"
)

// Error is an error with a kind. It never holds a secret.
type Error struct {
	Kind Kind
	Hint string // the next step, in the imperative; may be empty
	err  error
}

// New returns an error of the given kind. The format is that of fmt.Errorf, %w included.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, err: fmt.Errorf(format, args...)}
}

// Fix returns a copy of e that tells the user what to do next.
func (e *Error) Fix(format string, args ...any) *Error {
	return &Error{Kind: e.Kind, Hint: fmt.Sprintf(format, args...), err: e.err}
}

// Error returns the cause without the hint.
func (e *Error) Error() string { return e.err.Error() }

func (e *Error) Unwrap() error { return e.err }

// KindOf returns the kind of the outermost Error in err's chain. With none, a full disk is Exhausted and all else Internal.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	if diskIsFull(err) {
		return Exhausted
	}
	return Internal
}

// diskIsFull is decided here because any write can fail so.
func diskIsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Is reports whether err is a failure of the given kind.
func Is(err error, kind Kind) bool { return err != nil && KindOf(err) == kind }

// HintOf returns the outermost hint in err's chain, if there is one.
func HintOf(err error) string {
	for {
		e, ok := errors.AsType[*Error](err)
		if !ok && diskIsFull(err) {
			return "free some space on that disk, then try again"
		} else if !ok {
			return ""
		}
		if e.Hint != "" {
			return e.Hint
		}
		err = e.err
	}
}

// Describe returns the cause and the next step as one sentence for a person.
func Describe(err error) string {
	if hint := HintOf(err); hint != "" {
		return err.Error() + "; " + hint
	}
	return err.Error()
}
