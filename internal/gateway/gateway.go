// Package gateway is where a sandbox's traffic leaves. Each sandbox has a Gate, which
// takes the connections that its guest hands over and applies the Policy that the server
// chose. Nothing that the guest says about a connection is believed beyond where it wants to go.
package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/airlock-run/airlock/internal/netrule"
)

const (
	dialTimeout    = 10 * time.Second
	maxHeaderBytes = 256 << 10
)

// Resolver finds the addresses of a name. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Dialer opens connections. *net.Dialer is one.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Options is how a server reaches the network. The zero value is the machine's own way.
type Options struct {
	Resolver Resolver
	Dialer   Dialer
	// Proxy is an HTTP or HTTPS proxy that carries traffic to public addresses, but for Direct.
	Proxy  *url.URL
	Direct []netrule.Rule
	// Private lists ranges that count as public.
	Private []netip.Prefix
	// ExtraCA holds PEM certificates that the gateway and every sandbox trust beside the usual ones.
	ExtraCA []byte
}

// Gateway makes the gates of one server.
type Gateway struct {
	options Options
	shared  func() *http.Transport
	roots   func() *x509.CertPool // nil for the system's
}

// New returns a Gateway. It does no I/O.
func New(options Options) *Gateway {
	options.Resolver = cmp.Or[Resolver](options.Resolver, net.DefaultResolver)
	options.Dialer = cmp.Or[Dialer](options.Dialer, &net.Dialer{})
	gw := &Gateway{options: options, roots: sync.OnceValue(func() *x509.CertPool {
		if len(options.ExtraCA) == 0 {
			return nil
		}
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(options.ExtraCA)
		return pool
	})}
	gw.shared = sync.OnceValue(gw.newTransport)
	return gw
}

// Transport returns the transport for the hosts that the operator configured, such as a
// model's. It goes through the proxy and trusts the extra CA, but applies no policy.
func (gw *Gateway) Transport() *http.Transport { return gw.shared() }

func (gw *Gateway) newTransport() *http.Transport {
	return &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) {
			host, port, err := splitTarget(r.URL)
			if err != nil || !gw.proxies(host, port) {
				return nil, err
			}
			return gw.options.Proxy, nil
		},
		DialContext:         gw.dial,
		TLSClientConfig:     &tls.Config{RootCAs: gw.roots()},
		TLSHandshakeTimeout: dialTimeout,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
	}
}

func (gw *Gateway) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return gw.options.Dialer.DialContext(ctx, network, address)
}

func (gw *Gateway) proxies(host string, port uint16) bool {
	return gw.options.Proxy != nil && !isPrivateHost(host) &&
		!slices.ContainsFunc(gw.options.Direct, func(r netrule.Rule) bool { return matches(r, host, port) })
}

// dialThroughProxy asks the operator's proxy for a tunnel to address.
func (gw *Gateway) dialThroughProxy(ctx context.Context, address string) (_ net.Conn, err error) {
	proxy := gw.options.Proxy
	host, port, err := splitTarget(proxy)
	if err != nil {
		return nil, err
	}
	raw, err := gw.dial(ctx, "tcp", joinTarget(host, port))
	if err != nil {
		return nil, fmt.Errorf("reach the proxy: %w", err)
	}
	defer func() {
		if err != nil {
			_ = raw.Close()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, 3*dialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()

	conn := raw
	if proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: host, RootCAs: gw.roots()})
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user := proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, fmt.Errorf("ask the proxy: %w", err)
	}
	// A byte at a time, so that a greeting right behind the header stays in the connection.
	response, err := http.ReadResponse(bufio.NewReader(byteReader{io.LimitReader(conn, maxHeaderBytes)}), request)
	if err != nil {
		return nil, errors.New("the proxy did not answer in HTTP")
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the proxy answered %d", response.StatusCode)
	}
	return conn, nil
}

type byteReader struct{ io.Reader }

func (r byteReader) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(1, len(p))]) }
