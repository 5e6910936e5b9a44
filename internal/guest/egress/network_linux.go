package egress

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const loopbackIndex = 1

// PrepareNetwork sets up a new network namespace that has only a loopback device. It
// needs CAP_NET_ADMIN there and a writable /proc/sys, and leaves one descriptor open.
//
// TCP connections to any address but the workload's own are then redirected to the
// guest. On a kernel without nftables they are not, and the guest listens on the
// ports that the policy names, and as a proxy.
func PrepareNetwork() error {
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0); err != nil {
		return fmt.Errorf("open the low ports: %w", err)
	}
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer unix.Close(socket)

	index := hostOrder(loopbackIndex)
	messages := [][]byte{
		message(unix.RTM_NEWLINK, 0, hostOrder(0), index, hostOrder(unix.IFF_UP), hostOrder(unix.IFF_UP)),
		// With 127.0.0.1 alone, getaddrinfo's AI_ADDRCONFIG takes the machine to have no IPv4.
		message(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, []byte{unix.AF_INET, 8, 0, unix.RT_SCOPE_HOST}, index,
			attribute(unix.IFA_LOCAL, []byte{127, 0, 0, 2})),
	}
	if installRedirect() == nil {
		// This route leads only back in. Without it, a connection to a literal address would fail before it could be caught.
		messages = append(messages, message(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE,
			[]byte{unix.AF_INET, 0, 0, 0, unix.RT_TABLE_DEFAULT, unix.RTPROT_STATIC, unix.RT_SCOPE_LINK, unix.RTN_UNICAST}, hostOrder(0),
			attribute(unix.RTA_OIF, index), attribute(unix.RTA_PREFSRC, loopback.AsSlice())))
	}
	if err := request(socket, messages...); err != nil {
		return fmt.Errorf("set up the loopback device: %w", err)
	}
	return nil
}

// installRedirect does what these rules would:
//
//	type nat hook output priority -100
//	meta l4proto tcp ip daddr 127.77.0.0/16 dnat to 127.77.0.1:61077
//	meta l4proto tcp ip daddr != 127.0.0.0/8 dnat to 127.77.0.1:61077
func installRedirect() error {
	// The socket stays open: closing it makes the kernel wait out a grace period, 10 ms or more.
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	const natPriority = -100 & 0xffffffff
	name := cString("airlock")
	batch := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	create := func(kind uint16, attributes ...[]byte) []byte {
		return message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_CREATE, []byte{unix.NFPROTO_IPV4, unix.NFNETLINK_V0, 0, 0}, slices.Concat(attributes...))
	}
	rule := func(operator uint32, leadingBytes []byte) []byte {
		return create(unix.NFT_MSG_NEWRULE, attribute(unix.NFTA_RULE_TABLE, name), attribute(unix.NFTA_RULE_CHAIN, name),
			nested(unix.NFTA_RULE_EXPRESSIONS, redirectIf(operator, leadingBytes)))
	}
	return request(socket,
		message(unix.NFNL_MSG_BATCH_BEGIN, 0, batch),
		create(unix.NFT_MSG_NEWTABLE, attribute(unix.NFTA_TABLE_NAME, name)),
		create(unix.NFT_MSG_NEWCHAIN, attribute(unix.NFTA_CHAIN_TABLE, name), attribute(unix.NFTA_CHAIN_NAME, name),
			attribute(unix.NFTA_CHAIN_TYPE, cString("nat")),
			nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_LOCAL_OUT), number(unix.NFTA_HOOK_PRIORITY, natPriority))),
		rule(unix.NFT_CMP_EQ, ownAddr.AsSlice()[:2]),
		rule(unix.NFT_CMP_NEQ, loopback.AsSlice()[:1]),
		message(unix.NFNL_MSG_BATCH_END, 0, batch))
}

func number(kind uint16, value uint32) []byte { return attribute(kind, networkOrder(value)) }

// redirectIf gives the expressions that redirect TCP by the leading bytes of its destination.
func redirectIf(operator uint32, leadingBytes []byte) []byte {
	const protocolOffset, destinationOffset = 9, 16 // in the IPv4 header
	expression := func(name string, attributes ...[]byte) []byte {
		return nested(unix.NFTA_LIST_ELEM, attribute(unix.NFTA_EXPR_NAME, cString(name)), nested(unix.NFTA_EXPR_DATA, attributes...))
	}
	compare := func(offset, operator uint32, value []byte) []byte {
		return slices.Concat(
			expression("payload", number(unix.NFTA_PAYLOAD_DREG, unix.NFT_REG_1), number(unix.NFTA_PAYLOAD_BASE, unix.NFT_PAYLOAD_NETWORK_HEADER),
				number(unix.NFTA_PAYLOAD_OFFSET, offset), number(unix.NFTA_PAYLOAD_LEN, uint32(len(value)))),
			expression("cmp", number(unix.NFTA_CMP_SREG, unix.NFT_REG_1), number(unix.NFTA_CMP_OP, operator),
				nested(unix.NFTA_CMP_DATA, attribute(unix.NFTA_DATA_VALUE, value))))
	}
	load := func(register uint32, value []byte) []byte {
		return expression("immediate", number(unix.NFTA_IMMEDIATE_DREG, register), nested(unix.NFTA_IMMEDIATE_DATA, attribute(unix.NFTA_DATA_VALUE, value)))
	}
	return slices.Concat(
		compare(protocolOffset, unix.NFT_CMP_EQ, []byte{unix.IPPROTO_TCP}),
		compare(destinationOffset, operator, leadingBytes),
		load(unix.NFT_REG_1, redirectsTo.Addr().AsSlice()),
		load(unix.NFT_REG_2, binary.BigEndian.AppendUint16(nil, redirectsTo.Port())),
		expression("nat", number(unix.NFTA_NAT_TYPE, unix.NFT_NAT_DNAT), number(unix.NFTA_NAT_FAMILY, unix.NFPROTO_IPV4),
			number(unix.NFTA_NAT_REG_ADDR_MIN, unix.NFT_REG_1), number(unix.NFTA_NAT_REG_PROTO_MIN, unix.NFT_REG_2)))
}

// Redirecting reports whether PrepareNetwork got as far as its route. Connecting a UDP socket sends nothing.
func Redirecting() bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	return unix.Connect(socket, &unix.SockaddrInet4{Addr: [4]byte{192, 0, 2, 1}, Port: 9}) == nil
}

// originalDestination returns where a redirected connection was going.
func originalDestination(conn *net.TCPConn) (destination netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return destination, err
	}
	// There is no getter for a sockaddr_in, but this one's result starts with as many plain bytes.
	var result *unix.IPv6Mreq
	if closed := raw.Control(func(fd uintptr) { result, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) }); closed != nil {
		return destination, closed
	}
	if err != nil {
		return destination, err
	}
	sockaddr := result.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:])), binary.BigEndian.Uint16(sockaddr[2:])), nil
}

// withoutPacing spares a listener's connections the timer for each packet that BBR, a common default, sets even on the loopback.
func withoutPacing(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // only speed is at stake
	})
}
