package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const echo Method[string, string] = "echo"

// serve runs one end of a connection until the test ends.
func serve(t *testing.T, raw net.Conn, r role, routes Routes) *Conn {
	conn := newConn(raw, r)
	var served sync.WaitGroup
	served.Go(func() { conn.Serve(t.Context(), routes) })
	t.Cleanup(served.Wait)
	return conn
}

// call returns a connection to a guest whose echo method replies, then runs handler.
func call(t *testing.T, handler func(context.Context, *Stream) error) *Conn {
	routes := Routes{}
	echo.HandleStream(routes, func(ctx context.Context, text string, accept func(string) *Stream) error {
		return handler(ctx, accept(text))
	})
	near, far := net.Pipe()
	serve(t, far, guestRole, routes)
	return serve(t, near, serverRole, nil)
}

func open(t *testing.T, conn *Conn) *Stream {
	_, stream, err := echo.Open(t.Context(), conn, "")
	if err != nil {
		t.Error(err)
	}
	return stream
}

func packet(kind packetType, id, count uint32) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{byte(kind)}, id), count)
}

func TestStreamsKeepTheirBytesApart(t *testing.T) {
	conn := call(t, func(_ context.Context, s *Stream) error {
		_, err := io.Copy(s, s)
		return err
	})
	var streams sync.WaitGroup
	for seed := range byte(2 * maxBulk) {
		streams.Go(func() {
			source := rand.NewChaCha8([32]byte{seed})
			random := rand.New(source)
			sent := make([]byte, random.IntN(3*bulkWindow))
			_, _ = source.Read(sent)
			stream := open(t, conn)
			defer stream.Close()
			streams.Go(func() {
				for rest := sent; len(rest) > 0; {
					n, _ := stream.Write(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(20)))])
					rest = rest[max(n, 1):]
				}
				_ = stream.CloseWrite()
			})
			if got, err := io.ReadAll(stream); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("stream %d: got %d of %d bytes, %v", seed, len(got), len(sent), err)
			}
		})
	}
	streams.Wait()
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if len(conn.streams) != 0 || conn.bulk != 0 {
		t.Errorf("%d streams and %d wide windows are left", len(conn.streams), conn.bulk)
	}
}

func TestCloseUnblocksThePeersWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := make(chan error)
		stream := open(t, call(t, func(_ context.Context, s *Stream) error {
			_, err := s.Write(make([]byte, 8<<20))
			result <- err
			return nil
		}))
		synctest.Wait()
		_ = stream.Close()
		if err := <-result; !errors.Is(err, errPeerClosed) {
			t.Errorf("got %v", err)
		}
	})
}

func TestOnlyAnOrderlyEndIsEOF(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(*Stream)
		want error
	}{
		"close":      {func(s *Stream) { _ = s.Close() }, nil},
		"abort":      {(*Stream).Abort, errCutShort},
		"disconnect": {func(s *Stream) { _ = s.Peer().Close() }, io.ErrUnexpectedEOF},
	} {
		synctest.Test(t, func(t *testing.T) {
			ended, handled := make(chan struct{}), make(chan struct{})
			stream := open(t, call(t, func(ctx context.Context, s *Stream) error {
				defer close(handled)
				<-ended
				if cancelled := ctx.Err() != nil; cancelled != (test.want != nil) {
					t.Errorf("%s: before reading, the context has %v", name, ctx.Err())
				}
				if got, err := io.ReadAll(s); string(got) != "last" || !errors.Is(err, test.want) {
					t.Errorf("%s: got %q, %v", name, got, err)
				}
				<-ctx.Done()
				return nil
			}))
			_, _ = stream.Write([]byte("last"))
			synctest.Wait()
			test.end(stream)
			synctest.Wait()
			close(ended)
			<-handled
		})
	}
}

func TestDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := open(t, call(t, func(ctx context.Context, _ *Stream) error { <-ctx.Done(); return nil }))
		_ = stream.SetReadDeadline(time.Now().Add(time.Second))
		_ = stream.SetWriteDeadline(time.Now().Add(time.Minute))
		if _, err := stream.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("read: %v", err)
		}
		if n, err := stream.Write(make([]byte, bulkWindow)); n == 0 || n > initialWindow || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("write: %d, %v", n, err)
		}
	})
}

func TestCallToAPeerThatReadsNothingEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := echo.Call(ctx, serve(t, near, serverRole, nil), strings.Repeat("x", 1<<20)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestGuestsCallsAreBounded(t *testing.T) {
	routes := Routes{}
	echo.HandleStream(routes, func(ctx context.Context, text string, accept func(string) *Stream) error {
		accept(text)
		<-ctx.Done()
		return nil
	})
	near, far := net.Pipe()
	serve(t, near, serverRole, routes)
	guest := serve(t, far, guestRole, nil)
	for range serverRole.maxCalls {
		open(t, guest)
	}
	if _, err := echo.Call(t.Context(), guest, ""); !fault.Is(err, fault.Exhausted) {
		t.Errorf("one call too many: got %v", err)
	}

	near, far = net.Pipe()
	serve(t, near, serverRole, routes)
	guest = serve(t, far, guestRole, nil)
	if _, err := echo.Call(t.Context(), guest, strings.Repeat("x", 1<<20)); !fault.Is(err, fault.TooLarge) {
		t.Errorf("a large request: got %v", err)
	}
	if _, err := Cancel.Call(t.Context(), guest, ""); !fault.Is(err, fault.Unsupported) {
		t.Errorf("an unknown method: got %v", err)
	}
}

func TestViolationsEndTheConnection(t *testing.T) {
	opened := packet(packetOpen, 2, 0)
	var flood []byte
	for id := range uint32(maxSendQueue / 4) {
		flood = append(flood, packet(packetOpen, 2*id, 0)...)
	}
	for name, packets := range map[string][][]byte{
		"unknown type":     {packet(99, 2, 0)},
		"the server's id":  {packet(packetOpen, 1, 0)},
		"an id in use":     {opened, opened},
		"huge data":        {packet(packetData, 2, 1<<31)},
		"past the window":  {opened, packet(packetData, 2, initialWindow+1), make([]byte, initialWindow+1)},
		"after the end":    {opened, packet(packetEnd, 2, 0), packet(packetData, 2, 1), {0}},
		"unread responses": {flood},
	} {
		near, far := net.Pipe()
		conn := newConn(near, serverRole)
		_, _ = far.Write(bytes.Join(packets, nil))
		_ = far.Close()
		if <-conn.Done(); !strings.Contains(conn.err.Error(), "broke the protocol") {
			t.Errorf("%s: ended with %v", name, conn.err)
		}
	}
}

func TestGreetRefusesAnotherProtocolAndSilence(t *testing.T) {
	for reply, want := range map[*hello]fault.Kind{{Protocol: Protocol + 1}: fault.Unsupported, nil: fault.Unavailable} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go func() {
				if readMessage(far, maxHello, new(hello)) == nil && reply != nil {
					_ = writeMessage(far, reply)
				}
			}()
			if _, err := Greet(t.Context(), near, "token"); !fault.Is(err, want) {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}

func FuzzMessage(f *testing.F) {
	for _, body := range []string{`{"reply":[{"id":"a","argv":["x"]}]}`, `{"reply":null}`, `{"reply":{"a":1}}`, `{"error":{"code":"x"}}`} {
		f.Add(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got answer[List[api.Process]]
		r := bytes.NewReader(data)
		if readMessage(r, maxMessage, &got) == nil && len(data)-r.Len() != 4+int(binary.BigEndian.Uint32(data)) {
			t.Errorf("a message was read from %d bytes", len(data)-r.Len())
		}
	})
}

func FuzzPackets(f *testing.F) {
	f.Add(bytes.Join([][]byte{packet(packetOpen, 2, 0), packet(packetData, 2, 11), []byte("\x04echo\x00\x00\x00\x02\"\""), packet(packetCredit, 2, 9), packet(packetEnd, 2, 0), packet(packetClose, 2, 0)}, nil))
	routes := Routes{}
	echo.Handle(routes, func(_ context.Context, text string) (string, error) { return text, nil })
	f.Fuzz(func(t *testing.T, data []byte) {
		synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
			near, far := net.Pipe()
			serve(t, near, serverRole, routes)
			_, _ = far.Write(data)
			synctest.Wait()
			_ = far.Close()
		})
	})
}
