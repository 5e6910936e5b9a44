package daemon

import (
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/self"
)

// relayPatience covers a relay that starts before the guest listens.
const relayPatience = 10 * time.Second

func parseAddress(address string) (network, target string, err error) {
	network, target, _ = strings.Cut(address, ":")
	if (network != "unix" && network != "tcp") || target == "" {
		return "", "", fault.New(fault.Invalid, "%q is not an address", address).Fix("write unix:PATH, unix:@NAME or tcp:HOST:PORT")
	}
	return network, target, nil
}

// Listen listens on unix:PATH, unix:@NAME or tcp:HOST:PORT. It replaces a socket that a dead guest left.
func Listen(address string) (net.Listener, error) {
	network, target, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	if info, err := os.Lstat(target); network == "unix" && err == nil && info.Mode().Type() == os.ModeSocket {
		if live, err := net.Dial(network, target); err == nil {
			_ = live.Close()
		} else {
			_ = os.Remove(target)
		}
	}
	return net.Listen(network, target)
}

// Relay joins in and out to the guest at address, until either side hangs up.
// It may run beside the workload, and the server's token passes through it.
func Relay(address string, in io.Reader, out io.Writer) error {
	if err := self.Shield(); err != nil {
		return err
	}
	network, target, err := parseAddress(address)
	if err != nil {
		return err
	}
	conn, err := net.Dial(network, target)
	for deadline := time.Now().Add(relayPatience); err != nil && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
		conn, err = net.Dial(network, target)
	}
	if err != nil {
		return fault.New(fault.Unavailable, "reach the guest: %w", err)
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, in)
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	}()
	_, err = io.Copy(out, conn)
	return err
}
