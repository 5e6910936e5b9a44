package machine

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/provider/native/seccomp"
	"github.com/airlock-run/airlock/internal/testenv"
)

func echoServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := webSockets{listener}.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.CopyBuffer(conn, conn, make([]byte, 128<<10))
			}()
		}
	}()
	return listener.Addr().String()
}

func TestWebSocketCarriesEverySizeOfFrame(t *testing.T) {
	socket, _, err := websocket.Dial(t.Context(), "ws://"+echoServer(t), nil)
	testenv.Check(t, err)
	defer func() { _ = socket.CloseNow() }()
	conn, random := websocket.NetConn(t.Context(), socket, websocket.MessageBinary), rand.NewChaCha8([32]byte{})
	for _, size := range []int{1, 125, 126, 127, 65535, 65536, 1<<20 + 3} {
		sent, got := make([]byte, size), make([]byte, size)
		_, _ = random.Read(sent)
		written := make(chan error, 1)
		go func() {
			err := socket.Ping(t.Context())
			if err == nil {
				_, err = conn.Write(sent)
			}
			written <- err
		}()
		_, err := io.ReadFull(conn, got)
		testenv.Check(t, err)
		testenv.Check(t, <-written)
		if !bytes.Equal(got, sent) {
			t.Errorf("%d bytes came back changed", size)
		}
	}
}

func TestWebSocketHangsUpOnOtherPeers(t *testing.T) {
	const upgrade = "GET / HTTP/1.1\r\nsec-websocket-key: a2V5\r\n\r\n"
	address := echoServer(t)
	for name, sent := range map[string]string{
		"plain request":  "GET / HTTP/1.1\r\nHost: x\r\n\r\n",
		"endless header": strings.Repeat("A: b\r\n", maxHeaderLines),
		"unmasked frame": upgrade + "\x82\x04echo",
		"oversized ping": upgrade + "\x89\xff",
		"close":          upgrade + "\x88\x80mask",
	} {
		conn, err := net.Dial("tcp", address)
		testenv.Check(t, err)
		_, err = io.WriteString(conn, sent)
		testenv.Check(t, err)
		if got, _ := io.ReadAll(conn); bytes.Contains(got, []byte("echo")) || (len(got) > 0) != strings.HasPrefix(sent, upgrade) {
			t.Errorf("%s: the answer is %q", name, got)
		}
		testenv.Check(t, conn.Close())
	}
}

// The providers' tests run in sandboxes that are confined already, and whose root cannot change its bounding set.
func TestAMachinesOwnRootIsConfined(t *testing.T) {
	testenv.Root(t)
	const child = "AIRLOCK_TEST_CONFINE"
	if os.Getenv(child) != "" {
		filter, err := seccomp.Filter()
		testenv.Check(t, err)
		testenv.Check(t, boot.ConfineRoot(filter))
		status, err := exec.Command("cat", "/proc/self/status").Output()
		testenv.Check(t, err)
		t.Log(string(status))
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", t.Name())
	cmd.Env = append(os.Environ(), child+"=1")
	output, err := cmd.CombinedOutput()
	for _, want := range []string{"CapBnd:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
		if err != nil || !bytes.Contains(output, []byte(want)) {
			t.Fatalf("%v; want %q in\n%s", err, want, output)
		}
	}
}
