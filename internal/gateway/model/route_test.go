package model

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/airlock-run/airlock/api"
)

const key = "sk-the-real-key"

type fixture struct {
	url     string
	reached atomic.Int64
	usage   chan api.ModelUsage
}

// serve puts a route between the test and a scripted provider. The model "m" costs $1 a token in and $2 out.
func serve(t *testing.T, route api.ModelRoute, budget float64, provider http.HandlerFunc) *fixture {
	f := &fixture{usage: make(chan api.ModelUsage, 100)}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.reached.Add(1)
		provider(w, r)
	}))
	t.Cleanup(upstream.Close)
	route.Upstream, route.Key = upstream.URL, key
	meter := NewMeter(Prices{"m": {Input: 1e6, Output: 2e6, CacheRead: 1e5}}, budget, 0, func(u api.ModelUsage) { f.usage <- u })
	handler, err := New(Options{ModelRoute: route, Transport: upstream.Client().Transport, Meter: meter})
	if err != nil {
		t.Fatal(err)
	}
	front := httptest.NewServer(handler)
	t.Cleanup(front.Close)
	f.url = front.URL
	return f
}

func (f *fixture) post(t *testing.T, path, body string) (int, string) {
	response, err := http.Post(f.url+path, "application/json", strings.NewReader(body))
	if err != nil {
		t.Error(err)
		return 0, ""
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(reply)
}

func answer(reply string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if strings.Contains(reply, "data:") {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		_, _ = io.WriteString(w, reply)
	}
}

func TestUsageIsReadFromEachKindOfReply(t *testing.T) {
	const anthropic = `"input_tokens":10,"cache_read_input_tokens":20`
	const chat = `{"usage":{"prompt_tokens":30,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":20}}}`
	const responses = `{"usage":{"input_tokens":30,"output_tokens":5,"input_tokens_details":{"cached_tokens":20}}}`
	for _, c := range []struct {
		protocol    api.ModelProtocol
		path, reply string
	}{
		{api.Anthropic, "/v1/messages", "{\n" + `"usage":{` + anthropic + `,"output_tokens":5}}`},
		{api.Anthropic, "/v1/messages", `data: {"message":{"usage":{` + anthropic + `,"output_tokens":1}}}` + "\r\n\r\nevent: message_delta\r\n" + `data: {"usage":{"output_tokens":5}}` + "\r\n\r\n"},
		{api.OpenAI, pathChat, chat},
		{api.OpenAI, pathChat, "data: {\"usage\":null}\n\ndata: " + chat + "\n\ndata: [DONE]\n\n"},
		{api.OpenAI, "/v1/responses", responses},
		{api.OpenAI, "/v1/responses", `data: {"response":` + responses + "}\n\n"},
	} {
		f := serve(t, api.ModelRoute{Protocol: c.protocol}, 0, answer(c.reply))
		if status, reply := f.post(t, c.path, `{"model":"m-20250101"}`); status != 200 || reply != c.reply {
			t.Fatalf("%s: got %d %q", c.path, status, reply)
		}
		want := api.ModelUsage{Model: "m-20250101", Calls: 1, InputTokens: 10, OutputTokens: 5, CacheReadTokens: 20, Dollars: 22}
		if diff := cmp.Diff(want, <-f.usage, cmpopts.EquateApprox(0, 1e-9)); diff != "" {
			t.Errorf("%q:\n%s", c.reply, diff)
		}
	}
}

func TestWhatACallerAsksForBeyondTheListPriceIsCharged(t *testing.T) {
	for _, c := range []struct {
		fields, usage string
		dollars       float64
	}{
		{`"service_tier":"auto"`, `"input_tokens":10,"output_tokens":1`, 12},
		{`"service_tier":"priority"`, `"input_tokens":10,"output_tokens":1`, 30},
		{`"speed":"fast","service_tier":"auto"`, `"input_tokens":10,"output_tokens":1`, 30},
		{`"speed":null`, `"cache_creation_input_tokens":14,"cache_creation":{"ephemeral_1h_input_tokens":10}`, 25},
		{`"speed":null`, `"input_tokens":10,"input_tokens_details":{"cache_write_tokens":8}`, 12},
	} {
		f := serve(t, api.ModelRoute{Protocol: api.Anthropic}, 0, answer(`{"usage":{`+c.usage+`}}`))
		f.post(t, "/v1/messages", `{"model":"m",`+c.fields+`}`)
		if got := (<-f.usage).Dollars; got != c.dollars {
			t.Errorf("%s with %s cost $%v, want $%v", c.fields, c.usage, got, c.dollars)
		}
	}
}

func TestTheProviderGetsTheKeyAndTheCallerDoesNot(t *testing.T) {
	f := serve(t, api.ModelRoute{Protocol: api.OpenAI}, 0, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path != pathChat || r.Header.Get("Authorization") != "Bearer "+key || !strings.Contains(string(body), `"include_usage":true`) {
			t.Errorf("the provider got %s %v %s", r.URL, r.Header, body)
		}
		http.Error(w, "bad key "+key, http.StatusUnauthorized)
	})
	status, reply := f.post(t, pathChat, `{"model":"m","stream":true,"stream_options":{"include_usage":false}}`)
	if status != 401 || reply != "bad key ***\n" || len(f.usage) > 0 {
		t.Errorf("got %d %q, and %d charges", status, reply, len(f.usage))
	}
}

func TestOnlyPlainInferencePasses(t *testing.T) {
	f := serve(t, api.ModelRoute{Protocol: api.Anthropic, Models: []string{"m*"}, Tools: []string{"web_search"}}, 0, answer("{}"))
	for _, body := range []string{
		`{"model":"other"}`, `{"model":"other","model":"m"}`, `{"model":"m","Model":"other"}`, `{"model":["other","m"]}`, `{}`, `[]`, `{"model":"m"} x`,
		`{"model":"m","tools":[{"type":"web_fetch_20250910"}]}`,
		`{"model":"m","TOOLS":[{"type":"a_tool_of_next_year"}]}`,
		`{"model":"m","tools":[{"type":"shell","environment":{"type":"container_auto"}}]}`,
		`{"model":"m","mcp_servers":[{"url":"https://a.test"}]}`,
		`{"model":"m","api_base":"https://a.test"}`,
		`{"model":"m","background":true}`,
		`{"model":"m","messages":[{"content":[{"source":{"type":"url","url":"https://a.test/x"}}]}]}`,
		`{"model":"m","messages":[{"content":[{"image_url":{"url":"https://a.test/x"}}]}]}`,
		`{"model":"m","input":[{"content":[{"file_url":"https://a.test/x"}]}]}`,
		`{"model":"m","x":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + `}`,
	} {
		if status, reply := f.post(t, "/v1/messages", body); status/100 != 4 || !json.Valid([]byte(reply)) {
			t.Errorf("%s: got %d %s", body, status, reply)
		}
	}
	for _, path := range []string{"/v1/files", "/v1/messages/batches", "/v1/messages/../files", pathChat} {
		if status, _ := f.post(t, path, `{"model":"m"}`); status != 403 {
			t.Errorf("%s: got %d", path, status)
		}
	}
	if n := f.reached.Load(); n > 0 {
		t.Fatalf("%d refused requests reached the provider", n)
	}
	allowed := `{"model":"mini","mcp_servers":[],"background":false,
		"tools":[{"name":"t","input_schema":{"tools":{"type":"array"}}},{"type":"bash_20250124"},{"type":"web_search_20250305"}],
		"messages":[{"content":[{"input":{"image_url":"https://a.test"}},{"image_url":{"url":"data:image/png;base64,AA"}}]}]}`
	if status, reply := f.post(t, "/v1/messages", allowed); status != 200 {
		t.Errorf("got %d %s", status, reply)
	}
}

func TestTokensStreamAndAnAbandonedCallIsCharged(t *testing.T) {
	event := `data: {"delta":"` + strings.Repeat("x", 100) + "\"}\n"
	f := serve(t, api.ModelRoute{Protocol: api.OpenAI}, 0, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		answer(event)(w, r)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	response, err := http.Post(f.url+"/v1/responses", "", strings.NewReader(`{"model":"m","stream":true}`))
	if err != nil {
		t.Fatal(err)
	}
	if line, _ := bufio.NewReader(response.Body).ReadString('\n'); line != event {
		t.Errorf("got %q while the stream was open", line)
	}
	response.Body.Close()
	if usage := <-f.usage; usage.InputTokens == 0 || usage.OutputTokens == 0 || usage.Dollars == 0 {
		t.Errorf("charged %+v", usage)
	}
}

func TestRacingCallsStopAtTheBudget(t *testing.T) {
	f := serve(t, api.ModelRoute{Protocol: api.Anthropic}, 25, answer(`{"usage":{"input_tokens":2,"output_tokens":4}}`))
	var callers sync.WaitGroup
	for range 30 {
		callers.Go(func() {
			if status, reply := f.post(t, "/v1/messages", `{"model":"m","max_tokens":4}`); status != 200 && (status != 402 || !strings.Contains(reply, "--budget")) {
				t.Errorf("got %d %s", status, reply)
			}
		})
	}
	callers.Wait()
	if n := f.reached.Load(); n != 3 {
		t.Errorf("%d calls of $10 ran on a budget of $25", n)
	}
}

func TestAnUnknownModelIsPricedHigh(t *testing.T) {
	cost := func(model string) float64 {
		return Prices{}.Cost(Charge{Model: model, InputTokens: 1e6, OutputTokens: 1e6})
	}
	if cost("gpt-5-2025-08-07") != cost("gpt-5") || cost("gpt-5-pro") <= cost("claude-opus-4") {
		t.Errorf("gpt-5 costs %v with a date, and a model that only starts like it %v", cost("gpt-5-2025-08-07"), cost("gpt-5-pro"))
	}
}
