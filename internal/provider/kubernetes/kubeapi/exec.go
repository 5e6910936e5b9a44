package kubeapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/coder/websocket"
)

const (
	// The API server passes this version through to the node. Later ones it
	// translates, and all they add is a half-close.
	execProtocol = "v4.channel.k8s.io"
	// keepAlive is less than the idle limits of common load balancers.
	keepAlive    = 25 * time.Second
	maxLastWords = 2 << 10
)

// The first byte of a message names its channel.
const (
	channelStdin = iota
	channelStdout
	channelStderr
	channelStatus
)

// Exec starts a command in a container, and returns its standard input and
// output. The connection has no deadlines. ctx covers only the start.
func (c *Client) Exec(ctx context.Context, namespace, pod, container string, command ...string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	header, err := c.header(ctx)
	if err != nil {
		return nil, err
	}
	query := url.Values{"container": {container}, "command": command, "stdin": {"true"}, "stdout": {"true"}, "stderr": {"true"}}
	address := c.Server + c.In[Pod](namespace, "pods").path + "/" + pod + "/exec?" + query.Encode()
	socket, response, err := websocket.Dial(ctx, address, &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: header, Subprotocols: []string{execProtocol}})
	if err != nil {
		if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
			err = c.refusal(response)
		}
		return nil, err
	}
	socket.SetReadLimit(-1) // messages are streamed, never held
	s := &stream{socket: socket, pod: podAddr(pod), closed: make(chan struct{})}
	go s.keepAlive()
	return s, nil
}

type stream struct {
	socket *websocket.Conn
	pod    podAddr

	output    io.Reader // the rest of the current message of standard output
	lastWords []byte    // the start of standard error, or why the command did not start

	writing sync.Mutex
	message []byte

	closing sync.Once
	closed  chan struct{}
}

func (s *stream) Read(p []byte) (int, error) {
	for {
		if s.output != nil {
			n, err := s.output.Read(p)
			if errors.Is(err, io.EOF) {
				s.output, err = nil, nil
			}
			if n > 0 || err != nil || len(p) == 0 {
				return n, err
			}
		} else if err := s.nextMessage(); err != nil {
			if len(s.lastWords) > 0 {
				err = fmt.Errorf("%w after it said %q", err, bytes.TrimSpace(s.lastWords))
			}
			return 0, err
		}
	}
}

func (s *stream) nextMessage() error {
	_, message, err := s.socket.Reader(context.Background())
	if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
		return io.EOF
	} else if err != nil {
		return err
	}
	var channel [1]byte
	if n, _ := io.ReadFull(message, channel[:]); n == 0 {
		return nil
	}
	if channel[0] == channelStdout {
		s.output = message
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(message, maxLastWords))
	if channel[0] == channelStatus {
		var status Cause
		_ = json.Unmarshal(text, &status)
		text = []byte(status.Message)
	}
	s.lastWords = append(s.lastWords, text[:min(len(text), maxLastWords-len(s.lastWords))]...)
	_, err = io.Copy(io.Discard, message)
	return err
}

func (s *stream) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.message = append(append(s.message[:0], channelStdin), p...)
	if err := s.socket.Write(context.Background(), websocket.MessageBinary, s.message); err != nil {
		return 0, err
	}
	return len(p), nil
}

// keepAlive sends empty input, which unlike a ping counts as use at every hop.
func (s *stream) keepAlive() {
	for {
		select {
		case <-time.After(keepAlive):
			_, _ = s.Write(nil)
		case <-s.closed:
			return
		}
	}
}

func (s *stream) Close() error {
	s.closing.Do(func() {
		close(s.closed)
		_ = s.socket.CloseNow()
	})
	return nil
}

func (s *stream) LocalAddr() net.Addr              { return podAddr("") }
func (s *stream) RemoteAddr() net.Addr             { return s.pod }
func (s *stream) SetDeadline(time.Time) error      { return os.ErrNoDeadline }
func (s *stream) SetReadDeadline(time.Time) error  { return os.ErrNoDeadline }
func (s *stream) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }

type podAddr string

func (podAddr) Network() string  { return "exec" }
func (a podAddr) String() string { return string(a) }
