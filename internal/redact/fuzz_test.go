package redact

import (
	"slices"
	"strings"
	"testing"
)

func FuzzMasker(f *testing.F) {
	f.Add("hunter22", "key=", "hunter2", uint8(3))
	f.Add("aaaaaab", "aaaa", "\naaaaaab", uint8(0))
	f.Fuzz(func(t *testing.T, secret, before, after string, piece uint8) {
		masker, text := New([]string{secret}), before+secret+after
		var streamed strings.Builder
		w := masker.Writer(&streamed)
		for part := range slices.Chunk([]byte(text), int(piece)+1) {
			_, _ = w.Write(part)
		}
		_ = w.Close()
		if whole := masker.String(text); streamed.String() != whole {
			t.Errorf("in pieces %q, and whole %q", streamed.String(), whole)
		}
		// A secret with a star could be spelled anew by the mask.
		if len(strings.TrimSpace(strings.TrimPrefix(secret, "\ufeff"))) >= MinLength && !strings.Contains(secret, "*") && strings.Contains(streamed.String(), secret) {
			t.Errorf("the secret shows in %q", streamed.String())
		}
	})
}
