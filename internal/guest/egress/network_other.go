//go:build !linux

package egress

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
)

// Redirecting reports whether connections are redirected to the guest, which takes Linux.
func Redirecting() bool { return false }

func originalDestination(*net.TCPConn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errors.ErrUnsupported
}

func withoutPacing(string, string, syscall.RawConn) error { return nil }
