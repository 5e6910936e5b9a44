package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"

	"github.com/airlock-run/airlock/internal/fault"
)

const (
	// maxMessage bounds a request or a reply. Anything bigger travels as raw bytes after them.
	maxMessage = 16 << 20
	// maxValues bounds the commas in one, because a short value can take far more memory than text.
	maxValues = 1 << 20
	// MaxList is how many elements a List can have.
	MaxList = 100_000
)

// List is a slice that a peer cannot make longer than MaxList. It suits large elements.
type List[T any] []T

// UnmarshalJSON implements json.Unmarshaler.
func (l *List[T]) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		if len(*l) == MaxList {
			return fault.New(fault.TooLarge, "a list is over the limit of %d elements", MaxList)
		}
		var element T
		if err := decoder.Decode(&element); err != nil {
			return err
		}
		*l = append(*l, element)
	}
	return nil
}

func checkSize(body []byte) error {
	if len(body) > maxMessage || bytes.Count(body, []byte(",")) > maxValues {
		return fault.New(fault.TooLarge, "a message is over the limit of %d bytes or %d values", maxMessage, maxValues)
	}
	return nil
}

func writeMessage[T any](w io.Writer, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeBody(w, nil, body)
}

// writeBody sends prefix, a length and body in one write.
func writeBody(w io.Writer, prefix, body []byte) error {
	if err := checkSize(body); err != nil {
		return err
	}
	_, err := w.Write(append(binary.BigEndian.AppendUint32(prefix, uint32(len(body))), body...))
	return err
}

func readMessage[T any](r io.Reader, limit uint32, value *T) error {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length > limit {
		return fault.New(fault.TooLarge, "a message of %d bytes is over the limit of %d", length, limit)
	}
	// Memory follows the bytes that arrive, not the length that the peer claims.
	body, err := io.ReadAll(io.LimitReader(r, int64(length)))
	if err != nil {
		return err
	}
	if len(body) < int(length) {
		return io.ErrUnexpectedEOF
	}
	if err := checkSize(body); err != nil {
		return err
	}
	return json.Unmarshal(body, value)
}
