package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// client is the sandbox's end of a flow.
type client struct {
	*wire.Stream
	in      *bufio.Reader
	proxied bool // its requests name their hosts, as to a proxy
}

// connect serves one connection that the guest caught.
func (g *Gate) connect(ctx context.Context, target wire.EgressTarget, accept func(wire.None) *wire.Stream) error {
	acceptClient := func() client {
		stream := accept(wire.None{})
		return client{Stream: stream, in: bufio.NewReaderSize(stream, maxFirstLine)}
	}
	if target.Proxy {
		g.serveProxy(ctx, acceptClient())
		return nil
	}
	return g.carry(ctx, target.Host, target.Port, acceptClient)
}

// carry connects to a host and, if that is allowed and works, serves the client that accept returns.
func (g *Gate) carry(ctx context.Context, host string, port uint16, accept func() client) error {
	if port == anyPort {
		return fault.New(fault.Invalid, "there is no port 0")
	}
	f, err := g.begin(ctx, host, port)
	if err != nil {
		return err
	}
	defer f.end()
	upstream, err := f.open(false)
	if err != nil {
		return err
	}
	c := accept()
	defer context.AfterFunc(f.ctx, c.Abort)()
	if f.serve(c, upstream) != nil {
		c.Abort()
	}
	_ = c.Close()
	return nil
}

// serveProxy serves a client that takes the guest for an HTTP proxy.
func (g *Gate) serveProxy(ctx context.Context, c client) {
	defer c.Close()
	_ = c.SetReadDeadline(time.Now().Add(greetingTimeout))
	method, host, port, err := readProxyTarget(c.in)
	_ = c.SetReadDeadline(time.Time{})
	if err == nil {
		err = g.carry(ctx, host, port, func() client {
			if c.proxied = method != http.MethodConnect; !c.proxied {
				_, _ = io.WriteString(c, "HTTP/1.1 200 Connection established\r\n\r\n")
			}
			return c
		})
	}
	if err != nil {
		status, body := statusOf(err), "airlock: "+err.Error()+"\n"
		fmt.Fprintf(c, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", status, http.StatusText(status), len(body), body)
	}
}

// readProxyTarget finds where a proxy's client wants to go. It consumes a CONNECT request, and leaves any other.
func readProxyTarget(in *bufio.Reader) (method, host string, port uint16, err error) {
	malformed := fault.New(fault.Invalid, "this is an HTTP proxy, and that was no request for one")
	fields := strings.Fields(string(peekLine(in)))
	if len(fields) != 3 {
		return "", "", 0, malformed
	}
	method, target := fields[0], &url.URL{Host: fields[1]}
	if method == http.MethodConnect {
		for line := []byte("x"); len(strings.TrimSpace(string(line))) > 0 && err == nil; {
			line, err = in.ReadSlice('\n')
		}
	} else if target, err = url.Parse(fields[1]); err == nil && target.Scheme != "http" {
		err = malformed
	}
	if err == nil {
		host, port, err = splitTarget(target)
	}
	if err != nil {
		return "", "", 0, malformed
	}
	return method, host, port, nil
}

// serve finds out what the client speaks, and holds it to the name that was allowed.
func (f *flow) serve(c client, upstream net.Conn) error {
	if upstream == nil || c.proxied {
		f.serveHTTP(&prefixedConn{Conn: c, in: c.in}, upstream, httpTerms{plain: c.Stream, oneRequest: c.proxied})
		return nil
	}
	spoken := opaque
	greeting, serverFirst := awaitFirstWord(c, upstream)
	if !serverFirst {
		spoken = classify(c, c.in)
	}
	switch {
	case spoken == plainHTTP:
		f.serveHTTP(&prefixedConn{Conn: c, in: c.in}, upstream, httpTerms{plain: c.Stream})
		return nil
	case spoken == tlsHello:
		return f.serveTLS(c, upstream)
	case f.grant.restricted():
		if c.in.Buffered() == 0 && len(greeting) == 0 {
			return nil // neither end said anything
		}
		return f.refuse(deny(joinTarget(f.host, f.port), "its rules are for HTTP, and the connection is not"), "")
	}
	if _, err := c.Write(greeting); err != nil {
		return err
	}
	c.Relay(upstream, &requestGuard{in: c.in, caught: func() error {
		return f.refuse(deny("", "the connection carried a malformed HTTP request"), "")
	}})
	return nil
}

// awaitFirstWord waits until either end has something to say, or has gone. It reports whether that was the server.
func awaitFirstWord(c client, upstream net.Conn) (greeting []byte, serverFirst bool) {
	past, done := time.Unix(1, 0), make(chan struct{})
	go func() {
		defer close(done)
		buffer := make([]byte, 512)
		n, err := upstream.Read(buffer)
		if greeting, serverFirst = buffer[:n], !errors.Is(err, os.ErrDeadlineExceeded); serverFirst {
			_ = c.SetReadDeadline(past)
		}
	}()
	_, _ = c.in.Peek(1)
	_ = upstream.SetReadDeadline(past)
	<-done
	_ = upstream.SetReadDeadline(time.Time{})
	_ = c.SetReadDeadline(time.Time{})
	return greeting, serverFirst
}

func (f *flow) serveTLS(c client, upstream net.Conn) error {
	_ = c.SetReadDeadline(time.Now().Add(greetingTimeout))
	name, replay, err := readHello(c.in)
	var refused *refusal
	switch {
	case err != nil:
		refused = deny("", "its TLS hello is malformed")
	case name != "":
		refused = f.gate.rules.Load().agrees(f.host, f.port, f.grant, name)
	case f.port == 443 && !isAddress(f.host) && !isLoopback(f.host):
		refused = deny("", "its TLS hello names no host")
	}
	if refused != nil {
		return f.refuse(refused, "")
	}
	if !f.grant.intercepted() {
		_ = c.SetReadDeadline(time.Time{})
		c.Relay(upstream, replay)
		return nil
	}

	ca, err := f.gate.authority()
	if err != nil {
		return err
	}
	inside := tls.Server(&prefixedConn{Conn: c, in: replay}, &tls.Config{
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return ca.certificate(f.host) },
		NextProtos:             []string{"http/1.1"},
		SessionTicketsDisabled: true,
	})
	if inside.HandshakeContext(f.ctx) != nil {
		return f.refuse(unreachable(errors.New("the program gave up on TLS; it must trust the certificates in $SSL_CERT_FILE and speak HTTP/1.1")), "")
	}
	_ = c.SetReadDeadline(time.Time{})
	f.serveHTTP(inside, upstream, httpTerms{secure: true})
	return nil
}
