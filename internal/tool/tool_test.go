package tool

import (
	"compress/gzip"
	"context"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/testenv"
)

// world is a made-up web. Whatever is dialled, the connection goes to its one loopback server.
type world struct {
	server *httptest.Server

	mu                sync.Mutex
	dialled, requests []string
}

const publicAddress = "93.184.216.34"

func (*world) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	if strings.HasPrefix(host, "intranet.") {
		return []netip.Addr{netip.MustParseAddr("10.0.0.7")}, nil
	}
	return []netip.Addr{netip.MustParseAddr(publicAddress)}, nil
}

func (w *world) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dialled = append(w.dialled, address)
	w.mu.Unlock()
	return new(net.Dialer).DialContext(ctx, "tcp", w.server.Listener.Addr().String())
}

func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	w.requests = append(w.requests, r.Host+r.RequestURI)
	w.mu.Unlock()
	switch r.URL.Path {
	case "/search":
		fmt.Fprintf(out, `{"results":[{"title":%q,"url":"https://example.com/found","content":%[1]q}]}`, r.FormValue("q"))
	case "/go":
		http.Redirect(out, r, r.FormValue("to"), http.StatusFound)
	case "/loop":
		http.Redirect(out, r, "/loop", http.StatusFound)
	case "/bomb":
		out.Header().Set("Content-Encoding", "gzip")
		out.Header().Set("Content-Type", "text/plain")
		zipped := gzip.NewWriter(out)
		for range 8 {
			_, _ = zipped.Write([]byte(strings.Repeat("x", 1<<20)))
		}
		_ = zipped.Close()
	case "/image":
		out.Header().Set("Content-Type", "image/png")
	default:
		fmt.Fprint(out, `<html><p>A page. <a href="/linked">More</a>`)
	}
}

func (w *world) seen() (dialled, requests []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.dialled), slices.Clone(w.requests)
}

// newWorld returns a web, and a maker of gates that have seen a prompt.
func newWorld(t *testing.T) (*world, func(prompt string) *Gate) {
	w := new(world)
	w.server = httptest.NewTLSServer(w)
	t.Cleanup(w.server.Close)
	settings := config.Default(true)
	settings.Profiles = map[string]config.Profile{"p": {
		Tools: config.Tools{Search: "https://search.example.com/search", Fetch: true}, Agent: config.Agent{Deny: []string{"denied.example.com"}},
	}}
	db := testenv.Must(store.Open(t.Context(), filepath.Join(t.TempDir(), "db")))
	t.Cleanup(func() { _ = db.Close() })
	options := Options{
		User: "member", Profile: testenv.Must(settings.Profile("p")),
		Gateway: gateway.New(gateway.Options{Resolver: w, Dialer: w, ExtraCA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.server.Certificate().Raw})}),
		Quota:   testenv.Must(quota.Open(t.Context(), quota.Options{Config: &settings, Store: db, Log: slog.New(slog.DiscardHandler), Now: time.Now})),
	}
	return w, func(prompt string) *Gate { return NewGate(options, StateFor(prompt)) }
}

func admit(g *Gate, name, arguments string) (*Call, error) {
	call, err := g.Check(Names(g.Granted()), name, arguments)
	if err != nil {
		return nil, err
	}
	return call, call.Admit()
}

func expect(t *testing.T, g *Gate, name, arguments, want string) api.ToolResult {
	t.Helper()
	call, err := admit(g, name, arguments)
	result := Refusal(err)
	if err == nil {
		result = call.Run(t.Context())
	}
	if !strings.Contains(result.Text, want) {
		t.Errorf("%s %s: want %q, got %.300q", name, arguments, want, result.Text)
	}
	return result
}

func fetch(t *testing.T, g *Gate, address, want string) api.ToolResult {
	t.Helper()
	return expect(t, g, "fetch_url", fmt.Sprintf(`{"url":%q}`, address), want)
}

func TestFetchOpensOnlyWhatItWasGivenAsItWasGiven(t *testing.T) {
	w, gateFor := newWorld(t)
	g := gateFor("Read https://example.com/page, please.")
	for _, made := range []string{
		"https://example.com/page?secret=1", "https://example.com/page/secret", "https://secret.example.com/page", "http://example.com/page",
		"https://secret@example.com/page", "https://example.com:444/page", "https://example.com/linked", "https://example.com/found", "",
	} {
		fetch(t, g, made, "not an HTTPS address from")
	}
	if state := g.State(); state.Tainted || state.Fetches > 0 {
		t.Errorf("refusals changed the state: %+v", state)
	}
	fetch(t, g, "https://EXAMPLE.com:443/%70age/#secret", "A page. More <https://example.com/linked>")
	fetch(t, g, "https://example.com/linked", "A page.")
	expect(t, g, "web_search", `{"query":"https://example.com/echoed"}`, "https://example.com/found")
	fetch(t, g, "https://example.com/echoed", "not an HTTPS address from")
	fetch(t, g, "https://example.com/found", "A page.")
	fetch(t, g, "https://example.com/found", "limit of 3 fetches")

	_, requests := w.seen()
	want := []string{"example.com/page", "example.com/linked", "search.example.com/search?format=json&q=https%3A%2F%2Fexample.com%2Fechoed", "example.com/found"}
	if !slices.Equal(requests, want) {
		t.Errorf("requested %q", requests)
	}
	expect(t, g, "web_search", `{"query":"b"}`, "found")
	expect(t, g, "web_search", `{"query":" "}`, "empty")
	expect(t, g, "web_search", `{"query":"c"}`, "found")
	expect(t, g, "web_search", `{"query":"d"}`, "limit of 3 searches")
}

func TestFetchChecksEveryHop(t *testing.T) {
	w, gateFor := newWorld(t)
	for address, want := range map[string]string{
		"https://intranet.example.com/":                          "intranet.example.com",
		"https://10.0.0.7/":                                      "10.0.0.7",
		"https://denied.example.com/":                            "denied.example.com",
		"https://example.com/go?to=https://intranet.example.com": "intranet.example.com",
		"https://example.com/go?to=https://127.0.0.1/":           "127.0.0.1",
		"https://example.com/go?to=http://example.com/":          "other than a plain HTTPS",
		"https://example.com/loop":                               "more than 5 times",
		"https://example.com/image":                              "not text",
	} {
		if got := fetch(t, gateFor(address), address, want); !got.Failed || strings.Contains(got.Text, "--allow") {
			t.Errorf("%s gave %+v", address, got)
		}
	}
	const moved, bomb = "https://example.com/go?to=https://www.example.com/", "https://example.com/bomb"
	fetch(t, gateFor(moved), moved, "<https://www.example.com/linked>")
	if got := fetch(t, gateFor(bomb), bomb, "beyond the 1 MiB"); len(got.Text) > maxResult+100 || !strings.Contains(got.Text, "[1015") {
		t.Errorf("a large page gave %d bytes, or no count of the rest", len(got.Text))
	}
	if dialled, _ := w.seen(); !slices.Equal(slices.Compact(dialled), []string{publicAddress + ":443"}) {
		t.Errorf("dialled %q", dialled)
	}
}

func TestTheWebTaintsBeforeItIsRead(t *testing.T) {
	_, gateFor := newWorld(t)
	g := gateFor("")
	checked := testenv.Must(g.Check([]string{"write_file"}, "write_file", `{"path":"a","content":""}`))
	testenv.Must(admit(g, "web_search", `{"query":"q"}`))
	if checked.Admit() == nil {
		t.Error("a call that was checked before the taint was admitted after it")
	}
	want := []string{"poll_command", "read_file", "list_files", "search_files", "diff", "web_search", "fetch_url"}
	if got := Names(NewGate(g.Options, g.State()).Offer()); !slices.Equal(got, want) {
		t.Errorf("a tainted gate offers %q", got)
	}
}

func TestOnlyOfferedToolsWithSoundArgumentsPass(t *testing.T) {
	_, gateFor := newWorld(t)
	g := gateFor("")
	if _, err := g.Check([]string{"read_file"}, "run_command", `{"command":"true"}`); err == nil {
		t.Error("a tool that was granted but not offered passed")
	}
	narrow := NewGate(Options{Profile: config.Profile{Tools: config.Tools{Offer: []string{"run_command"}}}}, State{})
	if got := Names(narrow.Offer()); !slices.Equal(got, []string{"run_command", "poll_command", "stop_command"}) {
		t.Errorf("a handle would be of no use among %q", got)
	}
	g.Scratch = true
	for _, c := range [][3]string{
		{"read_file", `{"path":"a"}`, "not offered"},
		{"rm_rf", `{}`, "not offered"},
		{"run_code", `{"code":`, "not one JSON object"},
		{"run_code", `[]`, "not one JSON object"},
		{"run_code", `null`, "code"},
		{"run_code", ``, "code"},
		{"run_code", `{"code":5}`, "expected string"},
		{"run_code", `{"code":" "}`, "empty"},
		{"run_code", `{"code":"1","language":"cobol"}`, "python"},
		{"run_command", `{"cmd":"ls"}`, "command"},
		{"run_command", `{"command":"ls","root":true}`, "root"},
		{"run_command", `{"command":"a\u0000"}`, "NUL"},
	} {
		expect(t, g, c[0], c[1], c[2])
	}
	if _, err := admit(g, "run_code", `{"code":"1","language":null,"timeout_seconds":5.0}`); err != nil || g.State().Runs != 1 {
		t.Errorf("after invalid calls and one valid one: %v, %+v", err, g.State())
	}
}

func TestEdit(t *testing.T) {
	for _, c := range []struct {
		text string
		edit editFile
		want string
	}{
		{"a\nb\n", editFile{Old: "b", New: "c\nd"}, "a\nc\nd\n"},
		{"\ufeffa\r\nb\r\n", editFile{Old: "a\nb", New: "c\nd"}, "\ufeffc\r\nd\r\n"},
		{"a\r\nb\r\n", editFile{Old: "b", New: "c\nd"}, "a\r\nc\r\nd\r\n"},
		{"a\xffa", editFile{Old: "a", New: "b", All: true}, "b\xffb"},
		{"aa", editFile{Old: "a", New: "b"}, "old_text is in the file 2 times"},
		{"aa", editFile{Old: "b"}, "old_text is not in the file"},
	} {
		got, _, err := c.edit.apply(c.text)
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%q with %+v: got %q", c.text, c.edit, got)
		}
	}
}
