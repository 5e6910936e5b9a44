package hosted

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
)

func TestRetriesAndErrors(t *testing.T) {
	for name, c := range map[string]struct {
		statuses []int // then 200
		header   http.Header
		once     bool
		calls    int
		kind     fault.Kind
	}{
		"busy for a while":          {statuses: []int{429, 502, 503}, calls: 4},
		"busy for good":             {statuses: []int{429, 429, 429, 429}, calls: 4, kind: fault.Exhausted},
		"too long a wait":           {statuses: []int{429}, header: http.Header{"Retry-After": {"3600"}}, calls: 1, kind: fault.Exhausted},
		"told not to":               {statuses: []int{503}, header: http.Header{"Should-Retry": {"false"}}, calls: 1, kind: fault.Unavailable},
		"told to":                   {statuses: []int{500}, header: http.Header{"Should-Retry": {"true"}}, calls: 2},
		"a command may have run":    {statuses: []int{504}, once: true, calls: 1, kind: fault.Unavailable},
		"a command was turned away": {statuses: []int{429}, once: true, calls: 2},
		"a wrong key":               {statuses: []int{401}, calls: 1, kind: fault.Denied},
		"missing":                   {statuses: []int{404}, calls: 1, kind: fault.NotFound},
		"a redirect":                {statuses: []int{307}, header: http.Header{"Location": {"/elsewhere"}}, calls: 1, kind: fault.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if n := int(calls.Add(1)); n <= len(c.statuses) {
					w.Header().Set("Retry-After", "0")
					for name := range c.header {
						w.Header().Set(name, c.header.Get(name))
					}
					w.WriteHeader(c.statuses[n-1])
					fmt.Fprintf(w, `{"message":"no good: the-key %s"}`, strings.Repeat("x", 5000))
				}
			}))
			defer server.Close()
			err := Client{Service: "Vendor", URL: server.URL, Key: "the-key"}.Tell(t.Context(), Call{Method: http.MethodPost, Once: c.once})
			if int(calls.Load()) != c.calls || (err == nil) != (c.kind == "") {
				t.Fatalf("%d calls ended with %v; want %d and %q", calls.Load(), err, c.calls, c.kind)
			}
			if err != nil && (!fault.Is(err, c.kind) || !strings.Contains(err.Error(), "no good: ***") || len(err.Error()) > 400) {
				t.Errorf("got %s: %v; want %s, in short and without the key", fault.KindOf(err), err, c.kind)
			}
		})
	}
}

func TestCheckURL(t *testing.T) {
	if got, err := CheckURL("setting", " https://a.test/api/\r\n"); got != "https://a.test/api" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, text := range []string{"a.test", "ftp://a.test", "https://u:p@a.test"} {
		if _, err := CheckURL("setting", text); !fault.Is(err, fault.Invalid) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
