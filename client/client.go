// Package client calls Airlock's HTTP API, on a unix socket or over TCP.
//
// A failure that the server reports is an [*api.Error], whose Code says what
// kind it is. Where a method takes a session, a name or an id will do.
package client

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

const (
	dialTimeout  = 10 * time.Second
	maxIdleConns = 64
	bufferSize   = 32 << 10
)

// Options are the optional settings of a Client.
type Options struct {
	// Token is sent with every call. A unix socket needs none.
	Token string
	// TLS replaces the default settings for an https address.
	TLS *tls.Config
	// Dial replaces the way in which connections are opened.
	Dial func(ctx context.Context) (net.Conn, error)
}

// Client calls one server. It is safe for concurrent use and keeps connections open between calls.
type Client struct {
	address   string
	base      string
	token     string
	transport *http.Transport
}

// New returns a client of the server at address, which is http://HOST:PORT,
// https://HOST or unix:///PATH. It does not connect until the first call.
func New(address string, options Options) (*Client, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	c := &Client{address: address, token: options.Token, transport: &http.Transport{
		DialContext:         dialer.DialContext,
		TLSClientConfig:     options.TLS,
		TLSHandshakeTimeout: dialTimeout,
		MaxIdleConnsPerHost: maxIdleConns,
		IdleConnTimeout:     30 * time.Second,
		DisableCompression:  true,
		ReadBufferSize:      bufferSize,
		WriteBufferSize:     bufferSize,
	}}
	dial := options.Dial
	if socket, ok := strings.CutPrefix(address, "unix://"); ok {
		c.base = "http://airlock"
		if dial == nil {
			dial = func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "unix", socket) }
		}
	} else {
		parsed, err := url.Parse(address)
		if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Host == "" || parsed.User != nil || parsed.RawQuery != "" {
			return nil, fault.New(fault.Invalid, "the server's address is not an http, https or unix URL without a password or a query").
				Fix("write it like https://airlock.example.com or http://127.0.0.1:7420")
		}
		c.base = strings.TrimRight(address, "/")
		c.transport.Proxy = http.ProxyFromEnvironment
	}
	if dial != nil {
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	}
	return c, nil
}

// Address returns the address that the client was made with.
func (c *Client) Address() string { return c.address }

// Close drops the idle connections. Streams that are open go on.
func (c *Client) Close() { c.transport.CloseIdleConnections() }
