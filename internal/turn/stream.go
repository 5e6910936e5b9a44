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

// brokenOff are the finish reasons with which vLLM and DeepSeek end a reply that is not whole.
var brokenOff = []string{"abort", "error", "insufficient_system_resource"}

// reply is a model's whole answer to one request.
type reply struct {
	text   string
	calls  []api.ToolCall
	finish string
	echo   echo
}

// echo is what some endpoints send beside a reply, and refuse to go on without. Its JSON is a stored format.
type echo struct {
	Reasoning string                  `json:"reasoning,omitempty"` // as DeepSeek's
	Extras    map[int]json.RawMessage `json:"extras,omitempty"`    // by a call's position, as Gemini's signatures
}

type chunk struct {
	Error   *json.RawMessage `json:"error"`
	Choices []struct {
		Finish string `json:"finish_reason"`
		Delta  struct {
			Content   string `json:"content"`
			Refusal   string `json:"refusal"`
			Reasoning string `json:"reasoning_content"`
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
	extra     json.RawMessage
}

// readReply reads a streamed chat completion to its end, and passes on its text as that arrives.
// Nothing of a stream that stops before its finish reason is used.
func readReply(stream io.Reader, onText func(string)) (got reply, _ error) {
	var text, reasoning strings.Builder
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
		if json.Unmarshal(data, &next) != nil || next.Error != nil || len(next.Choices) > 0 && slices.Contains(brokenOff, next.Choices[0].Finish) {
			failure := unavailable("failed in the middle of its reply")
			failure.said = string(data)
			return reply{}, failure
		}
		if len(next.Choices) == 0 {
			continue
		}
		choice := next.Choices[0]
		got.finish = cmp.Or(choice.Finish, got.finish)
		size += len(choice.Delta.Reasoning)
		reasoning.WriteString(choice.Delta.Reasoning)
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
			if len(part.Extra) > len("null") {
				calls[i].extra = part.Extra
			}
			if size += len(part.ID) + len(part.Extra) + len(part.Function.Name) + len(part.Function.Arguments); len(calls) > maxCalls {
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
	if got.text = text.String(); len(calls) > 0 {
		got.echo.Reasoning = reasoning.String()
	}
	for _, call := range slices.Backward(calls) {
		if call.extra != nil {
			if got.echo.Extras == nil {
				got.echo.Extras = map[int]json.RawMessage{}
			}
			got.echo.Extras[len(got.calls)] = call.extra
		}
		got.calls = append(got.calls, api.ToolCall{ID: call.id, Name: call.name, Arguments: string(call.arguments)})
	}
	return got, nil
}
