package web

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzPageText(f *testing.F) {
	f.Add(`<h1>Title</h1><script>x</script><pre> a
 b</pre><ul><li><a href="../next?q#f">next</a></ul></div></pre><table><tr><td>&amp;`)
	f.Fuzz(func(t *testing.T, page string) {
		// Each link can grow by the base, and each of its bytes by an escape.
		if text := pageText(strings.NewReader(page), &url.URL{Scheme: "https", Host: "a.test", Path: "/b/c"}); len(text) > 10*len(page) {
			t.Errorf("%d bytes became %d", len(page), len(text))
		}
	})
}
