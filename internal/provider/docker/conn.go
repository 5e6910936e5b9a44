package docker

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"
)

const (
	connBuffer   = 128 << 10
	maxLastWords = 1 << 10
)

// conn is a process's standard input and output, as the engine carries them: output
// comes in frames, each with a header that names its stream and gives its length.
// It reads them in place, where stdcopy would need a goroutine and a pipe.
type conn struct {
	net.Conn
	frames    *bufio.Reader
	left      int    // of the current frame of standard output
	lastWords []byte // the start of standard error
	closed    func()
}

func newConn(attached client.HijackedResponse) *conn {
	return &conn{Conn: attached.Conn, frames: bufio.NewReaderSize(attached.Reader, connBuffer), closed: func() {}}
}

func (c *conn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (c *conn) Read(p []byte) (int, error) {
	for c.left == 0 {
		if err := c.nextFrame(); err != nil {
			if len(c.lastWords) > 0 {
				return 0, fmt.Errorf("%w after it said %q", err, bytes.TrimSpace(c.lastWords))
			}
			return 0, err
		}
	}
	n, err := c.frames.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, err
}

func (c *conn) nextFrame() error {
	var header [8]byte
	if _, err := io.ReadFull(c.frames, header[:]); err != nil {
		return err
	}
	length := int(binary.BigEndian.Uint32(header[4:]))
	if stdcopy.StdType(header[0]) == stdcopy.Stdout {
		c.left = length
		return nil
	}
	kept := make([]byte, min(length, maxLastWords-len(c.lastWords)))
	n, err := io.ReadFull(c.frames, kept)
	if c.lastWords = append(c.lastWords, kept[:n]...); err == nil {
		_, err = c.frames.Discard(length - n)
	}
	return err
}
