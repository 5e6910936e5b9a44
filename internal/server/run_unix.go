//go:build unix

package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/console"
	"github.com/airlock-run/airlock/internal/daemon"
	"github.com/airlock-run/airlock/internal/e2bapi"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	// These keep a drain, with the closing of the services, within five seconds.
	finishPatience = time.Second            // for calls to end by themselves
	cancelPatience = 500 * time.Millisecond // for cancelled calls to clean up

	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	maxConnections = 16384
	// privateBuffer holds several frames of output, so that the server and the CLI need not take turns within one.
	privateBuffer = 512 << 10

	// lastCall is how long an idle server waits for a client that found its socket just before it was withdrawn.
	lastCall = 200 * time.Millisecond
)

// Options says how to run a server.
type Options struct {
	Home   config.Home
	Config config.Config // if Shared, the server also listens on TCP, and never leaves for being idle
	Log    *slog.Logger
	Claim  *daemon.Claim
	// Ready is called once calls are answered, with the URL of the TCP listener if there is one.
	Ready func(url string)
}

// Run serves until ctx ends, a caller stops the server or the per-user server
// is idle. It then drains, and leaves the sandboxes running.
func Run(ctx context.Context, options Options) (err error) {
	private, err := options.Claim.Listen()
	if err != nil {
		return err
	}
	defer private.Close()
	var public net.Listener
	var url string
	if options.Config.Shared {
		if public, url, err = listen(options.Config, options.Log); err != nil {
			return err
		}
		defer public.Close()
	}
	s, err := open(ctx, options.Home, options.Config, options.Log, newTraffic(options.Claim.Withdraw))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	calls, cancelCalls := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancelCalls(nil)
	failed := make(chan error, 2)
	web := &console.Console{Service: s.service, Host: doorHost{s}}
	servers := []*http.Server{s.serveOn(context.WithValue(calls, privateKey{}, true), private, web.Private(s.mux), failed)}
	if public != nil {
		// The E2B door comes first, so that a sandbox's host name never reaches the console.
		doors := e2bapi.New(s.service, s.tokens, doorHost{s}).Before(web.Public(s.tokens, s.mux))
		servers = append(servers, s.serveOn(calls, public, doors, failed))
	}
	defer s.drain(servers, cancelCalls)
	if err := options.Claim.Publish(); err != nil {
		return err
	}
	options.Ready(url)
	return s.stay(ctx, options.Claim, failed)
}

func listen(settings config.Config, log *slog.Logger) (_ net.Listener, url string, _ error) {
	certificate, err := loadCertificate(settings.TLSCert, settings.TLSKey, log)
	if err != nil {
		return nil, "", err
	}
	listener, err := net.Listen("tcp", settings.Listen)
	if err != nil || settings.Listen == "" {
		if err == nil { // which would mean every interface
			err = errors.Join(errors.New("the address to listen on is empty"), listener.Close())
		}
		return nil, "", fault.New(fault.Invalid, "%w", err).Fix("pass --listen a free address, such as 127.0.0.1:7420")
	}
	if certificate != nil {
		secure := &tls.Config{GetCertificate: certificate.get, NextProtos: []string{"h2", "http/1.1"}}
		return tls.NewListener(listener, secure), "https://" + listener.Addr().String(), nil
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		log.Warn("tokens and secrets will cross the network unencrypted, unless a proxy in front ends TLS; set tls_cert and tls_key")
	}
	return listener, "http://" + listener.Addr().String(), nil
}

func (s *Server) serveOn(base context.Context, listener net.Listener, handler http.Handler, failed chan<- error) *http.Server {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return base },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.traffic.touch()
				if private, ok := conn.(*net.UnixConn); ok {
					_ = private.SetWriteBuffer(privateBuffer) // the kernel may grant less
				}
				if s.traffic.connections.Add(1) > maxConnections {
					_ = conn.Close()
				}
			case http.StateClosed, http.StateHijacked:
				s.traffic.connections.Add(-1)
			}
		},
	}
	go func() { failed <- server.Serve(listener) }()
	return server
}

// stay returns when it is time to leave.
func (s *Server) stay(ctx context.Context, claim *daemon.Claim, failed <-chan error) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	idle := func() bool {
		return !s.config.Shared && s.traffic.quietFor() > max(s.config.Linger.Std(), lastCall) && s.service.Sessions.Idle() && s.service.Turns.Idle()
	}
	for {
		select {
		case <-ctx.Done():
			s.log.Info("draining; sandboxes keep running")
			return nil
		case <-s.traffic.leaving.Done():
			s.log.Info("leaving, as a client asked")
			return nil
		case err := <-failed:
			return err
		case <-ticker.C:
		}
		if claim.Abandoned() {
			s.log.Info("leaving, as the state directory is gone")
			return s.service.Sessions.ParkAll(ctx)
		}
		if idle() {
			claim.Withdraw()
			if time.Sleep(lastCall); idle() {
				s.log.Info("leaving, as nothing is running")
				return nil
			}
			if err := claim.Publish(); err != nil {
				return err
			}
		}
	}
}

func (s *Server) drain(servers []*http.Server, cancelCalls context.CancelCauseFunc) {
	s.traffic.close()
	s.traffic.depart(errDraining)
	for _, server := range servers {
		server.SetKeepAlivesEnabled(false)
	}
	s.traffic.wait(finishPatience)
	cancelCalls(errDraining)
	// Connections close as their answers leave. Shutdown would drop, unanswered, a request that is just arriving.
	for deadline := time.Now().Add(cancelPatience); s.traffic.connections.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	for _, server := range servers {
		_ = server.Close()
	}
	s.traffic.wait(cancelPatience)
}
