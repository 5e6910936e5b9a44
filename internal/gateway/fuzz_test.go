package gateway

import (
	"bufio"
	"io"
	"strings"
	"testing"
)

func FuzzProxyTarget(f *testing.F) {
	f.Add("CONNECT example.com:443 HTTP/1.1\r\nHost: x\r\n\r\nhello")
	f.Add("GET http://user@[::1]:80/path HTTP/1.1\r\n\r\n")
	f.Fuzz(func(t *testing.T, request string) {
		in := bufio.NewReader(strings.NewReader(request))
		method, _, port, err := readProxyTarget(in)
		if rest, _ := io.ReadAll(in); err == nil && (method == "CONNECT") == (string(rest) == request) {
			t.Errorf("got %s to port %d, leaving %q", method, port, rest)
		}
	})
}
