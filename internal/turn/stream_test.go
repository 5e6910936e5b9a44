package turn

import (
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

func TestWhatAnEndpointWantsBackIsSentBack(t *testing.T) {
	got, err := readReply(strings.NewReader(`data: {"choices":[{"delta":{"reasoning_content":"let me "}}]}
data: {"choices":[{"delta":{"reasoning_content":"think","tool_calls":[{"id":"a","extra_content":{"google":{"thought_signature":"c2ln"}}}]}}]}
data: {"choices":[{"delta":{"tool_calls":[{"extra_content":null},{"id":"b"}]},"finish_reason":"tool_calls"}]}
`), func(text string) { t.Errorf("%q was shown", text) })
	if err != nil {
		t.Fatal(err)
	}
	stored, _ := json.Marshal([]step{{Type: api.TurnReply, Calls: got.calls, Echo: got.echo}})
	var steps []step
	if err := json.Unmarshal(stored, &steps); err != nil {
		t.Fatal(err)
	}
	if told := messagesOf("p", steps, true)[1]; *told.Reasoning != "" || told.ToolCalls[0].Extra != nil {
		t.Errorf("a later turn is told %+v", told)
	}
	told := messagesOf("p", steps, false)[1]
	if *told.Reasoning != "let me think" || string(told.ToolCalls[0].Extra) != `{"google":{"thought_signature":"c2ln"}}` || told.ToolCalls[1].Extra != nil {
		t.Errorf("the same turn is told %+v", told)
	}
}

func TestARefusalGivesTheEndpointsReason(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{400, `{"error":{"message":"too long"}}`, "(400): too long; if the conversation"},
		{400, `{"object":"error","message":"over 4096"}`, "over 4096"},
		{400, `[{"error":{"message":"over 4096"}}]`, "over 4096"},
		{404, `{"error":"no such model"}`, "no such model"},
		{404, `<html>`, "Not Found; ask the operator to check turns.model and turns.upstream"},
	} {
		err := statusError(&http.Response{StatusCode: c.status, Body: io.NopCloser(strings.NewReader(c.body))})
		if got := fault.Describe(err); !strings.Contains(got, c.want) {
			t.Errorf("%d %s: got %q", c.status, c.body, got)
		}
	}
}

func TestReadReply(t *testing.T) {
	const stop = `data: {"choices":[{"delta":{},"finish_reason":"stop"}]}` + "\n\n"
	calls := func(parts ...string) (stream string) {
		for _, part := range parts {
			stream += `data: {"choices":[{"delta":{"content":null,"tool_calls":[` + part + `]},"finish_reason":null}]}` + "\n\n"
		}
		return stream + stop
	}
	two := reply{finish: "stop", calls: []api.ToolCall{{ID: "a", Name: "f", Arguments: "{}"}, {ID: "b", Name: "g", Arguments: "[]"}}}
	for name, c := range map[string]struct {
		stream string
		want   reply
		failed string
	}{
		"CRLF, comments, no space": {stream: ": ping\r\n\r\nevent: x\r\n" + `data:{"error":null,"choices":[{"delta":{"content":"hi"}}]}` + "\r\n\r\n" + stop, want: reply{text: "hi", finish: "stop"}},
		"interleaved calls": {want: two, stream: calls(
			`{"index":0,"id":"a","function":{"name":"f","arguments":"{"}}`, `{"index":1,"id":"b","function":{"name":"g","arguments":"["}}`,
			`{"index":0,"function":{"arguments":"}"}}`, `{"index":1,"function":{"arguments":"]"}}`)},
		"one index for all": {want: two, stream: calls(
			`{"id":"a","function":{"name":"f","arguments":"{}"}}`, `{"id":"b","function":{"name":"g","arguments":"["}}`, `{"function":{"arguments":"]"}}`)},
		"an error midway":   {stream: `data: {"error":{"message":"overloaded"}}` + "\n\n" + stop, failed: "in the middle"},
		"aborted":           {stream: `data: {"choices":[{"delta":{"content":"ha"},"finish_reason":"abort"}]}`, failed: "in the middle"},
		"cut within a line": {stream: `data: {"choices":[{"del`, failed: "in the middle"},
		"no finish":         {stream: "data: [DONE]\n\n", failed: "did not finish"},
		"endless":           {stream: strings.Repeat(`data: {"choices":[{"delta":{"content":"`+strings.Repeat("x", 1<<20)+`"}}]}`+"\n", 5), failed: "over the limit"},
	} {
		got, err := readReply(strings.NewReader(c.stream), func(string) {})
		if (err != nil) != (c.failed != "") || err != nil && !strings.Contains(err.Error(), c.failed) || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
