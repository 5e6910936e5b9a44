package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const maxErrorBody = 1 << 20

// request is one HTTP call. At most one of json and body is set.
type request struct {
	method string
	path   string
	query  url.Values
	header http.Header
	json   any
	body   io.Reader // streamed as application/octet-stream; the caller closes it
}

// sessionPath returns the path of a session, or of something below it.
func sessionPath(session string, below ...string) string {
	var path strings.Builder
	path.WriteString("/v1/sessions")
	for _, segment := range append([]string{session}, below...) {
		// A segment of dots alone would be read as a step up the path.
		path.WriteString("/" + strings.ReplaceAll(url.PathEscape(segment), ".", "%2E"))
	}
	return path.String()
}

// call makes a request and decodes its JSON answer.
func call[T any](ctx context.Context, c *Client, r request) (answer T, err error) {
	response, err := c.open(ctx, r)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer, c.broken(ctx, err)
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return answer, c.foreign(err.Error())
	}
	return answer, nil
}

// send makes a request whose answer has no body.
func (c *Client) send(ctx context.Context, r request) error {
	response, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// lines makes a request and yields each JSON line of its answer. An error is the last thing yielded.
func lines[T any](ctx context.Context, c *Client, r request) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		response, err := c.open(ctx, r)
		if err != nil {
			yield(none, err)
			return
		}
		defer response.Body.Close()
		for decoder := json.NewDecoder(response.Body); ; {
			var line T
			if err := decoder.Decode(&line); err != nil {
				if !errors.Is(err, io.EOF) {
					yield(none, c.broken(ctx, err))
				}
				return
			}
			if !yield(line, nil) {
				return
			}
		}
	}
}

// open makes a request and returns its successful response, whose body the caller closes.
func (c *Client) open(ctx context.Context, r request) (*http.Response, error) {
	var body io.Reader
	contentType := ""
	switch {
	case r.json != nil:
		encoded, err := json.Marshal(r.json)
		if err != nil {
			return nil, fault.New(fault.Invalid, "encode the request: %w", err)
		}
		body, contentType = bytes.NewReader(encoded), "application/json"
	case r.body != nil:
		body, contentType = io.NopCloser(r.body), "application/octet-stream"
	}
	target := c.base + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, target, body)
	if err != nil {
		return nil, fault.New(fault.Invalid, "%w", err)
	}
	if contentType != "" {
		outgoing.Header.Set("Content-Type", contentType)
	}
	if c.token != "" {
		outgoing.Header.Set("Authorization", "Bearer "+c.token)
	}
	maps.Copy(outgoing.Header, r.header)

	// The transport alone follows no redirect, so the token goes nowhere else.
	response, err := c.transport.RoundTrip(outgoing)
	if err != nil {
		return nil, c.broken(ctx, err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	var failure api.Error
	if err := json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&failure); err == nil && failure.Code != "" {
		return nil, &failure
	}
	if response.StatusCode >= http.StatusBadGateway { // from a proxy in front of the server
		return nil, c.broken(ctx, errors.New(response.Status))
	}
	return nil, c.foreign(response.Status)
}

// errNoAnswer marks a failure of the connection, after which a call that is safe to repeat may work.
var errNoAnswer = errors.New("no answer")

func (c *Client) broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, explained := errors.AsType[*fault.Error](err); explained { // by Options.Dial or a request's body
		return err
	}
	return fault.New(fault.Unavailable, "%w from the server at %s: %w", errNoAnswer, c.address, err).
		Fix("check that the server is running and that the address is right")
}

func (c *Client) foreign(detail string) error {
	return fault.New(fault.Unsupported, "%s did not answer as an Airlock server does (%s)", c.address, detail).Fix("check the address")
}
