// Package model is the metered way to a language model, for sandboxes and for the server's
// own loop. A route adds the key, lets only inference through, and stops at a budget.
package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/redact"
)

const (
	maxRequest = 32 << 20
	// maxCalls bounds the requests that one route holds in memory. More wait.
	maxCalls = 16
	// Placeholder stands for the key in a sandbox. A route ignores what it is sent.
	Placeholder = "airlock-placeholder-model-key"
)

const (
	pathCountTokens = "/v1/messages/count_tokens"
	pathChat        = "/v1/chat/completions"
)

var protocols = map[api.ModelProtocol]struct {
	variable, basePath string
	paths              []string
}{
	api.Anthropic: {"ANTHROPIC_BASE_URL", "", []string{"/v1/messages", pathCountTokens}},
	api.OpenAI:    {"OPENAI_BASE_URL", "/v1", []string{pathChat, "/v1/responses", "/v1/responses/compact", "/v1/embeddings"}},
}

// passedHeaders are all that a caller says to the provider beside the body. Others could pick an account or another upstream.
var passedHeaders = []string{"Accept", "User-Agent", "Anthropic-Version", "Anthropic-Beta", "Openai-Beta", "Originator", "X-App"}

// Options describes a Route.
type Options struct {
	api.ModelRoute
	Transport http.RoundTripper // to the upstream; see gateway.Gateway.Transport
	Meter     *Meter            // several routes may share one
	// Admit, if set, may refuse a call for a reason of its own, such as a cap on its user.
	Admit func() error
	// Refused, if set, is told why a request was not passed on.
	Refused func(error)
}

// Route is an http.RoundTripper and an http.Handler. It looks only at a request's path,
// which starts with /v1, and answers what it refuses as the provider would.
type Route struct {
	options  Options
	upstream *url.URL // where a request's /v1 leads
	masker   *redact.Masker
	slots    chan struct{}
}

// New returns a route.
func New(options Options) (*Route, error) {
	vendor := options.Protocol.Vendor()
	if vendor == "" {
		return nil, fault.New(fault.Invalid, "%q is not a model protocol", options.Protocol).Fix("choose anthropic or openai")
	}
	upstream, err := url.Parse(strings.TrimRight(cmp.Or(options.Upstream, vendor), "/"))
	if err != nil {
		return nil, fault.New(fault.Invalid, "the model's upstream is not a URL").Fix("write one such as %s", vendor)
	}
	if options.Protocol == api.Anthropic && !strings.HasSuffix(upstream.Path, "/v1") || upstream.Path == "" {
		upstream.Path += "/v1"
	}
	return &Route{options: options, upstream: upstream, masker: redact.New([]string{options.Key}), slots: make(chan struct{}, maxCalls)}, nil
}

// Host returns the made-up host at which a sandbox finds the route of a protocol.
func Host(protocol api.ModelProtocol) string { return string(protocol) + ".airlock.internal" }

// BaseURL returns what to give that protocol's SDK, in a sandbox or with a Route as its transport.
func BaseURL(protocol api.ModelProtocol) string {
	return "http://" + Host(protocol) + protocols[protocol].basePath
}

// Service returns the route as a gate serves it, under Host.
func (r *Route) Service() gateway.Service {
	protocol := r.options.Protocol
	return gateway.Service{Handler: r, Env: map[string]string{protocols[protocol].variable: BaseURL(protocol), r.options.KeyName(): Placeholder}}
}

// ServeHTTP passes on each part of the reply as it arrives.
func (r *Route) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	proxy := httputil.ReverseProxy{
		Rewrite: func(*httputil.ProxyRequest) {}, Transport: r, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadGateway)
			_, _ = w.Write(errorBody("api_error", "the model could not be reached: "+r.masker.String(err.Error())))
		},
	}
	proxy.ServeHTTP(w, request)
}

// RoundTrip charges the meter when the reply's body ends or is closed.
func (r *Route) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		defer request.Body.Close()
	}
	ctx := request.Context()
	select {
	case r.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	response, err := r.call(request)
	if err == nil {
		return response, nil
	}
	<-r.slots
	if fault.KindOf(err) == fault.Internal {
		return nil, err
	}
	if r.options.Refused != nil {
		r.options.Refused(err)
	}
	return refusal(request, err), nil
}

// call returns an error of some kind for a refusal. If it succeeds, the reply frees the slot.
func (r *Route) call(request *http.Request) (*http.Response, error) {
	path := request.URL.Path
	if request.Method != http.MethodPost || request.Body == nil || !slices.Contains(protocols[r.options.Protocol].paths, path) {
		return nil, fault.New(fault.Denied, "a model route carries only inference, not %.10s %.80q", request.Method, path)
	}
	if r.options.Key == "" {
		return nil, fault.New(fault.Denied, "the server has restarted and no longer holds the model's key").
			Fix("supply it with `airlock egress SESSION --credential %s`", r.options.KeyName())
	}
	body, err := io.ReadAll(io.LimitReader(request.Body, maxRequest+1))
	if err != nil {
		return nil, fmt.Errorf("read the request: %w", err)
	}
	if len(body) > maxRequest {
		return nil, fault.New(fault.TooLarge, "the request is over the limit of %d MiB", maxRequest>>20)
	}
	asked, err := inspect(body, r.options.ModelRoute)
	if err != nil {
		return nil, err
	}
	if asked.stream && path == pathChat {
		if body, err = withStreamUsage(body); err != nil {
			return nil, err
		}
	}

	if r.options.Admit != nil {
		if err := r.options.Admit(); err != nil {
			return nil, err
		}
	}
	bill := &bill{asked: asked, requestBytes: int64(len(body)), free: path == pathCountTokens}
	settle, err := r.options.Meter.reserve(request.Context(), bill.worstCase())
	if err != nil {
		return nil, err
	}
	response, err := r.options.Transport.RoundTrip(r.outgoing(request, body))
	if err != nil {
		// A caller that hung up may have been charged, and must not get its calls for nothing that way.
		bill.free = bill.free || request.Context().Err() == nil
		settle(bill.total())
		return nil, fmt.Errorf("call the model: %w", err)
	}
	bill.free = bill.free || response.StatusCode != http.StatusOK
	bill.streamed = strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
	response.Header.Del("Set-Cookie")
	response.Header.Del("Location") // a client must not take the request elsewhere
	if err := gateway.MaskResponse(response, r.masker); err != nil {
		_ = response.Body.Close()
		settle(bill.total())
		return nil, err
	}
	response.Body = &billedBody{ReadCloser: response.Body, bill: bill, done: func(charge Charge) {
		settle(charge)
		<-r.slots
	}}
	return response, nil
}

func (r *Route) outgoing(request *http.Request, body []byte) *http.Request {
	target := *r.upstream
	target.Path += strings.TrimPrefix(request.URL.Path, "/v1")
	if request.URL.Query().Get("beta") == "true" {
		target.RawQuery = strings.TrimPrefix(target.RawQuery+"&beta=true", "&")
	}
	header := http.Header{"Content-Type": {"application/json"}, "Accept-Encoding": {"identity"}}
	for _, name := range passedHeaders {
		if values := request.Header.Values(name); len(values) > 0 {
			header[name] = values
		}
	}
	if r.options.Protocol == api.Anthropic && !r.options.Bearer {
		header.Set("X-Api-Key", r.options.Key)
	} else {
		header.Set("Authorization", "Bearer "+r.options.Key)
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	out := &http.Request{Method: http.MethodPost, URL: &target, Header: header, ContentLength: int64(len(body)), GetBody: open}
	out.Body, _ = open()
	return out.WithContext(request.Context())
}

// refusal uses statuses that no SDK retries. 402 means that the budget is spent.
func refusal(request *http.Request, err error) *http.Response {
	status, kind := http.StatusBadRequest, "invalid_request_error"
	switch fault.KindOf(err) {
	case fault.Denied:
		status, kind = http.StatusForbidden, "permission_error"
	case fault.Exhausted:
		status, kind = http.StatusPaymentRequired, "billing_error"
	case fault.TooLarge:
		status, kind = http.StatusRequestEntityTooLarge, "request_too_large"
	}
	body := errorBody(kind, fault.Describe(err))
	return &http.Response{
		StatusCode: status, Status: fmt.Sprint(status, " ", http.StatusText(status)), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{"Content-Type": {"application/json"}, "X-Should-Retry": {"false"}},
		Body:   io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)), Request: request,
	}
}

// errorBody has the shape that both protocols' clients read.
func errorBody(kind, message string) []byte {
	quoted, _ := json.Marshal("airlock: " + message)
	return fmt.Appendf(nil, `{"type":"error","error":{"type":%q,"message":%s}}`, kind, quoted)
}
