package e2bapi

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
)

const maxReplyHeader = 1 << 20

// ownHeaders are for this server, and never reach a sandbox.
var ownHeaders = []string{"E2b-Sandbox-Id", "E2b-Sandbox-Port", "E2B-Traffic-Access-Token"}

// forward passes a request, which may be for a WebSocket, to a port of the sandbox.
func forward(c *call) (err error) {
	id, port := c.target(c.request)
	if port == 0 {
		return fault.New(fault.Invalid, "the header E2b-Sandbox-Port does not hold a port")
	}
	network, portText := c.sandbox.settings().Network, strconv.Itoa(int(port))
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetXForwarded()
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "localhost:"+portText, r.In.URL.RawQuery
			if slices.Contains(network.HTTPSPorts, port) {
				r.Out.URL.Scheme = "https"
			}
			if network.MaskRequestHost != "" {
				r.Out.Host = strings.ReplaceAll(network.MaskRequestHost, "${PORT}", portText)
			}
			for _, name := range ownHeaders {
				r.Out.Header.Del(name)
			}
			if _, ours := c.keyOf(r.In.Header.Get("X-Access-Token"), forAccess, id); ours {
				r.Out.Header.Del("X-Access-Token")
			}
		},
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return c.guest.Dial(ctx, port) },
			// The peer is whatever listens on the sandbox's own loopback, and no network lies between.
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxReplyHeader,
		},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) {
			err = statusError{fault.New(fault.Unavailable, "The sandbox is running but port is not open, or did not answer: %d: %.200s", port, cause.Error()), http.StatusBadGateway}
		},
	}
	proxy.ServeHTTP(c.writer, c.request.WithContext(c.ctx))
	c.answered = err == nil
	return err
}
