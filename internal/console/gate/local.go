package gate

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Local returns the console of a server that dial reaches on its private socket, and the link
// that signs one browser in. Of the server, only its views can be reached through it.
func Local(dial func(context.Context) (net.Conn, error)) (_ http.Handler, link func(net.Addr) string) {
	views := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "airlock"}) },
		Transport: &http.Transport{
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
			DisableKeepAlives: true, DisableCompression: true,
		},
		ErrorLog:     log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { Refuse(w, http.StatusBadGateway, err) },
	}
	code := &oneUse{secret: rand.Text()}
	gate := (&Gate{Tokens: code, Views: views, local: true}).Before(http.NotFoundHandler())
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Any other name may be a web page's own, pointed at this machine.
		if host := (&url.URL{Host: r.Host}).Hostname(); host != "127.0.0.1" && host != "localhost" {
			Refuse(w, http.StatusMisdirectedRequest, errors.New("this console answers only as 127.0.0.1 or localhost"))
			return
		}
		gate.ServeHTTP(w, r)
	})
	return handler, func(address net.Addr) string { return "http://" + address.String() + "/#link=" + code.secret }
}

// oneUse is a token that is spent by signing in, because a link that was opened shows in the list of processes.
type oneUse struct {
	secret string
	used   atomic.Bool
}

func (o *oneUse) Admit(ctx context.Context, secret string) (api.Token, context.Context, func(), error) {
	if subtle.ConstantTimeCompare([]byte(secret), []byte(o.secret)) != 1 {
		return api.Token{}, nil, nil, fault.New(fault.Unauthenticated, "the link is not this console's")
	}
	if o.used.Swap(true) {
		return api.Token{}, nil, nil, fault.New(fault.Unauthenticated, "the link has been used already")
	}
	return o.AdmitID(ctx, "")
}

func (*oneUse) AdmitID(ctx context.Context, _ string) (api.Token, context.Context, func(), error) {
	return api.Token{}, ctx, func() {}, nil
}
