//go:build !linux

package wire

import (
	"errors"
	"io"
	"net"
)

// pipe needs splice, which only Linux has.
type pipe struct{ io.Reader }

func newPipe(...net.Conn) *pipe { return nil }

func (*pipe) close()                          {}
func (*pipe) fill(net.Conn, int) (int, error) { return 0, errors.ErrUnsupported }
func (*pipe) put([]byte) int                  { return 0 }
func (*pipe) drain(net.Conn, int) error       { return errors.ErrUnsupported }
