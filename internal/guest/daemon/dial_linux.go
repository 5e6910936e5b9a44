package daemon

import (
	"context"
	"net"
	"net/netip"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// dial joins a stream to a port on the loopback, over IPv4 or else IPv6.
func dial(ctx context.Context, port uint16, accept func(wire.None) *wire.Stream) error {
	var dialer net.Dialer
	conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port))
	if err != nil {
		conn, err = dialer.DialTCP(ctx, "tcp6", netip.AddrPort{}, netip.AddrPortFrom(netip.IPv6Loopback(), port))
	}
	if err != nil {
		return fault.New(fault.Unavailable, "nothing in the sandbox listens on port %d", port).Fix("start the server, on localhost or on all addresses")
	}
	stream := accept(wire.None{})
	stream.Relay(conn, stream)
	return nil
}
