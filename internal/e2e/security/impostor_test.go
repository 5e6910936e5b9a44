//go:build linux

package security

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/testenv"
)

const memoryCap = 512 << 20

// impostor answers in place of the guest of the session "s", as a guest that its workload had taken over could.
type impostor struct {
	mu      sync.Mutex
	replies map[string]reply
	asked   chan string // the method of each call that is stalled
}

type reply func(context.Context, *wire.Stream)

// impersonate makes the session "s", with the file "work", and has greet take each connection that is meant for its guest.
func impersonate(t *testing.T, h *e2e.Home, greet func(net.Conn)) {
	h.OK("create", "--empty", "--name", "s")
	h.Shell("s", "echo kept > work")
	run := testenv.Must(os.Open(filepath.Join(h.Dir, "native", "sandboxes", h.JSON[api.Session]("status", "s").Sandbox, "run")))
	defer run.Close()
	h.SignalServer(syscall.SIGTERM)

	socket := fmt.Sprintf("/proc/self/fd/%d/guest.sock", run.Fd()) // the full path is too long for a socket
	testenv.Check(t, os.Remove(socket))
	listener := testenv.Must(net.ListenUnix("unix", &net.UnixAddr{Name: socket}))
	listener.SetUnlinkOnClose(false)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go greet(conn)
		}
	}()
	h.OK("ls")
	h.CapServerMemory(memoryCap)
}

func newImpostor(t *testing.T, h *e2e.Home) *impostor {
	g := &impostor{asked: make(chan string, 16), replies: map[string]reply{
		"configure": says(ok(`{"configured":true}`)), "egress.enable": says(ok(`{}`)), "process.kill_all": says(ok(`{}`)),
	}}
	routes := wire.Routes{}
	for _, method := range []string{
		"configure", "egress.enable", "process.kill_all", "process.run", "process.list",
		"file.stat", "file.read", "file.list", "archive.get", "tree.capture",
	} {
		routes[method] = func(ctx context.Context, stream *wire.Stream) {
			g.mu.Lock()
			answer := g.replies[method]
			g.mu.Unlock()
			if answer != nil {
				answer(ctx, stream)
			}
		}
	}
	impersonate(t, h, func(raw net.Conn) {
		greeting, token := readGreeting(raw)
		if conn, err := wire.Admit(replayed{raw, io.MultiReader(bytes.NewReader(greeting), raw)}, wire.Verifier(token)); err == nil {
			conn.Serve(t.Context(), routes)
		}
	})
	return g
}

func (g *impostor) on(method string, answer reply) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.replies[method] = answer
}

// stall makes a method send prefix, and then nothing.
func (g *impostor) stall(method, prefix string) {
	g.on(method, func(ctx context.Context, stream *wire.Stream) {
		_, _ = io.WriteString(stream, prefix)
		g.asked <- method
		<-ctx.Done()
	})
}

func says(text string) reply {
	return func(_ context.Context, stream *wire.Stream) {
		_, _ = io.WriteString(stream, text)
		_ = stream.CloseWrite()
		_, _ = io.Copy(io.Discard, stream)
	}
}

// floods sends prefix, and then piece for as long as it is taken.
func floods(prefix, piece string) reply {
	return func(_ context.Context, stream *wire.Stream) {
		for _, err := io.WriteString(stream, prefix); err == nil; {
			_, err = io.WriteString(stream, piece)
		}
	}
}

func readGreeting(raw net.Conn) (greeting []byte, token string) {
	greeting = make([]byte, 4)
	_, _ = io.ReadFull(raw, greeting)
	body := make([]byte, binary.BigEndian.Uint32(greeting))
	_, _ = io.ReadFull(raw, body)
	var hello struct{ Token string }
	_ = json.Unmarshal(body, &hello)
	return append(greeting, body...), hello.Token
}

type replayed struct {
	net.Conn
	from io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.from.Read(p) }

func message(body string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(body)))) + body
}

func ok(value string) string { return message(`{"reply":` + value + `}`) }

func frame(kind api.FrameType, payload string) string { return string(rune(kind)) + message(payload) }

func number(n int) string { return string(binary.AppendUvarint(nil, uint64(n))) }

func counted(text string) string { return number(len(text)) + text }
