package console

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzOutput(f *testing.F) {
	f.Add("10%\r\x1b[1;31mno\x1b[38;5;31m\x1b]8;;x\x07\u202e\xff\r\n", false)
	f.Add("@@ -7,2 +9,3 @@\n same\n-old\n+new\n\\ No newline at end of file\n", true)
	f.Fuzz(func(t *testing.T, text string, midLine bool) {
		numbered(text, 1, 5)
		runs, _ := styled([]byte(text), midLine)
		for _, r := range runs {
			if shown := visible(r.Text); !utf8.ValidString(shown) || strings.ContainsAny(shown, "\x1b\r\u202e") {
				t.Errorf("%q is shown", shown)
			}
		}
	})
}
