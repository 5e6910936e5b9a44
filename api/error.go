package api

import "github.com/airlock-run/airlock/internal/fault"

// Error is the body of every failed call.
type Error struct {
	Code    string `json:"code" doc:"The kind of failure, such as invalid, not_found or setup_failed."`
	Message string `json:"message" doc:"The cause."`
	Hint    string `json:"hint,omitempty" doc:"The next step."`
}

// ErrorOf converts any error to its wire form.
func ErrorOf(err error) *Error {
	return &Error{Code: string(fault.KindOf(err)), Message: err.Error(), Hint: fault.HintOf(err)}
}

func (e *Error) Error() string { return e.Message }

// Unwrap keeps the kind and the hint when an error crosses a connection.
func (e *Error) Unwrap() error {
	return fault.New(fault.Kind(e.Code), "%s", e.Message).Fix("%s", e.Hint)
}
