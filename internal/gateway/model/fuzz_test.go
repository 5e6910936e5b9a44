package model

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/airlock-run/airlock/api"
)

// A request that passes must mean the same to another JSON decoder.
func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"model":"small","stream":true,"max_tokens":9,"messages":[{"content":[{"type":"text"}]}],"tools":[{"name":"f"}]}`))
	f.Add([]byte(`{"model":"small","MODEL":"large","api_base":"x"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if _, err := inspect(body, api.ModelRoute{Models: []string{"small"}}); err != nil {
			return
		}
		var read struct {
			Model   string
			APIBase string `json:"api_base"`
		}
		if err := json.Unmarshal(body, &read); err != nil || read.Model != "small" || read.APIBase != "" {
			t.Errorf("it passed, and reads as %+v, %v", read, err)
		}
	})
}

func FuzzBill(f *testing.F) {
	f.Add([]byte(`data: {"message":{"usage":{"input_tokens":5}}}`+"\n\n"+`data: {"usage":{"output_tokens":-7}}`+"\n"), true, uint8(4))
	f.Add([]byte(`{"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":12}}}`), false, uint8(0))
	f.Fuzz(func(t *testing.T, reply []byte, streamed bool, piece uint8) {
		whole, split := bill{streamed: streamed}, bill{streamed: streamed}
		whole.add(reply)
		for part := range slices.Chunk(reply, int(piece)+1) {
			split.add(part)
		}
		if used := whole.total(); used != split.total() || min(used.InputTokens, used.OutputTokens, used.CacheReadTokens, used.CacheWriteTokens) < 0 {
			t.Errorf("whole %+v, and in pieces %+v", used, split.total())
		}
	})
}
