package gateway

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"
)

const (
	maxFirstLine    = 16 << 10
	maxHello        = 128 << 10
	greetingTimeout = 30 * time.Second
	// splitPatience is how long the start of a method's name may wait for the rest.
	splitPatience = 200 * time.Millisecond
)

type protocol int

const (
	opaque protocol = iota
	plainHTTP
	tlsHello
)

var requestStarts = []string{"GET /", "HEAD /", "POST /", "PUT /", "PATCH /", "DELETE /", "OPTIONS /"}

// classify tells from a client's first bytes what it speaks, and consumes none. It waits for
// more only where they could hardly be anything but HTTP or TLS; requestGuard catches the rest.
func classify(conn interface{ SetReadDeadline(time.Time) error }, in *bufio.Reader) protocol {
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	for {
		start, _ := in.Peek(in.Buffered())
		if len(start) == 0 {
			return opaque
		}
		const firstRecordType, lastRecordType, majorVersion = 20, 23, 3
		if firstRecordType <= start[0] && start[0] <= lastRecordType {
			if header, err := in.Peek(2); err == nil && header[1] == majorVersion {
				return tlsHello
			}
			return opaque
		}
		line, _, whole := strings.Cut(string(start), "\n")
		fields := strings.Fields(line)
		begun := slices.ContainsFunc(requestStarts, func(s string) bool { return strings.HasPrefix(line, s) || strings.HasPrefix(s, line) })
		switch {
		case whole && len(fields) == 3 && strings.HasPrefix(fields[2], "HTTP/"), begun && len(start) == in.Size():
			return plainHTTP
		case whole || !begun:
			return opaque
		}
		_ = conn.SetReadDeadline(time.Now().Add(splitPatience))
		if _, err := in.Peek(len(start) + 1); err != nil {
			return opaque
		}
	}
}

// peekLine returns the first line without consuming it, or nothing if it does not come or is too long.
func peekLine(in *bufio.Reader) []byte {
	for searched := 0; ; {
		if _, err := in.Peek(searched + 1); err != nil {
			return nil
		}
		start, _ := in.Peek(in.Buffered())
		if end := bytes.IndexByte(start[searched:], '\n'); end >= 0 {
			return start[:searched+end]
		}
		searched = len(start)
	}
}

// requestGuard passes on a stream that did not look like HTTP, unless its first line turns
// out to be a request after all. That would reach the server with its Host unchecked.
type requestGuard struct {
	in      io.Reader
	caught  func() error
	begun   bool // past any blank lines
	matched int  // bytes of versionMark
	cleared bool
}

const versionMark = " http/"

func (g *requestGuard) Read(p []byte) (int, error) {
	n, err := g.in.Read(p)
	for i := 0; i < n && !g.cleared; i++ {
		switch c := p[i]; {
		case c == '\n' && g.begun, c == 0:
			g.cleared = true
		case c <= ' ':
			g.matched = 1
		case g.matched > 0 && c|0x20 == versionMark[g.matched]:
			if g.begun, g.matched = true, g.matched+1; g.matched == len(versionMark) {
				return 0, g.caught()
			}
		default:
			g.begun, g.matched = true, 0
		}
	}
	return n, err
}

var errHelloRead = errors.New("the hello has been read")

// readHello returns the server name in a TLS client's hello, and a reader of the whole stream from its start.
func readHello(in io.Reader) (name string, replay io.Reader, err error) {
	var seen bytes.Buffer
	err = tls.Server(muteConn{in: io.TeeReader(io.LimitReader(in, maxHello), &seen)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errHelloRead
		},
	}).Handshake()
	if errors.Is(err, errHelloRead) {
		err = nil
	}
	return name, io.MultiReader(&seen, in), err
}

// muteConn lets crypto/tls read a hello but not answer it.
type muteConn struct {
	net.Conn
	in io.Reader
}

func (c muteConn) Read(p []byte) (int, error) { return c.in.Read(p) }
func (muteConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
