package e2bapi

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"testing"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/service"
)

func FuzzStreamedMessages(f *testing.F) {
	f.Add(append(encodeFrame(0, "SIGNAL_SIGKILL"), encodeFrame(0, 15)...))
	f.Add([]byte("\x00\xff\xff\xff\xff"))
	door := &Door{Service: &service.Service{Config: &config.Config{Requests: config.Requests{MaxBody: 1 << 10}}}}
	f.Fuzz(func(t *testing.T, body []byte) {
		left := bytes.NewReader(body)
		c := &call{Door: door, request: &http.Request{Body: io.NopCloser(left)}}
		for before := left.Len(); c.receive(new(signal)) == nil; before = left.Len() {
			if taken := before - left.Len(); taken <= frameHeader || taken > frameHeader+1<<10 {
				t.Fatalf("a message of %d bytes passed", taken)
			}
		}
	})
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b&c", "%41=+")
	f.Fuzz(func(t *testing.T, name, value string) {
		_, _ = parseFilter(url.Values{"metadata": {value}, "state": {name}})
		escaped := url.Values{url.PathEscape(name): {url.PathEscape(value)}}.Encode()
		if got, err := parseFilter(url.Values{"metadata": {escaped}}); err != nil || len(got.metadata) != 1 || got.metadata[name] != value {
			t.Errorf("got %q, %v", got.metadata, err)
		}
	})
}
