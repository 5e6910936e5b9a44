// Package server is Airlock's HTTP API. It says who a caller is, translates
// their request for the services below, and decides nothing else.
package server

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/airlock-run/airlock/internal/auth"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/service"
)

// Server answers the API's calls, on the private socket and over TCP.
type Server struct {
	config  config.Config
	log     *slog.Logger
	service *service.Service
	tokens  *auth.Tokens
	audit   *auth.Audit
	limits  *limits
	metrics *metrics
	traffic *traffic

	mux *http.ServeMux
	api huma.API
}

// CheckSettings gives the reason why a server would refuse these settings. It has no side effect.
func CheckSettings(settings config.Config) error {
	if _, err := newLimits(settings.Requests); err != nil {
		return err
	}
	return service.CheckSettings(settings)
}

// open assembles a server. Closing it leaves the sandboxes running.
func open(ctx context.Context, home config.Home, settings config.Config, log *slog.Logger, traffic *traffic) (*Server, error) {
	s := &Server{config: settings, log: log, metrics: newMetrics(), traffic: traffic}
	var err error
	if s.limits, err = newLimits(settings.Requests); err != nil {
		return nil, err
	}
	s.service, err = service.Open(ctx, service.Options{Home: home, Config: settings, Log: log, OnTiming: s.metrics.observeStage})
	if err != nil {
		return nil, err
	}
	if s.tokens, err = auth.LoadTokens(ctx, s.service.Store); err != nil {
		_ = s.service.Close()
		return nil, err
	}
	s.audit = auth.NewAudit(s.service.Store, log)
	s.metrics.watchSessions(s.service.Sessions)
	s.metrics.watchAlerts(s.service.Quota)
	s.addRoutes()
	return s, nil
}

func (s *Server) close() error {
	s.audit.Flush()
	return s.service.Close()
}

// unknownRoute answers in the API's own form where ServeMux would write text.
func (s *Server) unknownRoute(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, Host: r.Host, URL: r.URL}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) > 0 {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		refuse(w, r, http.StatusMethodNotAllowed, fault.New(fault.Invalid, "this path does not take %s", r.Method).Fix("use %s", strings.Join(allowed, " or ")))
		return
	}
	refuse(w, r, http.StatusNotFound, fault.New(fault.Unsupported, "this server has no such route").
		Fix("see /openapi.json; a server that is older than its client may need an upgrade"))
}
