// Package jsonlimit bounds what decoding a request can cost. A limit on its
// bytes does not: two of them can become a map, or an error, of hundreds.
package jsonlimit

import "github.com/airlock-run/airlock/internal/fault"

const maxValues = 250_000

// ErrTooManyValues is what Check returns.
var ErrTooManyValues = fault.New(fault.TooLarge, "the request holds more than %d values", maxValues).Fix("send it in parts")

// Check refuses a text with too many values. It leaves its syntax to the decoder.
func Check(text []byte) error {
	if len(text) > maxValues && count(text) > maxValues {
		return ErrTooManyValues
	}
	return nil
}

// count returns the number of elements and members, in which an empty array or object has one.
func count(text []byte) (values int) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c == ',' || c == '[' || c == '{'):
			values++
		}
	}
	return values
}
