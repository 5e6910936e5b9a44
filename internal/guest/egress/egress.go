// Package egress is the guest's end of a sandbox's only way out. It answers DNS
// with loopback aliases, catches connections to them, and hands each to the
// server by name. It decides nothing: the server's gateway does.
package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// Nameserver is the address that a sandbox's /etc/resolv.conf must name.
const Nameserver = "127.0.0.1"

const (
	maxListeners = 512
	// serverPatience is how long traffic waits for a restarting server.
	serverPatience = 3 * time.Second
)

var (
	loopback = netip.MustParseAddr(Nameserver)
	// Our own listeners keep off 127.0.0.1 and the ephemeral ports, which are the workload's.
	ownAddr     = netip.AddrFrom4([4]byte{127, 77, 0, 1})
	redirectsTo = netip.AddrPortFrom(ownAddr, 61077)
	proxyAddr   = netip.AddrPortFrom(ownAddr, 61078)
)

type service struct {
	aliases aliases
	proxy   netip.AddrPort

	mu        sync.Mutex
	server    *wire.Conn
	replaced  chan struct{} // closed when server changes
	redirect  bool
	resolving bool
	listeners map[netip.AddrPort]*net.TCPListener
}

// Register adds the methods that the server calls. Nothing listens until
// a server enables it, and then it does for the life of the process. proxy may be zero, for the usual address.
func Register(routes wire.Routes, proxy netip.AddrPort) {
	s := &service{proxy: cmp.Or(proxy, proxyAddr), replaced: make(chan struct{}), listeners: map[netip.AddrPort]*net.TCPListener{}}
	wire.EgressEnable.HandleStream(routes, func(_ context.Context, config wire.EgressConfig, accept func(wire.EgressSetup) *wire.Stream) error {
		setup, err := s.enable(config)
		if err != nil {
			return fault.New(fault.Unavailable, "set up the sandbox's network: %w", err)
		}
		s.setServer(accept(setup).Peer())
		return nil
	})
}

func (s *service) enable(config wire.EgressConfig) (setup wire.EgressSetup, err error) {
	if len(config.Trust) > 0 {
		if err := writeTrust(config.Trust, &setup); err != nil {
			return setup, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.resolving {
		dns, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback, 53)))
		if err == nil {
			s.resolving, s.redirect = true, config.AnyPort && Redirecting()
			go s.serveDNS(dns)
		} else if config.AnyPort { // elsewhere the port may not be ours to have, and the proxy needs no DNS
			return setup, err
		}
	}
	s.forwardLoopback(config.Loopback)
	if s.redirect {
		return setup, s.listen(redirectsTo)
	}
	setup.Proxy = s.proxy.String()
	return setup, s.listen(s.proxy)
}

// forwardLoopback listens on exactly these ports of 127.0.0.1, but for those that the workload holds.
func (s *service) forwardLoopback(ports []uint16) {
	wanted := map[netip.AddrPort]bool{}
	for _, port := range ports {
		wanted[netip.AddrPortFrom(loopback, port)] = true
		_ = s.listen(netip.AddrPortFrom(loopback, port))
	}
	for addr, listener := range s.listeners {
		if addr.Addr() == loopback && !wanted[addr] {
			_ = listener.Close()
			delete(s.listeners, addr)
		}
	}
}

// listenFor catches connections to an alias where nothing redirects them. Listening
// only once a name is looked up leaves the workload's wildcard addresses free until
// then. If it holds one already, the proxy still works.
func (s *service) listenFor(alias netip.Addr, ports []uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, port := range ports {
		if !s.redirect && len(s.listeners) < maxListeners {
			_ = s.listen(netip.AddrPortFrom(alias, port))
		}
	}
}

// listen needs s.mu.
func (s *service) listen(addr netip.AddrPort) error {
	if s.listeners[addr] != nil {
		return nil
	}
	config := net.ListenConfig{KeepAlive: -1, Control: withoutPacing}
	config.SetMultipathTCP(false) // an MPTCP socket does not know its original destination
	opened, err := config.Listen(context.Background(), "tcp4", addr.String())
	if err != nil {
		return err
	}
	listener := opened.(*net.TCPListener)
	s.listeners[addr] = listener
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err == nil {
				go s.carry(conn, addr)
			} else if !pauseAfter(err) {
				return
			}
		}
	}()
	return nil
}

// carry hands the server a connection that the listener on local accepted.
func (s *service) carry(conn *net.TCPConn, local netip.AddrPort) {
	stream, err := s.dial(conn, local)
	if err != nil {
		wire.ResetConn(conn)
		return
	}
	stream.Relay(conn, stream)
}

func (s *service) dial(conn *net.TCPConn, destination netip.AddrPort) (_ *wire.Stream, err error) {
	target := wire.EgressTarget{Proxy: destination == s.proxy}
	if destination == redirectsTo {
		if destination, err = originalDestination(conn); err != nil {
			return nil, err
		}
	}
	if !target.Proxy {
		target.Host, target.Port = s.aliases.host(destination.Addr()), destination.Port()
	}
	server, err := s.awaitServer()
	if err != nil {
		return nil, err
	}
	_, stream, err := wire.EgressConnect.Open(context.Background(), server, target)
	return stream, err
}

func (s *service) setServer(server *wire.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.replaced)
	s.server, s.replaced = server, make(chan struct{})
}

func (s *service) awaitServer() (*wire.Conn, error) {
	for {
		s.mu.Lock()
		server, replaced := s.server, s.replaced
		s.mu.Unlock()
		if server != nil {
			select {
			case <-server.Done():
			default:
				return server, nil
			}
		}
		select {
		case <-replaced:
		case <-time.After(serverPatience):
			return nil, fault.New(fault.Unavailable, "no server is connected")
		}
	}
}

// pauseAfter waits out a passing shortage, as of descriptors. It reports false if the socket is closed.
func pauseAfter(err error) bool {
	if errors.Is(err, net.ErrClosed) {
		return false
	}
	time.Sleep(20 * time.Millisecond)
	return true
}
