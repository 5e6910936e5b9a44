package turn

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	maxReply = 4 << 20 // of text and arguments
	maxCalls = 128     // in one reply
)

// reply is a model's whole answer to one request.
type reply struct {
	text   string
	calls  []api.ToolCall
	finish string
}

type chunk struct {
	Error   *json.RawMessage `json:"error"`
	Choices []struct {
		Finish string `json:"finish_reason"`
		Delta  struct {
			Content   string `json:"content"`
			Refusal   string `json:"refusal"`
			ToolCalls []struct {
				Index int `json:"index"`
				toolCall
			} `json:"tool_calls"`
		} `json:"delta"`
	} `json:"choices"`
}

type partialCall struct {
	index     int
	id, name  string
	arguments []byte
}

// readReply reads a streamed chat completion to its end, and passes on its text as that arrives.
// Nothing of a stream that stops before its finish reason is used.
func readReply(stream io.Reader, onText func(string)) (got reply, _ error) {
	var text strings.Builder
	var calls []*partialCall
	size := 0
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxReply)
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData || len(data) == 0 || string(data) == "[DONE]" {
			continue
		}
		var next chunk
		if json.Unmarshal(data, &next) != nil || next.Error != nil {
			return reply{}, unavailable("failed in the middle of its reply")
		}
		if len(next.Choices) == 0 {
			continue
		}
		choice := next.Choices[0]
		got.finish = cmp.Or(choice.Finish, got.finish)
		if words := choice.Delta.Content + choice.Delta.Refusal; words != "" {
			size += len(words)
			text.WriteString(words)
			onText(words)
		}
		for _, part := range choice.Delta.ToolCalls {
			// Some endpoints give every call the index 0, and tell them apart by id.
			i := slices.IndexFunc(calls, func(c *partialCall) bool { return c.index == part.Index && (part.ID == "" || part.ID == c.id) })
			if i < 0 {
				i, calls = 0, slices.Insert(calls, 0, &partialCall{index: part.Index, id: part.ID})
			}
			calls[i].name = cmp.Or(calls[i].name, part.Function.Name)
			calls[i].arguments = append(calls[i].arguments, part.Function.Arguments...)
			if size += len(part.ID) + len(part.Function.Name) + len(part.Function.Arguments); len(calls) > maxCalls {
				return reply{}, fault.New(api.TurnModelRefused, "the model made more than %d calls in one reply", maxCalls).Fix("ask for less at a time")
			}
		}
		if size > maxReply {
			return reply{}, fault.New(api.TurnTokenLimit, "the model's reply is over the limit of %s", api.Size(maxReply)).Fix("ask for less at a time")
		}
	}
	if got.finish == "" {
		return reply{}, unavailable("did not finish its streamed reply")
	}
	got.text = text.String()
	for _, call := range slices.Backward(calls) {
		got.calls = append(got.calls, api.ToolCall{ID: call.id, Name: call.name, Arguments: string(call.arguments)})
	}
	return got, nil
}
