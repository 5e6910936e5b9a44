package turn

import (
	"strings"
	"testing"
)

func FuzzReadReply(f *testing.F) {
	f.Add(": ping\r\n" + `data: {"choices":[{"delta":{"content":"hi","tool_calls":[{"index":1,"id":"a","function":{"name":"f","arguments":"{"}}]}}]}` +
		"\n\n" + `data: {"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":3}}` + "\n\ndata: [DONE]\n")
	f.Fuzz(func(t *testing.T, stream string) {
		var shown strings.Builder
		got, err := readReply(strings.NewReader(stream), func(text string) { shown.WriteString(text) })
		if err == nil && (got.text != shown.String() || got.finish == "" || len(got.calls) > maxCalls) {
			t.Errorf("got %+v after showing %q", got, shown.String())
		}
	})
}
