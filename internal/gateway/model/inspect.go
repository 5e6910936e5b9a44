package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	maxDepth     = 64
	maxFields    = 1024 // of one object
	maxModelName = 200
)

// clientTools begin the types of the tools that the caller runs itself. Any other, also
// one that did not exist when this was written, is taken to be run by the provider.
var clientTools = []string{
	"custom", "function", "namespace", "bash_", "text_editor_", "computer", "memory_", "tool_search", "local_shell", "shell", "apply_patch",
}

// toolFields turn on something that the provider runs, without naming it among the tools.
var toolFields = map[string]string{
	"mcp_servers": "mcp", "web_search_options": "web_search", "container": "code_execution",
	"prompt": "prompt", "plugins": "plugins", "data_sources": "data_sources", "search_parameters": "web_search",
}

// forbiddenFields tell a proxy such as LiteLLM to send the call, and its key, somewhere else, or hide a call's cost.
var forbiddenFields = []string{"api_base", "base_url", "api_key", "user_config", "extra_body", "extra_headers", "models", "fallbacks", "background"}

// opaqueFields hold the caller's own data and schemas, in which no name means anything to the provider.
var opaqueFields = []string{"input_schema", "input_examples", "parameters", "schema", "metadata", "arguments"}

// usualTiers cost no more than the list price.
var usualTiers = []string{"auto", "default", "flex", "standard", "standard_only"}

// call is what a request asks for.
type call struct {
	model     string
	stream    bool
	fast      bool
	maxOutput int64
}

type inspector struct {
	call
	route   api.ModelRoute
	decoder *json.Decoder
}

// inspect checks a request's body against what a route allows. Names are compared without
// regard to case and may not repeat, so that no provider can read it another way.
func inspect(body []byte, route api.ModelRoute) (call, error) {
	in := inspector{route: route, decoder: json.NewDecoder(bytes.NewReader(body))}
	if !json.Valid(body) || bytes.TrimSpace(body)[0] != '{' {
		return call{}, fault.New(fault.Invalid, "the request is not a JSON object")
	}
	if err := in.value(nil, 0); err != nil {
		if _, ok := errors.AsType[*fault.Error](err); !ok {
			err = fault.New(fault.Invalid, "the request's JSON cannot be read: %w", err)
		}
		return call{}, err
	}
	if in.model == "" || len(in.model) > maxModelName || strings.ContainsFunc(in.model, func(c rune) bool { return c <= ' ' || c > '~' || c == ',' }) {
		return call{}, fault.New(fault.Invalid, "the request does not name one model")
	}
	if !route.AllowsModel(in.model) {
		return call{}, fault.New(fault.Denied, "the model %q is not allowed in this session", in.model).Fix("use one of: %s; `airlock agent` takes --model", strings.Join(route.Models, ", "))
	}
	if name := strings.ToLower(in.model); strings.Contains(name, "-search") || strings.HasSuffix(name, ":online") {
		return in.call, in.needs("web_search")
	}
	return in.call, nil
}

// value reads one value. path holds the names of the fields around it.
func (in *inspector) value(path []string, depth int) error {
	if depth > maxDepth {
		return fault.New(fault.Invalid, "the request is nested more than %d deep", maxDepth)
	}
	if n := len(path); n > 0 && slices.Contains(opaqueFields, path[n-1]) || n > 1 && path[n-1] == "input" {
		return in.decoder.Decode(new(json.RawMessage))
	}
	token, err := in.decoder.Token()
	if err != nil {
		return err
	}
	if token != json.Delim('[') {
		if err := in.check(path, token); err != nil {
			return err
		}
	}
	if _, nested := token.(json.Delim); !nested {
		return nil
	}
	seen := map[string]bool{}
	for in.decoder.More() {
		inner := path
		if token == json.Delim('{') {
			key, err := in.decoder.Token()
			if err != nil {
				return err
			}
			name, _ := key.(string)
			if name = strings.ToLower(strings.ToUpper(name)); seen[name] || len(seen) == maxFields {
				return fault.New(fault.Invalid, "the request repeats the field %.40q, or has too many", name)
			}
			seen[name], inner = true, append(slices.Clip(path), name)
		}
		if err := in.value(inner, depth+1); err != nil {
			return err
		}
	}
	_, err = in.decoder.Token()
	return err
}

func (in *inspector) check(path []string, token json.Token) error {
	if token == nil || token == false || len(path) == 0 {
		return nil
	}
	text, isText := token.(string)
	ends := func(names ...string) bool { return slices.Equal(path[max(0, len(path)-len(names)):], names) }
	switch {
	case len(path) == 1:
		return in.checkTopField(path[0], token)
	case !isText:
	case ends("tools", "type") && !slices.ContainsFunc(clientTools, func(start string) bool { return strings.HasPrefix(text, start) }):
		return in.needs(text)
	case ends("tools", "environment", "type") && text != "local":
		return in.needs("code_execution")
	// The provider would fetch the address, which is as good as a way out.
	case ends("source", "url") || ends("image_url") || ends("file_url") || ends("file_data") && strings.Contains(text, "://") ||
		ends("file_id") && strings.Contains(text, "://") || ends("url") && strings.HasSuffix(path[len(path)-2], "_url"):
		if !strings.HasPrefix(text, "data:") {
			return in.needs("url")
		}
	}
	return nil
}

func (in *inspector) checkTopField(name string, token json.Token) error {
	switch name {
	case "model":
		if in.model != "" {
			return fault.New(fault.Invalid, "the request does not name one model")
		}
		in.model, _ = token.(string)
	case "stream":
		in.stream = true
	case "speed", "service_tier":
		tier, _ := token.(string)
		in.fast = in.fast || !slices.Contains(usualTiers, tier)
	case "max_tokens", "max_completion_tokens", "max_output_tokens":
		number, _ := token.(float64)
		in.maxOutput = max(in.maxOutput, int64(min(number, maxTokens)))
	}
	if slices.Contains(forbiddenFields, name) {
		return fault.New(fault.Denied, "a model route does not take the field %q", name)
	}
	if tool, ok := toolFields[name]; ok {
		return in.needs(tool)
	}
	return nil
}

// needs fails unless a tool is granted. "web_search" grants each version, such as web_search_20250305.
func (in *inspector) needs(tool string) error {
	if slices.ContainsFunc(in.route.Tools, func(granted string) bool { return tool == granted || strings.HasPrefix(tool, granted+"_") }) {
		return nil
	}
	return fault.New(fault.Denied, "the request has the provider run %.60q, which reaches beyond the sandbox", tool).
		Fix("leave it out, or start the session with --model-tool %.60q", tool)
}

// withStreamUsage asks for the usage that a streamed chat completion otherwise leaves out.
func withStreamUsage(body []byte) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(body, &fields); err != nil {
		return nil, err
	}
	fields["stream_options"] = json.RawMessage(`{"include_usage":true}`)
	return json.Marshal(fields)
}
