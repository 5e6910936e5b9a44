package interpreter

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/api"
)

func TestDecoderIgnoresWhereOutputIsSplit(t *testing.T) {
	want := []api.CodeEvent{
		{Type: api.CodeStarted, Count: 7},
		{Type: api.CodeStdout, Text: "é\x1e世\uFFFD|between|"},
		{Type: api.CodeDisplayed, Result: &api.CodeResult{Main: true, Formats: map[string]string{"text/plain": "1"}}},
	}
	for size := 1; size < 400; size++ {
		var got []api.CodeEvent
		d := newDecoder(func(event api.CodeEvent) {
			if last := len(got) - 1; last >= 0 && event.Type == api.CodeStdout && got[last].Type == event.Type {
				got[last].Text += event.Text
			} else {
				got = append(got, event)
			}
		})
		mark := string(d.mark)
		output := "stale" + mark + "B7\né\x1e世\xff" + mark + "[{\"cut short\n" + mark + "[{\"result\":{\"main\":true,\n|between|" +
			mark + "+\"formats\":{\"text/plain\":\"1\"}}}\n" + mark + "=\n" + mark + "E\nlate"
		for ; output != ""; output = output[min(size, len(output)):] {
			if err := d.feed(api.Frame{Type: api.FrameStdout, Payload: []byte(output[:min(size, len(output))])}); err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" || !d.stdout.ended {
			t.Fatalf("in pieces of %d bytes: ended %v\n%s", size, d.stdout.ended, diff)
		}
	}
}
