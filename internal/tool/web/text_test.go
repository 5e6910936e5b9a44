package web

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

var base = &url.URL{Scheme: "https", Host: "example.com", Path: "/docs/"}

func TestPageText(t *testing.T) {
	const page = `<!doctype html><title>T</title><style>p{}</style><script>if (a<b) "<p>"</script><svg/>
		<h2>Fish &amp;   chips</h2><p>See <a href="../a b?x=1&amp;y=2">this</a>, not <a href="javascript:x()">that</a>.
		<ul><li>one<li>two</ul><pre>a
  b</pre><table><tr><td>1<td>2</table>`
	const want = "T\n## Fish & chips\nSee this <https://example.com/a%20b?x=1&y=2>, not that.\n- one\n- two\na\n  b\n| 1 | 2"
	if got := pageText(strings.NewReader(page), base); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestHostilePagesTakeLinearTime(t *testing.T) {
	long := &url.URL{Scheme: "https", Host: "example.com", Path: "/" + strings.Repeat("d", 2000) + "/"}
	distinctAttributes := func(size int) string {
		var page strings.Builder
		for page.WriteString("<a "); page.Len() < size; {
			page.WriteString("x" + time.Duration(page.Len()).String() + " ")
		}
		return page.String() + ">"
	}
	pages := map[string]func(int) string{"distinct attributes": distinctAttributes}
	for _, unit := range []string{"<div>", "<", "<a ", "<!--", "<b><p>", "</x>", "<script><!--<script>", "&#", "&amp", "<a href=x>", "<a x='", "<table><td>", " \r\n", "https://", "<svg>", "\x00"} {
		pages[unit] = func(size int) string { return strings.Repeat(unit, size/len(unit)) }
	}
	for name, page := range pages {
		took := func(size int) time.Duration {
			html, started := page(size), time.Now()
			text := pageText(strings.NewReader(html), long)
			if Addresses(text); len(text) > 3*maxPage {
				t.Errorf("%q grew to %d bytes", name, len(text))
			}
			return time.Since(started)
		}
		// 32 times the size may take 200 times as long, where a square law would take 1000. Load only adds time, so one good try is proof.
		linear := false
		for try := 0; try < 20 && !linear; try++ {
			linear = took(maxPage) < 200*min(took(maxPage/32), took(maxPage/32))
		}
		if !linear {
			t.Errorf("%q takes more than linear time", name)
		}
	}
}

func TestAddresses(t *testing.T) {
	found := Addresses("See https://a.example/x. Or [b](https://b.example/y), (HTTPS://c.example/Go_(game)); not http://d.example or ://")
	for _, want := range []string{"https://a.example/x", "https://b.example/y", "HTTPS://c.example/Go_(game)"} {
		if got, ok := Match(found, want); !ok || got != want {
			t.Errorf("%s is not among %q", want, found)
		}
	}
	if slices.ContainsFunc(found, func(a string) bool { return strings.Contains(a, "d.example") }) {
		t.Errorf("found %q", found)
	}
}
