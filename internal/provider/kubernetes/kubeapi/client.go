// Package kubeapi is a client for the few calls of the Kubernetes API that
// Airlock makes. client-go would slow the start of every airlock command.
package kubeapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	callLimit    = time.Minute
	maxRetries   = 5
	maxErrorBody = 16 << 10
)

// Client calls one cluster's API server.
type Client struct {
	Server    string
	Namespace string // that the configuration names, or "default"

	http        *http.Client
	credentials *credentials
}

func newClient(a access) (*Client, error) {
	credentials := &credentials{user: a.user}
	tlsConfig, err := a.cluster.tls(credentials)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 30 * time.Second,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
	if a.cluster.ProxyURL != "" {
		proxy, err := url.Parse(a.cluster.ProxyURL)
		if err != nil {
			return nil, errors.New("its proxy-url is not a URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{
		Server: a.cluster.Server, Namespace: cmp.Or(a.namespace, "default"),
		http: &http.Client{Transport: transport, CheckRedirect: noRedirects}, credentials: credentials,
	}, nil
}

// Close releases idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Error is a refusal by the API server.
type Error struct {
	Cause
	Code int `json:"code"`
}

func (e *Error) Error() string { return e.Message }

// Code returns the HTTP status of the refusal in err's chain, or 0.
func Code(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return 0
}

func (c *Client) refusal(response *http.Response) error {
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		c.credentials.forget()
	}
	var refusal Error
	_ = json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&refusal) // a proxy's page is not JSON
	refusal.Code, refusal.Message = response.StatusCode, cmp.Or(refusal.Message, response.Status)
	return &refusal
}

func (c *Client) header(ctx context.Context) (http.Header, error) {
	header := http.Header{"User-Agent": {"airlock"}} // JSON is the default, and exec refuses to be asked for it
	current, err := c.credentials.get(ctx)
	if current.token != "" {
		header.Set("Authorization", "Bearer "+current.token)
	}
	return header, err
}

// send repeats a call that the server turned away unread: for load, or once for stale credentials.
func (c *Client) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	for try := 0; ; try++ {
		request, err := http.NewRequestWithContext(ctx, method, c.Server+path, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		if request.Header, err = c.header(ctx); err != nil {
			return nil, err
		}
		if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
			request.Header.Set("Content-Type", "application/merge-patch+json")
		}
		response, err := c.http.Do(request)
		if failure, ok := errors.AsType[*url.Error](err); ok {
			return nil, failure.Err
		} else if err != nil || response.StatusCode < http.StatusMultipleChoices {
			return response, err
		}
		switch err := c.refusal(response); {
		case response.StatusCode == http.StatusUnauthorized && try == 0:
		case response.StatusCode == http.StatusTooManyRequests && try < maxRetries:
			seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
			if err := sleep.For(ctx, time.Duration(max(seconds, 1))*time.Second); err != nil {
				return nil, err
			}
		default:
			return nil, err
		}
	}
}

func (c *Client) call[Reply any](ctx context.Context, method, path string, body []byte) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	return reply, json.NewDecoder(response.Body).Decode(&reply)
}

// Collection is the objects of one kind under one path.
type Collection[T any] struct {
	client *Client
	path   string
}

// At returns the collection at a path of the API.
func (c *Client) At[T any](path string) Collection[T] { return Collection[T]{c, path} }

// In returns a namespace's collection of a core kind, such as "pods".
func (c *Client) In[T any](namespace, kind string) Collection[T] {
	return c.At[T]("/api/v1/namespaces/" + url.PathEscape(namespace) + "/" + kind)
}

// Selector chooses objects.
type Selector struct{ Labels, Fields string }

func (s Selector) query() string {
	return "?" + url.Values{"labelSelector": {s.Labels}, "fieldSelector": {s.Fields}}.Encode()
}

type list[T any] struct {
	Meta  `json:"metadata"`
	Items []T `json:"items"`
}

// List returns the chosen objects, as they are now.
func (c Collection[T]) List(ctx context.Context, selector Selector) ([]T, error) {
	found, err := c.client.call[list[T]](ctx, http.MethodGet, c.path+selector.query(), nil)
	return found.Items, err
}

// Create adds an object.
func (c Collection[T]) Create(ctx context.Context, object T) error {
	body, err := json.Marshal(object)
	if err == nil {
		_, err = c.client.call[struct{}](ctx, http.MethodPost, c.path, body)
	}
	return err
}

// Relabel sets the given labels and annotations of an object, and removes those given as empty.
func (c Collection[T]) Relabel(ctx context.Context, name string, labels, annotations map[string]string) error {
	changes := map[string]map[string]*string{"labels": {}, "annotations": {}}
	for field, values := range map[string]map[string]string{"labels": labels, "annotations": annotations} {
		for key, value := range values {
			if changes[field][key] = nil; value != "" {
				changes[field][key] = &value
			}
		}
	}
	metadata, err := json.Marshal(changes)
	if err == nil {
		_, err = c.client.call[struct{}](ctx, http.MethodPatch, c.path+"/"+name, fmt.Appendf(nil, `{"metadata":%s}`, metadata))
	}
	return err
}

// Delete begins an object's deletion. A missing object is no error.
func (c Collection[T]) Delete(ctx context.Context, name string) error {
	_, err := c.client.call[struct{}](ctx, http.MethodDelete, c.path+"/"+name, nil)
	if Code(err) == http.StatusNotFound {
		return nil
	}
	return err
}
