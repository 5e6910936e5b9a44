// Package treesync moves whole directories between the server and a guest. It
// holds both ends of two operations: restore makes a directory equal a manifest,
// and capture reports how one differs from an index that the server keeps.
package treesync

import (
	"bufio"
	"encoding/json"
	"io"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/tree"
)

const (
	// The server sends a manifest, the guest a report and the places of the files that it
	// lacks, the server their bytes, and the guest a report and a delta of stamps.
	restore wire.Method[Dir, wire.None] = "tree.restore"
	// The server sends an index, the guest a report and a delta, the server the
	// places of the files that it wants, and the guest each one's content and outcome.
	capture wire.Method[Dir, wire.None] = "tree.capture"
)

// Dir is a directory of a sandbox.
type Dir struct {
	Root  string   `json:"root"`
	Leave []string `json:"leave,omitempty"` // mount points, relative to Root
	// Sealed tells a restore that no workload has had the directory since the one before.
	Sealed bool `json:"sealed,omitempty"`
}

// The outcomes of reading one file.
const (
	fileSent = iota
	fileGone
	fileFailed // a report follows
)

const (
	maxReport  = 1 << 20
	maxSkipped = 100
	// A call's buffers are small, because most carry little; big reads and writes bypass them.
	bufferSize = 32 << 10
)

type report struct {
	Error   *api.Error     `json:"error,omitempty"`
	Skipped []tree.Skipped `json:"skipped,omitempty"`
}

// exchange is one end of a call's stream.
type exchange struct {
	in  *bufio.Reader
	out *bufio.Writer
}

func newExchange(stream io.ReadWriter) exchange {
	return exchange{in: bufio.NewReaderSize(stream, bufferSize), out: bufio.NewWriterSize(stream, bufferSize)}
}

func (x exchange) writeReport(skipped []tree.Skipped, err error) {
	r := report{Skipped: skipped[:min(len(skipped), maxSkipped)]}
	if err != nil {
		r.Error = api.ErrorOf(err)
	}
	body, _ := json.Marshal(r) // strings cannot fail
	tree.WriteNumber(x.out, len(body))
	_, _ = x.out.Write(body)
}

func (x exchange) readReport() ([]tree.Skipped, error) {
	length, err := tree.ReadNumber(x.in, maxReport)
	if err != nil {
		return nil, err
	}
	var r report
	body := make([]byte, length)
	if _, err = io.ReadFull(x.in, body); err == nil {
		err = json.Unmarshal(body, &r)
	}
	if err != nil {
		return nil, fault.New(fault.Unavailable, "read the sandbox's report on its files: %w", err)
	}
	if r.Error != nil {
		return nil, wire.PeerError(r.Error)
	}
	return r.Skipped[:min(len(r.Skipped), maxSkipped)], nil
}

// writePlaces writes rising places in a manifest, and sends all that is buffered.
func (x exchange) writePlaces(places []int) error {
	tree.WriteNumber(x.out, len(places))
	next := 0
	for _, place := range places {
		tree.WriteNumber(x.out, place-next)
		next = place + 1
	}
	return x.out.Flush()
}

// readPlaces returns rising places of files in m.
func (x exchange) readPlaces(m tree.Manifest) ([]int, error) {
	count, err := tree.ReadNumber(x.in, len(m))
	if err != nil {
		return nil, err
	}
	places := make([]int, count)
	next := 0
	for i := range places {
		gap, err := tree.ReadNumber(x.in, len(m))
		if err != nil {
			return nil, err
		}
		if places[i] = next + gap; places[i] >= len(m) || m[places[i]].Kind != tree.File {
			return nil, fault.New(fault.Invalid, "the peer asked for a file that is not in the list")
		}
		next = places[i] + 1
	}
	return places, nil
}
