package server

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/jsonlimit"
)

func statusOf(kind fault.Kind) int {
	switch kind {
	case fault.Invalid:
		return http.StatusBadRequest
	case fault.Unauthenticated:
		return http.StatusUnauthorized
	case fault.Denied:
		return http.StatusForbidden
	case fault.NotFound:
		return http.StatusNotFound
	case fault.Exists, fault.Conflict:
		return http.StatusConflict
	case fault.TooLarge:
		return http.StatusRequestEntityTooLarge
	case fault.SetupFailed:
		return http.StatusUnprocessableEntity
	case fault.Exhausted:
		return http.StatusTooManyRequests
	case fault.Unsupported:
		return http.StatusNotImplemented
	case fault.Unavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// later is the refusal of a call that was not acted on, and may be made again soon.
type later struct{ error }

func (l later) Unwrap() error { return l.error }

// toldError is a failure that the caller has been sent already.
type toldError struct{ error }

func (t toldError) Unwrap() error { return t.error }

func refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	header := w.Header()
	if _, ok := errors.AsType[later](err); ok {
		header.Set("Retry-After", "1")
	}
	if status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", "Bearer")
	}
	if r.ContentLength != 0 && (status == http.StatusUnauthorized || r.Pattern == "/") {
		// Otherwise net/http waits for the rest of a stranger's body, for ever.
		header.Set("Connection", "close")
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	}
	header.Set("Content-Type", jsonType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(api.ErrorOf(err))
}

// parseFailure is the answer to a request that huma would not parse.
type parseFailure struct{ failure *api.Error }

func (p parseFailure) Error() string                { return p.failure.Message }
func (p parseFailure) GetStatus() int               { return statusOf(fault.Kind(p.failure.Code)) }
func (p parseFailure) MarshalJSON() ([]byte, error) { return json.Marshal(p.failure) }

// useOurErrors makes huma's refusals look like all others. huma offers only a global for that.
var useOurErrors = sync.OnceFunc(func() {
	huma.NewErrorWithContext = func(ctx huma.Context, status int, message string, details ...error) huma.StatusError {
		err := explainRefusal(status, message, details)
		if c, ok := ctx.Context().Value(callKey{}).(*call); ok {
			c.result = toldError{err}
		}
		return parseFailure{api.ErrorOf(err)}
	}
})

// explainRefusal leaves out the offending values, which may be secrets.
func explainRefusal(status int, message string, details []error) error {
	const maxDetails, maxLength = 5, 200
	if status == http.StatusRequestEntityTooLarge {
		return fault.New(fault.TooLarge, "%s", message).Fix("send large content as a file, or ask the operator to raise requests.max_body")
	}
	var causes []string
	for _, each := range details[:min(len(details), maxDetails)] {
		cause := each.Error()
		if detail, ok := errors.AsType[*huma.ErrorDetail](each); ok {
			if detail.Message == jsonlimit.ErrTooManyValues.Error() { // huma keeps only an error's text
				return jsonlimit.ErrTooManyValues
			}
			cause = detail.Location + ": " + detail.Message
		}
		causes = append(causes, cause[:min(len(cause), maxLength)])
	}
	if len(causes) > 0 {
		message = strings.Join(causes, "; ")
	}
	return fault.New(fault.Invalid, "%s", message).Fix("correct the request; /openapi.json describes it")
}
