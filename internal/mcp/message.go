package mcp

import (
	"encoding/json"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/tool"
)

const (
	methodInitialize = "initialize"
	methodCall       = "tools/call"
	methodCancelled  = "notifications/cancelled"
)

// The error codes of JSON-RPC.
const (
	codeNotJSON    = -32700
	codeBadRequest = -32600
	codeNoMethod   = -32601
	codeBadParams  = -32602
	codeInternal   = -32603
)

// message is a JSON-RPC message from a client, with the parameters of every method that is served.
type message struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"` // nil for a notification
	Method  string          `json:"method"`
	Params  struct {
		ProtocolVersion string          `json:"protocolVersion"`
		Name            string          `json:"name"`
		Arguments       json.RawMessage `json:"arguments"`
		RequestID       json.RawMessage `json:"requestId"`
	} `json:"params"`
}

// parse returns a message, or else the answer that refuses it.
func parse(body []byte) (m message, refusal []byte) {
	switch err := json.Unmarshal(body, &m); {
	case err != nil && !json.Valid(body):
		return m, m.failure(codeNotJSON, "the message is not JSON")
	case err != nil || m.Version != "2.0":
		return m, m.failure(codeBadRequest, "the message is not one JSON-RPC 2.0 object with parameters of the right types")
	}
	return m, nil
}

type response struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  any             `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (m message) answer(r response) []byte {
	r.Version, r.ID = "2.0", m.ID
	encoded, _ := json.Marshal(r) // every result encodes
	return encoded
}

func (m message) result(result any) []byte { return m.answer(response{Result: result}) }

func (m message) failure(code int, text string) []byte {
	return m.answer(response{Error: &rpcError{code, text}})
}

func (m message) toolResult(result api.ToolResult) []byte {
	type content struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	return m.result(struct {
		Content []content `json:"content"`
		IsError bool      `json:"isError"`
	}{[]content{{"text", result.Text}}, result.Failed})
}

type initializeResult struct {
	ProtocolVersion string `json:"protocolVersion"`
	Capabilities    struct {
		Tools struct{} `json:"tools"`
	} `json:"capabilities"`
	ServerInfo struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	} `json:"serverInfo"`
	Instructions string `json:"instructions"`
}

type listedTool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"inputSchema"`
	Annotations struct {
		ReadOnly  bool `json:"readOnlyHint"`
		OpenWorld bool `json:"openWorldHint"`
	} `json:"annotations"`
}

func listOf(tools []*tool.Tool) map[string][]listedTool {
	listed := make([]listedTool, len(tools))
	for i, t := range tools {
		listed[i] = listedTool{Name: t.Name, Description: t.Description, InputSchema: t.Schema}
		listed[i].Annotations.ReadOnly, listed[i].Annotations.OpenWorld = !t.Effect.Changes(), t.Effect == tool.ReadsWeb
	}
	return map[string][]listedTool{"tools": listed}
}
