package image

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestASlowDownloadGoesOnAndAStalledOneFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, registry := net.Pipe()
		defer registry.Close()
		go func() { _, _ = io.Copy(io.Discard, registry) }()
		go func() {
			for _, piece := range []string{"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", "a", "b", "c"} {
				time.Sleep(responseTimeout - time.Second)
				_, _ = io.WriteString(registry, piece)
			}
		}()
		client := http.Client{Transport: impatient{&http.Transport{
			DialContext: func(context.Context, string, string) (net.Conn, error) { return ours, nil },
		}}}
		response := testenv.Must(client.Get("http://registry.example.com/layer"))
		defer response.Body.Close()
		if got, err := io.ReadAll(response.Body); string(got) != "abc" || !fault.Is(err, fault.Unavailable) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
