package mcp

import (
	"encoding/json"
	"testing"
)

func FuzzMessage(f *testing.F) {
	for _, seed := range []string{`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"x","arguments":{}}}`, `{"id":"a","params":7}`, `[{}]`, `{"id":`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if m, refusal := parse(body); refusal == nil && m.Version != "2.0" || refusal != nil && !json.Valid(refusal) {
			t.Errorf("got %+v and %q", m, refusal)
		}
	})
}
