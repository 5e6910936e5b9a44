package gateway

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/netrule"
)

// halfCloseGrace is how long a request goes on after its client has stopped sending,
// which may mean that it has gone or only that it has said everything.
const halfCloseGrace = 30 * time.Second

// quiet takes what net/http has to say about a sandbox's requests.
var quiet = log.New(io.Discard, "", 0)

type httpTerms struct {
	plain      *wire.Stream // the client's, unless secure
	secure     bool         // the client spoke TLS, so the gateway does too
	oneRequest bool         // the next one might be for another host
}

// exchange serves the requests on one connection.
type exchange struct {
	*flow
	httpTerms
	dialled chan net.Conn // holds the flow's first connection until a request needs it
	http1   *http.Transport
	http2   *http.Transport // without TLS, as gRPC uses it
}

// serveHTTP checks and forwards each request on conn until it closes. upstream may be nil.
func (f *flow) serveHTTP(conn, upstream net.Conn, terms httpTerms) {
	x := &exchange{flow: f, httpTerms: terms, dialled: make(chan net.Conn, 1)}
	if upstream != nil {
		x.dialled <- upstream
	}
	x.http1, x.http2 = x.transport(), x.transport()
	x.http2.Protocols = new(http.Protocols)
	x.http2.Protocols.SetUnencryptedHTTP2(true)

	server := &http.Server{
		Handler: x, ErrorLog: quiet, MaxHeaderBytes: maxHeaderBytes, DisableGeneralOptionsHandler: true,
		BaseContext: func(net.Listener) context.Context { return f.ctx },
		Protocols:   new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 32},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(!terms.secure)
	server.SetKeepAlivesEnabled(!terms.oneRequest)
	_ = server.Serve(listenOnce(conn))
}

func (x *exchange) transport() *http.Transport {
	gw := x.gate.gateway
	t := &http.Transport{DisableCompression: true, MaxResponseHeaderBytes: 4 * maxHeaderBytes, ExpectContinueTimeout: time.Second, TLSHandshakeTimeout: greetingTimeout}
	if x.secure || gw.options.Proxy != nil {
		t.TLSClientConfig = &tls.Config{RootCAs: gw.roots()}
	}
	if x.way.proxied && x.port == 80 {
		t.Proxy = http.ProxyURL(gw.options.Proxy) // few proxies tunnel to port 80
	}
	t.DialContext = func(_ context.Context, network, address string) (conn net.Conn, err error) {
		select {
		case conn = <-x.dialled:
		default:
			if t.Proxy == nil {
				conn, err = x.dial(x.ctx, x.way)
			} else if conn, err = gw.dial(x.ctx, network, address); err == nil {
				err = x.own(conn)
			}
		}
		if err != nil {
			return nil, err
		}
		return &ownedConn{Conn: conn, closed: func() {
			x.gate.mu.Lock()
			defer x.gate.mu.Unlock()
			delete(x.upstreams, conn)
		}}, nil
	}
	return t
}

func (x *exchange) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	rules, request := x.gate.rules.Load(), r.Method+" "+r.URL.Path
	if refused := x.check(rules, r); refused != nil {
		writeError(w, x.refuse(refused, request))
		return
	}
	if service, ok := rules.Services[x.host]; ok {
		service.Handler.ServeHTTP(w, r)
		return
	}
	var credentials []credential
	if x.grant.credential {
		credentials = rules.credentialsFor(x.host, x.port)
	}
	if refused := x.authorize(r.Header, credentials); refused != nil {
		writeError(w, x.refuse(refused, ""))
		return
	}

	var large handover
	proxy := &httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x.http1, FlushInterval: -1, BufferPool: &copyBuffers, ErrorLog: quiet,
		ModifyResponse: func(response *http.Response) error {
			x.noteRedirect(response)
			if len(credentials) > 0 {
				return MaskResponse(response, rules.replyMasker())
			}
			if !x.secure && r.ProtoMajor == 1 {
				large.consider(w, response)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				writeError(w, x.refuse(unreachable(err), ""))
			} else {
				panic(http.ErrAbortHandler)
			}
		},
	}
	if r.ProtoMajor == 2 {
		proxy.Transport = x.http2
	}
	if len(credentials) > 0 {
		r.Header.Set("Accept-Encoding", "identity")
		r.Header.Del("Sec-WebSocket-Extensions") // compression
		w = maskedHeaders{ResponseWriter: w, masker: rules.replyMasker()}
	}
	w.Header()["Content-Type"] = nil // or net/http would guess one
	_ = http.NewResponseController(w).EnableFullDuplex()
	defer r.Body.Close()

	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	defer context.AfterFunc(x.ctx, cancel)()
	defer context.AfterFunc(r.Context(), func() { time.AfterFunc(halfCloseGrace, cancel) })()
	if proxy.ServeHTTP(w, r.WithContext(large.watch(ctx))); large.body != nil {
		large.finish(ctx, w, x.plain)
	}
}

// check decides on a request. It logs the rules that allow it, and leaves a refusal to the caller.
func (x *exchange) check(rules *rules, r *http.Request) *refusal {
	if r.Method == http.MethodConnect || r.URL.Opaque != "" {
		return deny("", "it would use the host as a proxy")
	}
	if r.Host != "" { // HTTP/1.0 may give none, and then gets ours
		if refused := rules.agrees(x.host, x.port, x.grant, (&url.URL{Host: r.Host}).Hostname()); refused != nil {
			return refused
		}
	}
	methods := []string{r.Method}
	for _, override := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		methods = append(methods, r.Header.Values(override)...)
	}
	var used []netrule.Rule
	for _, method := range methods {
		rule, refused := x.grant.permitRequest(joinTarget(x.host, x.port), method, r.URL)
		if refused != nil {
			return refused
		}
		if rule != nil && !slices.Contains(used, *rule) {
			used = append(used, *rule)
		}
	}
	// By rule and not by path, of which a log would soon be full.
	for _, rule := range used {
		x.gate.record(api.EgressDecision{
			Verdict: api.Allowed, Host: x.host, Port: x.port,
			Reason: fmt.Sprintf("the rule %q allows the request", rule), Rule: rule.At(x.host, x.port).String(),
		})
	}
	return nil
}

// rewrite leaves the request as the client wrote it, as far as is safe.
func (x *exchange) rewrite(p *httputil.ProxyRequest) {
	p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", joinTarget(x.host, x.port), p.In.URL.RawQuery
	if x.secure {
		p.Out.URL.Scheme = "https"
	}
	if x.way.proxied && x.port == 80 {
		p.Out.Host = x.host // the proxy goes where this says
		if strings.Contains(x.host, ":") {
			p.Out.Host = p.Out.URL.Host
		}
	}
	p.Out.Header.Del("Host") // HTTP/2 can carry one beside its authority
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[name]; ok {
			p.Out.Header[name] = values
		}
	}
	// After an upgrade to h2c or TLS, further requests would pass unchecked.
	if upgrade := strings.ToLower(p.Out.Header.Get("Upgrade")); upgrade != "websocket" &&
		(x.grant.intercepted() || strings.Contains(upgrade, "h2") || strings.Contains(upgrade, "tls") || strings.Contains(upgrade, "http")) {
		p.Out.Header.Del("Upgrade")
		p.Out.Header.Del("Connection")
	}
}

// noteRedirect remembers the port of a redirect, which a denial of its name could not otherwise tell.
func (x *exchange) noteRedirect(response *http.Response) {
	if location, err := response.Location(); err == nil {
		if host, port, err := splitTarget(location); err == nil && host != x.host && len(host) < 256 {
			x.gate.remember(x.gate.redirects, host, port)
		}
	}
}

func statusOf(err error) int {
	switch fault.KindOf(err) {
	case fault.Denied:
		return http.StatusForbidden
	case fault.Invalid:
		return http.StatusBadRequest
	default:
		return http.StatusBadGateway
	}
}

func writeError(w http.ResponseWriter, err error) {
	http.Error(w, "airlock: "+err.Error(), statusOf(err))
}

type bufferPool struct{ sync.Pool }

const copyBufferSize = 256 << 10

var copyBuffers = bufferPool{sync.Pool{New: func() any { return new([copyBufferSize]byte) }}}

func (p *bufferPool) Get() []byte       { return p.Pool.Get().(*[copyBufferSize]byte)[:] }
func (p *bufferPool) Put(buffer []byte) { p.Pool.Put((*[copyBufferSize]byte)(buffer)) }
