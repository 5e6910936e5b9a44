// Package web reads the public web on a model's behalf, from the server and never from a sandbox.
package web

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/netrule"
)

const (
	maxPage      = 1 << 20 // after decompression
	maxRedirects = 5
	maxResults   = 8
	maxHeaders   = 256 << 10
	timeout      = 20 * time.Second
)

// Fetch returns the text of a page. It reaches only public addresses that deny does not name, over HTTPS, at every hop.
func Fetch(ctx context.Context, gw *gateway.Gateway, deny []netrule.Rule, address string) (string, error) {
	gate := gw.Open(gateway.Policy{Phase: api.PhaseAgent, Public: true, Deny: deny}, nil)
	defer gate.Close()
	transport := gw.Transport().Clone()
	transport.Proxy = nil // the gate goes through the operator's proxy itself
	transport.DialContext = func(ctx context.Context, network, target string) (net.Conn, error) {
		conn, err := gate.DialContext(ctx, network, target)
		if fault.Is(err, fault.Denied) { // the gate's own words give the private address, and a flag that does not apply
			err = fault.New(fault.Denied, "%s is not a public address, or the profile denies it", target)
		}
		return conn, err
	}
	transport.MaxResponseHeaderBytes = maxHeaders
	defer transport.CloseIdleConnections()

	response, body, err := get(ctx, address, &http.Client{Transport: transport, CheckRedirect: checkRedirect})
	if err != nil {
		return "", err
	}
	mediaType, _, _ := mime.ParseMediaType(cmp.Or(response.Header.Get("Content-Type"), http.DetectContentType(body)))
	note := ""
	if len(body) > maxPage {
		body, note = body[:maxPage], "\n[the page goes on beyond the 1 MiB that was read]"
	}
	switch {
	case mediaType == "text/html" || mediaType == "application/xhtml+xml":
		return pageText(bytes.NewReader(body), response.Request.URL) + note, nil
	case strings.HasPrefix(mediaType, "text/") || strings.HasSuffix(mediaType, "json") || strings.HasSuffix(mediaType, "xml"):
		return string(body) + note, nil
	}
	return "", fault.New(fault.Unsupported, "the page is of type %.80q, which is not text", mediaType)
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	next.Header.Del("Referer")
	switch {
	case len(earlier) > maxRedirects:
		return fault.New(fault.Denied, "the page redirects more than %d times", maxRedirects)
	case !fetchable(next.URL) || len(next.URL.String()) > maxAddress:
		return fault.New(fault.Denied, "the page redirects to something other than a plain HTTPS address")
	}
	return nil
}

// get returns a successful response, with one byte more than maxPage of a body that is longer.
func get(ctx context.Context, address string, client *http.Client) (*http.Response, []byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no whole answer came within %s", timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, nil, fault.New(fault.Invalid, "the address is malformed")
	}
	request.Header.Set("User-Agent", "Airlock")
	response, err := client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		// Without the address, which may hold the operator's key.
		return nil, nil, fault.New(fault.KindOf(failed), "%s", failed.Err.Error())
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, nil, fault.New(fault.Unavailable, "the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPage+1))
	return response, body, err
}

// Result is one thing that a search found.
type Result struct {
	Title   string `json:"title"`
	URL     string `json:"url"`
	Content string `json:"content"`
}

// Search asks the operator's SearXNG-style endpoint.
func Search(ctx context.Context, gw *gateway.Gateway, endpoint, query string) ([]Result, error) {
	target, err := url.Parse(endpoint)
	if err != nil {
		return nil, errors.New("the search endpoint is not a URL")
	}
	values := target.Query()
	values.Set("q", query)
	values.Set("format", "json")
	target.RawQuery = values.Encode()

	// A search engine answers a query such as "!!name" with a redirect to a site of the query's choosing.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	_, body, err := get(ctx, target.String(), &http.Client{Transport: gw.Transport(), CheckRedirect: stay})
	if err != nil {
		return nil, fmt.Errorf("search: %w", err)
	}
	var answer struct {
		Results []Result `json:"results"`
	}
	if json.Unmarshal(body, &answer) != nil {
		return nil, fault.New(fault.Unavailable, "the search endpoint did not answer in JSON of at most 1 MiB").Fix("ask the operator to enable its json format")
	}
	return answer.Results[:min(len(answer.Results), maxResults)], nil
}
