package machine

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"sync"
)

// This is the server's half of RFC 6455, for a stream of bytes. The libraries need net/http, which the guest does without.
const (
	acceptSuffix   = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
	maxHeaderLines = 200
	readBuffer     = 32 << 10 // also the longest header line

	finalBit, maskBit = 0x80, 0x80
	length16          = 126
	length64          = 127

	opBinary, opClose, opPing, opPong = 2, 8, 9, 10
)

var errNoWebSocket = errors.New("the peer does not speak WebSocket")

type webSockets struct{ net.Listener }

func (l webSockets) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &webSocket{Conn: conn}, nil
}

// webSocket shakes hands in its first Read, which must come before any Write.
type webSocket struct {
	net.Conn
	in *bufio.Reader

	left uint64 // of the current frame
	mask [4]byte
	turn int // bytes of the frame that were unmasked

	writing sync.Mutex
}

func (w *webSocket) shakeHands() error {
	w.in = bufio.NewReaderSize(w.Conn, readBuffer)
	key := ""
	for range maxHeaderLines {
		line, err := w.in.ReadSlice('\n')
		if err != nil {
			return err
		}
		name, value, _ := strings.Cut(strings.TrimSpace(string(line)), ":")
		switch {
		case strings.EqualFold(name, "Sec-WebSocket-Key"):
			key = strings.TrimSpace(value)
		case name == "" && key == "":
			return errNoWebSocket
		case name == "":
			sum := sha1.Sum([]byte(key + acceptSuffix))
			_, err := io.WriteString(w.Conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
				"Sec-WebSocket-Accept: "+base64.StdEncoding.EncodeToString(sum[:])+"\r\n\r\n")
			return err
		}
	}
	return errNoWebSocket
}

func (w *webSocket) Read(p []byte) (n int, err error) {
	if w.in == nil {
		err = w.shakeHands()
	}
	for err == nil && w.left == 0 {
		err = w.nextFrame()
	}
	if err != nil {
		return 0, err
	}
	n, err = w.in.Read(p[:min(uint64(len(p)), w.left)])
	for i := range n {
		p[i] ^= w.mask[(w.turn+i)&3]
	}
	w.left, w.turn = w.left-uint64(n), w.turn+n
	return n, err
}

// nextFrame reads a frame's header, and all of a control frame.
func (w *webSocket) nextFrame() error {
	var head [2]byte
	if _, err := io.ReadFull(w.in, head[:]); err != nil {
		return err
	}
	op, short := head[0]&0xf, head[1]&^maskBit
	if head[1]&maskBit == 0 || op >= opClose && short >= length16 {
		return errNoWebSocket
	}
	rest := [12]byte{7: short} // the length in eight bytes, and the mask
	from := 8
	switch short {
	case length16:
		from = 6
	case length64:
		from = 0
	}
	if _, err := io.ReadFull(w.in, rest[from:]); err != nil {
		return err
	}
	w.left, w.mask, w.turn = binary.BigEndian.Uint64(rest[:8]), [4]byte(rest[8:]), 0
	if op < opClose {
		return nil
	}
	payload := make([]byte, w.left)
	_, err := io.ReadFull(w, payload)
	switch {
	case err == nil && op == opClose:
		return io.EOF
	case err == nil && op == opPing:
		return w.send(opPong, payload)
	}
	return err
}

func (w *webSocket) Write(p []byte) (int, error) {
	if err := w.send(opBinary, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *webSocket) send(op byte, payload []byte) error {
	head := []byte{finalBit | op}
	switch size := len(payload); {
	case size < length16:
		head = append(head, byte(size))
	case size <= math.MaxUint16:
		head = binary.BigEndian.AppendUint16(append(head, length16), uint16(size))
	default:
		head = binary.BigEndian.AppendUint64(append(head, length64), uint64(size))
	}
	w.writing.Lock()
	defer w.writing.Unlock()
	_, err := (&net.Buffers{head, payload}).WriteTo(w.Conn)
	return err
}
