package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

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
		path.WriteString("/" + escapeSegment(segment))
	}
	return path.String()
}

// escapeSegment keeps text to one segment of a path, even if it is empty or all dots.
func escapeSegment(text string) string {
	return strings.ReplaceAll(url.PathEscape(cmp.Or(text, " ")), ".", "%2E")
}

// call makes a request and decodes its JSON answer.
func (c *Client) call[T any](ctx context.Context, r request) (answer T, err error) {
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
func (c *Client) lines[T any](ctx context.Context, r request) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		response, err := c.open(ctx, r)
		if err != nil {
			yield(*new(T), err)
			return
		}
		c.linesOf[T](ctx, response)(yield)
	}
}

// linesOf is lines for a response that is open. It closes the body.
func (c *Client) linesOf[T any](ctx context.Context, response *http.Response) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		defer response.Body.Close()
		for decoder := json.NewDecoder(response.Body); ; {
			var line T
			if err := decoder.Decode(&line); err != nil {
				if !errors.Is(err, io.EOF) {
					yield(*new(T), c.broken(ctx, err))
				}
				return
			}
			if !yield(line, nil) {
				return
			}
		}
	}
}

// open makes a request and returns its successful response, whose body the caller
// closes. It waits a little for a server that is changing over or limiting the rate.
func (c *Client) open(ctx context.Context, r request) (*http.Response, error) {
	response, err := c.attempt(ctx, r)
	if r.body != nil || !errors.Is(err, errTurnedAway) {
		return response, err
	}
	for away := (outage{patience: retryPatience}); errors.Is(err, errNotTaken); {
		if err := away.wait(ctx, err); err != nil {
			return nil, err
		}
		response, err = c.attempt(ctx, r)
	}
	return response, err
}

func (c *Client) attempt(ctx context.Context, r request) (*http.Response, error) {
	var body io.Reader
	contentType := ""
	switch {
	case r.json != nil:
		encoded, err := api.MarshalRequest(r.json)
		if err != nil {
			return nil, err
		}
		body, contentType = bytes.NewReader(encoded), "application/json"
	case r.body != nil:
		body, contentType = r.body, "application/octet-stream"
		if _, closes := body.(io.Closer); closes {
			body = io.NopCloser(body)
		}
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
		// A unix socket is reset only by a peer that left some of the request unread.
		if strings.HasPrefix(c.address, "unix:") && ctx.Err() == nil && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)) {
			return nil, marked{c.broken(ctx, err), errTurnedAway}
		}
		return nil, c.broken(ctx, err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	var failure api.Error
	if err := json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&failure); err == nil && failure.Code != "" {
		if response.Header.Get("Retry-After") != "" {
			return nil, marked{&failure, errTurnedAway}
		}
		return nil, &failure
	}
	if response.StatusCode >= http.StatusBadGateway { // from a proxy in front of the server
		return nil, c.broken(ctx, errors.New(response.Status))
	}
	return nil, c.foreign(response.Status)
}

func (c *Client) broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, explained := errors.AsType[*fault.Error](err); explained { // by Options.Dial or a request's body
		return err
	}
	if errors.Is(err, io.EOF) { // which callers would take for a clean end
		err = io.ErrUnexpectedEOF
	}
	silence := fault.New(fault.Unavailable, "%w from the server at %s: %w", errNoAnswer, c.address, err)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return silence.Fix("check the address; if the certificate is from a private authority, trust it with `airlock remote add --ca FILE`")
	}
	silence = silence.Fix("check that the server is running and that the address is right")
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return marked{silence, errNotTaken}
	}
	return silence
}

func (c *Client) foreign(detail string) error {
	return fault.New(fault.Unsupported, "%s did not answer as an Airlock server does (%s)", c.address, detail).Fix("check the address")
}
