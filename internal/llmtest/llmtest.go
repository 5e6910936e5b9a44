// Package llmtest is a scripted model that speaks OpenAI's streamed chat completions, for tests and benchmarks.
package llmtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
)

// What each reply says that it used.
const (
	InputTokens  = 1000
	OutputTokens = 100
)

// Request is what the model was asked.
type Request struct {
	Header    http.Header `json:"-"`
	Model     string      `json:"model"`
	MaxTokens int         `json:"max_completion_tokens"`
	Messages  []Message   `json:"messages"`
	Tools     []Tool      `json:"tools"`
}

// Message is one entry of a conversation.
type Message struct {
	Role       string `json:"role"`
	Content    string `json:"content"`
	ToolCalls  []Tool `json:"tool_calls"`
	ToolCallID string `json:"tool_call_id"`
}

// Tool is the offer of a tool, or a call of one.
type Tool struct {
	Index    int      `json:"index"`
	ID       string   `json:"id,omitempty"`
	Function Function `json:"function"`
}

// Function names a tool and holds a call's arguments.
type Function struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

// Offered returns the names of the request's tools.
func (r Request) Offered() (names []string) {
	for _, tool := range r.Tools {
		names = append(names, tool.Function.Name)
	}
	return names
}

// Prompt returns the user's latest message, and how many replies it has had.
func (r Request) Prompt() (prompt string, replies int) {
	for _, message := range slices.Backward(r.Messages) {
		switch message.Role {
		case "user":
			return message.Content, replies
		case "assistant":
			replies++
		}
	}
	return "", replies
}

// Reply is what the model does with one request.
type Reply struct {
	Text   string
	Calls  []Function
	Finish string // the finish reason, if not the usual one

	Hold <-chan struct{} // if set, the stream waits for it after the text
	Cut  bool            // end the stream before the reply has finished

	Status int // if set, answer with it and an error whose code and message are Text
	Header http.Header
}

// Say is a reply of text.
func Say(text string) Reply { return Reply{Text: text} }

// Call is a reply that calls one tool.
func Call(name, arguments string) Reply { return Reply{}.And(name, arguments) }

// And adds a call to a reply.
func (r Reply) And(name, arguments string) Reply {
	r.Calls = append(slices.Clip(r.Calls), Function{name, arguments})
	return r
}

// Model is an http.Handler that answers as it was scripted.
type Model struct {
	URL string // set by Serve

	mu       sync.Mutex
	scripts  map[string][]Reply
	failures []Reply
	requests []Request
}

// Serve starts a model on loopback for the length of a test.
func Serve(t testing.TB) *Model {
	m := new(Model)
	server := httptest.NewServer(m)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	m.URL = server.URL + "/v1"
	return m
}

// On scripts the replies to a prompt, and returns the prompt. The conversation so far picks
// the reply, so turns may run at once or be repeated. The last reply repeats.
func (m *Model) On(prompt string, replies ...Reply) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.scripts == nil {
		m.scripts = map[string][]Reply{}
	}
	m.scripts[prompt] = replies
	return prompt
}

// First has the next requests answered with these replies, whatever they ask.
func (m *Model) First(replies ...Reply) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failures = replies
}

// Requests returns the requests that were made about a prompt.
func (m *Model) Requests(prompt string) []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.requests), func(r Request) bool {
		asked, _ := r.Prompt()
		return asked != prompt
	})
}

func (m *Model) next(request Request) Reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests = append(m.requests, request)
	if len(m.failures) > 0 {
		reply := m.failures[0]
		m.failures = m.failures[1:]
		return reply
	}
	prompt, round := request.Prompt()
	if script := m.scripts[prompt]; len(script) > 0 {
		return script[min(round, len(script)-1)]
	}
	return Reply{Status: http.StatusBadRequest, Text: "no script for this prompt"}
}

// malformed names what OpenAI's own endpoint would refuse in a conversation.
func malformed(messages []Message) string {
	var unanswered []string
	for _, message := range append(slices.Clip(messages), Message{}) {
		if message.Role == "tool" {
			i := slices.Index(unanswered, message.ToolCallID)
			if i < 0 {
				return "a tool message answers no call"
			}
			unanswered = slices.Delete(unanswered, i, i+1)
		} else if len(unanswered) > 0 {
			return "a tool call has no answer"
		}
		for _, call := range message.ToolCalls {
			if !json.Valid([]byte(call.Function.Arguments)) {
				return "a tool call's arguments are not JSON"
			}
			unanswered = append(unanswered, call.ID)
		}
	}
	return ""
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := Request{Header: r.Header}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || r.URL.Path != "/v1/chat/completions" {
		http.Error(w, "not a chat completion", http.StatusNotFound)
		return
	}
	reply := m.next(request)
	if flaw := malformed(request.Messages); flaw != "" {
		reply = Reply{Status: http.StatusBadRequest, Text: flaw}
	}
	for name := range reply.Header {
		w.Header().Set(name, reply.Header.Get(name))
	}
	if reply.Status != 0 {
		w.WriteHeader(reply.Status)
		fmt.Fprintf(w, `{"error":{"code":%s,"message":%[1]s}}`, encode(reply.Text))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	delta := func(field, value string) {
		fmt.Fprintf(w, "data: {\"choices\":[{\"index\":0,\"delta\":{%q:%s}}]}\n\n", field, value)
	}
	for _, part := range halves(reply.Text) {
		delta("content", encode(part))
	}
	if reply.Hold != nil {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-reply.Hold:
		case <-r.Context().Done():
			return
		}
	}
	finish := "stop"
	for i, call := range reply.Calls {
		parts := halves(call.Arguments)
		delta("tool_calls", encode([]Tool{{i, fmt.Sprint("call_", i), Function{call.Name, parts[0]}}}))
		delta("tool_calls", encode([]Tool{{Index: i, Function: Function{Arguments: parts[1]}}}))
		finish = "tool_calls"
	}
	if !reply.Cut {
		fmt.Fprintf(w, "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":%q}]}\n\n", cmp.Or(reply.Finish, finish))
		fmt.Fprintf(w, "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d}}\n\ndata: [DONE]\n\n", InputTokens, OutputTokens)
	}
}

func halves(text string) [2]string {
	runes := []rune(text)
	return [2]string{string(runes[:len(runes)/2]), string(runes[len(runes)/2:])}
}

func encode[T string | []Tool](value T) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}
