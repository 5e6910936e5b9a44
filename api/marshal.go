package api

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
)

// exact is encoding/json, except that text which is not UTF-8 is an error. Replacing
// its bytes would name another file, or run another command.
var exact = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.AllowInvalidUTF8(false), jsonv1.ReportErrorsWithLegacySemantics(false))

// MarshalRequest encodes a request as JSON. It refuses text that is not UTF-8, and names its place but not its value.
func MarshalRequest(request any) ([]byte, error) {
	encoded, err := json.Marshal(request, exact)
	if bad, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		place := strings.TrimPrefix(string(bad.JSONPointer), "/")
		if place != "" {
			place = ", at " + place
		}
		return nil, fault.New(fault.Invalid, "the request has text that is not UTF-8%s", place).
			Fix("use UTF-8 in arguments, variables and paths; other bytes can go on stdin, in a directory that is copied, or be made inside with printf")
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "encode the request: %w", err).Fix("correct that value")
	}
	return encoded, nil
}

// UnmarshalRequest decodes a request. It refuses text that is not UTF-8, half of a surrogate pair included.
func UnmarshalRequest(text []byte, into any) error { return json.Unmarshal(text, into, exact) }
