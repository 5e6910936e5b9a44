package client_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
)

func serve(t *testing.T, handler http.HandlerFunc) *client.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := client.New(server.URL, client.Options{Token: "secret"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestOutputResumesWhereverTheConnectionBreaks(t *testing.T) {
	const frameSize, lost = 1000, 5000 // the first bytes have left the log
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	written := make([]byte, 200*frameSize)
	for i := range written {
		written[i] = byte(random.Uint32())
	}
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		offset, _ := strconv.Atoi(r.URL.Query().Get("offset"))
		var stream bytes.Buffer
		_, _ = api.JSONFrame(api.FrameStarted, api.Process{ID: "1", Offset: int64(offset)}).WriteTo(&stream)
		if offset < lost {
			_, _ = api.JSONFrame(api.FrameGap, int64(lost-offset)).WriteTo(&stream)
		}
		for at := max(offset, lost); at < len(written); at += frameSize {
			_, _ = api.Frame{Type: api.FrameStdout, Payload: written[at : at+frameSize]}.WriteTo(&stream)
		}
		_, _ = api.JSONFrame(api.FrameExit, api.Exit{Code: 3}).WriteTo(&stream)
		_, _ = io.CopyN(w, &stream, 200+random.Int64N(10*frameSize))
		if _ = http.NewResponseController(w).Flush(); random.IntN(2) == 0 { // or a proxy ends it cleanly
			panic(http.ErrAbortHandler)
		}
	})
	output, err := c.Run(t.Context(), "s", api.Command{Argv: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	var got bytes.Buffer
	if err := output.Copy(&got, io.Discard); err != nil || !bytes.Equal(got.Bytes(), written[lost:]) || output.Missed != lost || output.Exit.Code != 3 {
		t.Errorf("got %d bytes, missed %d, exit %v, error %v", got.Len(), output.Missed, output.Exit, err)
	}
}

func TestInputIsRepeatedOnlyIfItWasNotTaken(t *testing.T) {
	calls := make(chan string, 10)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if calls <- string(body); len(calls) > 1 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Retry-After", "1")
		http.Error(w, `{"code": "unavailable", "message": "stopping"}`, http.StatusServiceUnavailable)
	})
	if err := c.Input(t.Context(), "s", "1", []byte("once"), false); !fault.Is(err, fault.Unavailable) || len(calls) != 2 {
		t.Errorf("%d calls ended with %v", len(calls), err)
	}
}

func TestStrangeServersGetClearErrors(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"a web page": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"a redirect": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				t.Error("the token followed a redirect")
			}
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		},
	} {
		if _, err := serve(t, handler).Server(t.Context()); err == nil || !strings.Contains(err.Error(), "as an Airlock server") {
			t.Errorf("%s: %v", name, err)
		}
	}
	cut := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"event": {"session": "s1"}}`) })
	if session, err := cut.Create(t.Context(), api.CreateRequest{}, client.CreateOptions{}); session.ID != "s1" || !fault.Is(err, fault.Unavailable) || errors.Is(err, io.EOF) {
		t.Errorf("a creation that breaks off: %+v, %v", session, err)
	}
}
