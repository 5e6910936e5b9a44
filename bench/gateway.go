//go:build linux

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
)

// download answers with as many mebibytes as the query asks for, and takes one request a connection.
func download(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.Atoi(r.FormValue("size"))
	w.Header().Set("Content-Length", strconv.Itoa(size<<20))
	w.Header().Set("Connection", "close")
	for range size {
		_, _ = w.Write(mebibyte[:])
	}
}

var mebibyte [1 << 20]byte

// trickle is a model that writes a token every few milliseconds. Each says when it was written.
func trickle(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for range 200 {
		fmt.Fprintf(w, "data: %d\n\n", time.Now().UnixNano())
		_ = http.NewResponseController(w).Flush()
		time.Sleep(5 * time.Millisecond)
	}
}

// readTokens prints how late each of those tokens is.
const readTokens = `import os, time, urllib.request
for line in urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", b'{"model": "m", "stream": true}'):
    if line.startswith(b"data:"):
        print(time.time_ns() - int(line[5:]), end="ns ")`

func medianOf(text string) time.Duration {
	var times []time.Duration
	for field := range strings.FieldsSeq(text) {
		times = append(times, must(time.ParseDuration(field)))
	}
	return median(times)
}

// measureGateway runs the same curl inside a sandbox and outside, against servers on the loopback.
func measureGateway(r *rig) {
	plain, secure := httptest.NewServer(http.HandlerFunc(download)), httptest.NewTLSServer(http.HandlerFunc(download))
	r.own.add(plain.Close)
	r.own.add(secure.Close)
	model := httptest.NewServer(http.HandlerFunc(trickle))
	r.own.add(model.Close)
	in := r.install()
	id := in.create(api.CreateRequest{
		Hosts: map[string]string{"mock.test": "127.0.0.1"}, Agent: api.Agent{Allow: []string{"mock.test"}},
		Models: []api.ModelRoute{{Protocol: api.OpenAI, Upstream: model.URL, Key: "sk-made-up-for-the-benchmark"}},
	})
	reportAtMost("a streamed token, from model to sandbox", medianOf(in.exec(id, "python3", "-c", readTokens)).Seconds()*1000, 1, "ms")

	// curl returns samples that are the median of what curl says its transfers took.
	curl := func(server *httptest.Server, query string) (inside, outside func() time.Duration) {
		argv := func(host string) []string {
			url := strings.Replace(server.URL, "127.0.0.1", host, 1) + "/?" + query
			return []string{"curl", "-fsSk", "--noproxy", "*", "-o", os.DevNull, "-w", "%{time_total}s\n", url}
		}
		return func() time.Duration { return medianOf(in.exec(id, argv("mock.test")...)) },
			func() time.Duration { return medianOf(output(exec.Command("env", argv("127.0.0.1")...))) }
	}

	inside, outside := curl(plain, "n=[1-500]")
	reportAtMost("what the gateway adds to a new connection", (inside()-outside()).Seconds()*1000, 1, "ms")
	before := peakMiB(in.serverPid())
	inside, outside = curl(secure, "size=1024")
	r.compare("1 GB through the gateway, HTTPS", 5, inside, contender{"direct loopback", outside, 0.5})
	inside, outside = curl(plain, "size=1024")
	r.compare("1 GB through the gateway, plain HTTP", 5, inside, contender{"direct loopback", outside, 0.5})
	reportAtMost("what those add to the server's peak memory", peakMiB(in.serverPid())-before, 16, "MiB")
}
