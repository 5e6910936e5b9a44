package gateway

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
)

func TestALargeDownloadEndsWhereItsHeadersSay(t *testing.T) {
	content := make([]byte, largeBody+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	f := start(t, Policy{Allow: rulesOf(t, "GET|HEAD a.test")}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		sent, _ := strconv.Atoi(r.URL.Path[1:])
		_, _ = w.Write(content[:sent])
		if r.URL.RawQuery == "stall" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	})
	get := func(transport http.RoundTripper, path string) *http.Response {
		response, err := (&http.Client{Transport: transport}).Get("http://a.test/" + path)
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
	for _, proxy := range []bool{false, true} {
		transport := f.transport(proxy)
		for _, sent := range []int{len(content), 0, 3 << 20, len(content)} {
			response := get(transport, strconv.Itoa(sent))
			got, err := io.ReadAll(response.Body)
			if response.Body.Close(); !response.Close || !bytes.Equal(got, content[:sent]) || (err == nil) != (sent == len(content)) {
				t.Errorf("of %d bytes, %d came, with %v and %v", sent, len(got), response.Header, err)
			}
		}
		wantText(t, "a HEAD", fetch(transport, "HEAD http://a.test/0"), "200")
		wantText(t, "the next request", fetch(transport, "PUT http://a.test/0"), "403")
	}

	response := get(f.transport(false), "100?stall")
	defer response.Body.Close()
	if _, err := io.ReadFull(response.Body, make([]byte, 100)); err != nil {
		t.Fatal(err)
	}
	f.gate.Update(Policy{})
	if _, err := io.ReadAll(response.Body); err == nil {
		t.Error("a download outlived its rule")
	}
}
