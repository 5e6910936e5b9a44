//go:build linux

package main

import (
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

// measureGateway runs the same curl inside a sandbox and outside, against servers on the loopback.
func measureGateway(r *rig) {
	plain, secure := httptest.NewServer(http.HandlerFunc(download)), httptest.NewTLSServer(http.HandlerFunc(download))
	r.own.add(plain.Close)
	r.own.add(secure.Close)
	in := r.install()
	id := in.create(api.CreateRequest{Hosts: map[string]string{"mock.test": "127.0.0.1"}, Agent: api.Agent{Allow: []string{"mock.test"}}})

	// curl returns samples that are the median of what curl says its transfers took.
	curl := func(server *httptest.Server, query string) (inside, outside func() time.Duration) {
		argv := func(host string) []string {
			url := strings.Replace(server.URL, "127.0.0.1", host, 1) + "/?" + query
			return []string{"curl", "-fsSk", "--noproxy", "*", "-o", os.DevNull, "-w", "%{time_total}s\n", url}
		}
		read := func(text string) time.Duration {
			var times []time.Duration
			for field := range strings.FieldsSeq(text) {
				times = append(times, must(time.ParseDuration(field)))
			}
			return median(times)
		}
		return func() time.Duration { return read(in.exec(id, argv("mock.test")...)) },
			func() time.Duration { return read(output(exec.Command("env", argv("127.0.0.1")...))) }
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
