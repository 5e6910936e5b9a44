//go:build linux

package agents_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// key is made up, and is the only one that the model takes.
const key = "sk-made-up-7c1e4b9a02d85f36"

// model speaks Anthropic's messages and OpenAI's responses. For each task it has the agent
// run one shell command, and then says that it is done.
type model struct {
	URL string

	mu       sync.Mutex
	scripts  []string // by task
	requests map[int][]string
}

func serveModel(t *testing.T) *model {
	m := &model{requests: map[int][]string{}}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	m.URL = server.URL
	return m
}

// task returns a prompt for which the model asks to run script, unless that is empty.
func (m *model) task(script string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.scripts = append(m.scripts, script)
	return fmt.Sprintf("do-task-%d", len(m.scripts)-1)
}

func answer(prompt string) string { return strings.Replace(prompt, "do-task", "finished", 1) }

// taskOf returns the latest task that a text names, or -1.
func taskOf(text string) int {
	task := -1
	for _, match := range regexp.MustCompile(`do-task-(\d+)`).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(match[1])
		task = max(task, n)
	}
	return task
}

// asked returns the bodies of the requests about a prompt, in order.
func (m *model) asked(prompt string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests[taskOf(prompt)])
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Api-Key") != key && r.Header.Get("Authorization") != "Bearer "+key {
		http.Error(w, `{"error":{"message":"unknown key"}}`, http.StatusUnauthorized)
		return
	}
	raw, _ := io.ReadAll(r.Body)
	var request struct{ Model string }
	if json.Unmarshal(raw, &request) != nil || r.URL.Path != "/v1/messages" && r.URL.Path != "/v1/responses" {
		http.NotFound(w, r)
		return
	}
	body, task := string(raw), taskOf(string(raw))
	reply := reply{model: request.Model, id: fmt.Sprintf("call_%d_", task), text: fmt.Sprint("finished-", task)}
	if tool := regexp.MustCompile(`"name":"(Bash|bash|exec_command|exec)"`).FindStringSubmatch(body); tool != nil && task >= 0 {
		m.mu.Lock()
		m.requests[task] = append(m.requests[task], body)
		if script := m.scripts[task]; script != "" && !strings.Contains(body, reply.id) {
			reply.tool, reply.arguments = tool[1], `{"command":`+quote(script)+"}"
			if strings.HasPrefix(reply.tool, "exec") {
				reply.arguments = `{"yield_time_ms":30000,"cmd":` + quote(script) + "}"
			}
		}
		m.mu.Unlock()
	}
	w.Header().Set("Content-Type", "text/event-stream")
	event := func(kind, fields string, args ...any) {
		fmt.Fprintf(w, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, fmt.Sprintf(fields, args...))
	}
	if r.URL.Path == "/v1/messages" {
		reply.asMessage(event)
	} else {
		reply.asResponse(event)
	}
}

type reply struct{ model, id, text, tool, arguments string }

func (r reply) asMessage(event func(kind, fields string, args ...any)) {
	block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":`+quote(r.text)+`}`, "end_turn"
	if r.tool != "" {
		block = fmt.Sprintf(`{"type":"tool_use","id":%q,"name":%q,"input":{}}`, r.id, r.tool)
		delta, stop = `{"type":"input_json_delta","partial_json":`+quote(r.arguments)+`}`, "tool_use"
	}
	event("message_start", `,"message":{"id":%q,"type":"message","role":"assistant","model":%q,"content":[],"usage":{"input_tokens":1000,"output_tokens":1}}`, "msg_"+r.text+r.tool, r.model)
	event("content_block_start", `,"index":0,"content_block":%s`, block)
	event("content_block_delta", `,"index":0,"delta":%s`, delta)
	event("content_block_stop", `,"index":0`)
	event("message_delta", `,"delta":{"stop_reason":%q},"usage":{"output_tokens":100}`, stop)
	event("message_stop", "")
}

func (r reply) asResponse(event func(kind, fields string, args ...any)) {
	item := fmt.Sprintf(`{"type":"message","id":%q,"role":"assistant","status":"completed","content":[{"type":"output_text","text":%q}]}`, "msg_"+r.text, r.text)
	if r.tool == "exec" { // Codex's newer models reach their tools through JavaScript
		item = fmt.Sprintf(`{"type":"custom_tool_call","call_id":%q,"name":"exec","input":%s}`, r.id, quote("text(await tools.exec_command("+r.arguments+"))"))
	} else if r.tool != "" {
		item = fmt.Sprintf(`{"type":"function_call","id":%q,"call_id":%q,"name":%q,"arguments":%s}`, "fc_"+r.text, r.id, r.tool, quote(r.arguments))
	}
	event("response.created", `,"response":{"id":"resp"}`)
	event("response.output_item.added", `,"output_index":0,"item":%s`, item)
	event("response.output_item.done", `,"output_index":0,"item":%s`, item)
	event("response.completed", `,"response":{"id":"resp","model":%q,"status":"completed","output":[%s],"usage":{"input_tokens":1000,"output_tokens":100,"total_tokens":1100}}`, r.model, item)
}

func quote(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}
