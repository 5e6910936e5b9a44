// Package wire is the protocol between the server and airlock-guest: a
// handshake, then calls in both directions over one multiplexed connection.
//
// Each call has a stream of its own. It starts with the method's name and a
// request, is answered by a reply or an error, and may then carry raw bytes.
package wire

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// Protocol is the version of the protocol. Sandboxes outlive server upgrades,
// so any change that an older peer would misread needs a new number.
//
//	1: commands, terminals, files, trees, ports and egress
const Protocol = 1

const (
	maxHello     = 1 << 10
	helloTimeout = 10 * time.Second
)

type hello struct {
	Protocol int    `json:"protocol"`
	Token    string `json:"token,omitempty"`
}

// Verifier returns what a guest needs to recognise the holder of token. It is
// not secret, so it may stand in a command line or a pod's spec.
func Verifier(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Greet is the server's side of the handshake. It owns raw, and closes it on failure.
func Greet(ctx context.Context, raw net.Conn, token string) (_ *Conn, err error) {
	defer closeOnError(raw, &err)
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	defer time.AfterFunc(helloTimeout, func() { _ = raw.Close() }).Stop()

	var guest hello
	if err = writeMessage(raw, hello{Protocol: Protocol, Token: token}); err == nil {
		err = readMessage(raw, maxHello, &guest)
	}
	if err != nil {
		return nil, fault.New(fault.Unavailable, "the sandbox's guest did not answer: %w", err)
	}
	if guest.Protocol != Protocol {
		return nil, fault.New(fault.Unsupported, "airlock-guest speaks protocol %d and this server speaks %d", guest.Protocol, Protocol).
			Fix("install airlock and airlock-guest from the same release")
	}
	return newConn(raw, serverRole), nil
}

// Admit is the guest's side of the handshake. It says nothing to a peer that
// does not hold the token. It owns raw, and closes it on failure.
func Admit(raw net.Conn, verifier string) (_ *Conn, err error) {
	defer closeOnError(raw, &err)
	defer time.AfterFunc(helloTimeout, func() { _ = raw.Close() }).Stop()

	var server hello
	if err := readMessage(raw, maxHello, &server); err != nil {
		return nil, fmt.Errorf("read greeting: %w", err)
	}
	if subtle.ConstantTimeCompare([]byte(Verifier(server.Token)), []byte(verifier)) != 1 {
		return nil, fault.New(fault.Unauthenticated, "the peer is not this sandbox's server")
	}
	if err := writeMessage(raw, hello{Protocol: Protocol}); err != nil {
		return nil, fmt.Errorf("answer greeting: %w", err)
	}
	return newConn(raw, guestRole), nil
}

func closeOnError(c io.Closer, err *error) {
	if *err != nil {
		_ = c.Close()
	}
}
