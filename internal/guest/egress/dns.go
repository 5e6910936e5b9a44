package egress

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const (
	maxQueries = 64 // in flight; more wait in the socket
	firstAlias = 2  // after ownAddr
	maxAliases = 1<<16 - firstAlias - 1
)

// aliases gives each name an address in 127.77.0.0/16 for the life of the sandbox.
type aliases struct {
	mu      sync.Mutex
	names   []string
	indexOf map[string]int
}

func (a *aliases) assign(name string) (netip.Addr, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	index, known := a.indexOf[name]
	if !known {
		if index = len(a.names); index == maxAliases {
			return netip.Addr{}, false
		}
		if a.indexOf == nil {
			a.indexOf = map[string]int{}
		}
		a.names, a.indexOf[name] = append(a.names, name), index
	}
	addr := ownAddr.As4()
	addr[2], addr[3] = byte((index+firstAlias)>>8), byte(index+firstAlias)
	return netip.AddrFrom4(addr), true
}

// host returns the name that addr stands for, or else addr itself.
func (a *aliases) host(addr netip.Addr) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	own, got := ownAddr.As4(), addr.As4()
	if index := int(got[2])<<8 + int(got[3]) - firstAlias; [2]byte(got[:]) == [2]byte(own[:]) && index >= 0 && index < len(a.names) {
		return a.names[index]
	}
	return addr.String()
}

func (s *service) serveDNS(conn *net.UDPConn) {
	slots := make(chan struct{}, maxQueries)
	packet := make([]byte, 1232)
	for {
		n, client, err := conn.ReadFromUDPAddrPort(packet)
		if err != nil {
			if pauseAfter(err) {
				continue
			}
			return
		}
		var parser dnsmessage.Parser
		header, err := parser.Start(packet[:n])
		if err != nil || header.Response {
			continue
		}
		question, err := parser.Question()
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			reply := dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true}
			var builder dnsmessage.Builder
			if err != nil {
				reply.RCode = dnsmessage.RCodeFormatError
				builder = dnsmessage.NewBuilder(nil, reply)
			} else {
				builder = s.answer(reply, question)
			}
			if message, err := builder.Finish(); err == nil {
				_, _ = conn.WriteToUDPAddrPort(message, client)
			}
		}()
	}
}

// answer knows only IPv4 addresses. Any other kind of record is empty, and the server never hears of it.
func (s *service) answer(header dnsmessage.Header, question dnsmessage.Question) dnsmessage.Builder {
	var alias netip.Addr
	if question.Type == dnsmessage.TypeA {
		alias, header.RCode = s.lookup(strings.TrimSuffix(question.Name.String(), "."))
	}
	// These steps fail only when taken out of order, or for a name that did not parse.
	builder := dnsmessage.NewBuilder(nil, header)
	builder.EnableCompression() // so that the longest name fits in 512 bytes
	_ = builder.StartQuestions()
	_ = builder.Question(question)
	if alias.IsValid() {
		_ = builder.StartAnswers()
		_ = builder.AResource(dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 5}, dnsmessage.AResource{A: alias.As4()})
	}
	return builder
}

func (s *service) lookup(name string) (netip.Addr, dnsmessage.RCode) {
	if lower := strings.ToLower(name); lower == "localhost" || strings.HasSuffix(lower, ".localhost") {
		return loopback, dnsmessage.RCodeSuccess
	}
	server, err := s.awaitServer()
	if err != nil {
		return netip.Addr{}, dnsmessage.RCodeServerFailure
	}
	reply, err := wire.EgressLookup.Call(context.Background(), server, wire.EgressName{Name: name})
	if fault.Is(err, fault.Denied) || fault.Is(err, fault.NotFound) {
		return netip.Addr{}, dnsmessage.RCodeNameError
	}
	if err != nil {
		return netip.Addr{}, dnsmessage.RCodeServerFailure
	}
	alias, ok := s.aliases.assign(strings.ToLower(name))
	if !ok {
		return netip.Addr{}, dnsmessage.RCodeServerFailure
	}
	s.listenFor(alias, reply.Ports)
	return alias, dnsmessage.RCodeSuccess
}
