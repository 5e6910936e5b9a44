package server

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tunnel"
)

type portInput struct {
	Port    uint16 `path:"port" minimum:"1"`
	Upgrade string `header:"Upgrade" doc:"airlock-tcp"`
}

func (s *Server) portRoutes() {
	s.handle(route{
		id: "open-port", pattern: "GET /v1/sessions/{session}/ports/{port}", summary: "Turn this connection into one to a TCP port in the sandbox",
		audit: auditAlways, status: http.StatusSwitchingProtocols,
	}, openPort)
}

func openPort(c *call, in *portInput) error {
	c.entry.Detail = strconv.Itoa(int(in.Port))
	if !strings.EqualFold(in.Upgrade, api.TunnelProtocol) || c.request.ProtoMajor != 1 {
		return fault.New(fault.Invalid, "a port is reached by upgrading an HTTP/1.1 connection").
			Fix("send `Connection: Upgrade` and `Upgrade: %s`", api.TunnelProtocol)
	}
	lease, err := c.session.Use(c.ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	inside, err := lease.Guest.Dial(c.ctx, in.Port)
	if err != nil {
		return err
	}
	defer inside.Close()
	outside, buffered, err := c.control.Hijack()
	if err != nil {
		return err
	}
	defer outside.Close()
	c.answered = true
	c.record(nil)
	if _, err := io.WriteString(outside, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+api.TunnelProtocol+"\r\n\r\n"); err != nil {
		return err
	}
	if _, err := io.CopyN(inside, buffered, int64(buffered.Reader.Buffered())); err != nil {
		return err
	}
	defer context.AfterFunc(c.server.traffic.leaving, func() { c.cancel(errDraining) })()
	tunnel.Join(c.ctx, outside, inside)
	return nil
}
