package client

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/airlock-run/airlock/api"
)

// Tunnel is a TCP connection into a sandbox.
type Tunnel interface {
	io.ReadWriteCloser
	// CloseWrite tells the other end that no more bytes follow. Reading goes on.
	CloseWrite() error
}

// DialPort connects to a TCP port on a sandbox's loopback. ctx covers only the
// connecting. The session is in use for as long as the tunnel is open.
func (c *Client) DialPort(ctx context.Context, session string, port uint16) (Tunnel, error) {
	response, err := c.open(ctx, request{
		method: http.MethodGet,
		path:   sessionPath(session, "ports", strconv.Itoa(int(port))),
		header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {api.TunnelProtocol}},
	})
	if err != nil {
		return nil, err
	}
	tunnel, ok := response.Body.(Tunnel)
	if !ok {
		_ = response.Body.Close()
		return nil, c.foreign("the connection was not upgraded")
	}
	return tunnel, nil
}
