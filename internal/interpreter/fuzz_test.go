package interpreter

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/airlock-run/airlock/api"
)

// In the input, @ stands for the mark that starts a record.
func FuzzDecoder(f *testing.F) {
	f.Add("stale@B7\né世\xff@[{\"result\":{\"main\":true,\ntext@+\"formats\":{}}}\n@=\n@E\nlate", uint8(2))
	f.Fuzz(func(t *testing.T, output string, piece uint8) {
		d := newDecoder(func(event api.CodeEvent) {
			if !utf8.ValidString(event.Text) {
				t.Errorf("the text %q is not UTF-8", event.Text)
			}
		})
		for part := range slices.Chunk([]byte(strings.ReplaceAll(output, "@", string(d.mark))), int(piece)+1) {
			if d.feed(api.Frame{Type: api.FrameStdout, Payload: part}) != nil {
				return
			}
		}
	})
}
