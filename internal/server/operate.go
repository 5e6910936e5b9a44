package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/version"
)

const (
	textType    = "text/plain"
	openAPIType = "application/openapi+json"
)

type doctorInput struct {
	Provider string `query:"provider" doc:"Check only this one."`
}

type sweepInput struct {
	DryRun bool `query:"dry_run" doc:"Only say what would be done."`
}

func (s *Server) serverRoutes() {
	s.handleJSON(route{id: "get-server", pattern: "GET /v1/server", summary: "Describe the server and the caller"},
		func(c *call, _ *none) (api.Server, error) {
			return api.Server{Version: version.String(), Shared: s.config.Shared, User: c.caller.User, Admin: c.caller.Admin}, nil
		})
	s.handleJSON(route{id: "get-catalog", pattern: "GET /v1/catalog", summary: "List the allowed providers, images and profiles"},
		func(*call, *none) (api.Catalog, error) { return s.service.Sessions.Catalog(), nil })
	s.handleJSON(route{id: "doctor", pattern: "POST /v1/doctor", summary: "Start a real sandbox on each configured provider"},
		func(c *call, in *doctorInput) ([]api.ProviderCheck, error) {
			return s.service.Sessions.Doctor(c.ctx, c.caller, in.Provider), nil
		})
	s.handleJSON(route{id: "sweep", pattern: "POST /v1/sweep", summary: "Remove what has expired or belongs to no session", access: admins},
		func(c *call, in *sweepInput) ([]api.SweepAction, error) {
			actions, err := s.service.Sweeper.Sweep(c.ctx, in.DryRun)
			return orEmpty(actions), err
		})
	s.handle(route{id: "stop-server", pattern: "POST /v1/server/stop", summary: "End the server", access: operator}, s.stop)
}

func (s *Server) stop(c *call, in *body[api.StopRequest]) error {
	if !in.Body.HandOver {
		s.traffic.close()
		defer s.traffic.depart(errStopped)
		ctx := context.WithoutCancel(c.ctx)
		return errors.Join(s.service.Turns.CancelAll(ctx), s.service.Sessions.ParkAll(ctx))
	}
	if s.config.Shared || s.service.Sessions.HoldsCredentials() || !s.traffic.closeIfAlone() {
		return fault.New(fault.Conflict, "the server is shared, is in the middle of other calls, or holds a running session's credential").Fix("try again later, or stop it without a hand-over")
	}
	s.traffic.depart(errDraining)
	return nil
}

// probeRoutes need no token, so they tell nothing of any user or session.
func (s *Server) probeRoutes() {
	text := []media{{name: textType}}
	ok := func(c *call, _ *none) error {
		_, err := io.WriteString(c.stream(textType), "ok\n")
		return err
	}
	s.handle(route{id: "health", pattern: "GET /healthz", summary: "Succeeds while the process answers", access: anyone, gives: text}, ok)
	s.handle(route{id: "readiness", pattern: "GET /readyz", summary: "Succeeds while the server takes calls and its database answers", access: anyone, gives: text},
		func(c *call, in *none) error {
			if !s.traffic.open() {
				return fault.New(fault.Unavailable, "the server is stopping")
			}
			if err := s.service.Store.Ping(c.ctx); err != nil {
				s.log.Error("not ready", "error", fault.Describe(err))
				return fault.New(fault.Unavailable, "the database does not answer").Fix("read the server's log")
			}
			return ok(c, in)
		})
	exposition := promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	s.handle(route{id: "metrics", pattern: "GET /metrics", summary: "Metrics in Prometheus's format", access: anyone, gives: text},
		func(c *call, _ *none) error {
			c.answered = true
			exposition.ServeHTTP(c.writer, c.request)
			return nil
		})
	document := sync.OnceValues(func() ([]byte, error) { return json.MarshalIndent(s.api.OpenAPI(), "", "  ") })
	s.handle(route{id: "openapi", pattern: "GET /openapi.json", summary: "This document", access: anyone, gives: []media{{name: openAPIType}}},
		func(c *call, _ *none) error {
			encoded, err := document()
			if err == nil {
				_, err = fmt.Fprintf(c.stream(openAPIType), "%s\n", encoded)
			}
			return err
		})
}
