package jsonlimit

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func TestTextInAStringCountsForNothing(t *testing.T) {
	commas := strings.Repeat(`\",`, maxValues+1)
	if err := Check([]byte(`["` + commas + `"]`)); err != nil {
		t.Error(err)
	}
	if Check([]byte(`["\\"`+strings.Repeat(",0", maxValues)+`]`)) == nil {
		t.Error("a long list passed")
	}
}

func FuzzCount(f *testing.F) {
	f.Add([]byte(`{"a":[1,"\\",{"b,":"\"[{"}],"c":[[],{}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		counted, tokens := count(text), 0
		if !json.Valid(text) {
			return
		}
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		for _, err := decoder.Token(); err == nil; _, err = decoder.Token() {
			tokens++
		}
		// Each value that is counted has at most a name, itself and a closing bracket.
		if counted > tokens || tokens > 3*counted+1 {
			t.Errorf("counted %d values among %d tokens", counted, tokens)
		}
	})
}
