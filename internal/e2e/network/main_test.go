//go:build linux

package network

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

const (
	isolatedVariable = "AIRLOCK_TEST_OWN_NETWORK"
	// publicAddr belongs to the loopback device of the tests' own network.
	publicAddr = "93.184.216.34"
)

// TestMain moves the tests to a network with no way out, so that not even a broken gateway reaches anything.
func TestMain(m *testing.M) {
	if os.Getenv(isolatedVariable) != "" || os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	script := `ip link set lo up && ip address add ` + publicAddr + ` dev lo && exec "$@"`
	cmd := exec.Command("sh", append([]string{"-c", script, "sh"}, os.Args...)...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "HTTPS_PROXY=", "https_proxy=")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func newHome(t *testing.T, programs ...string) *e2e.Home {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		testenv.Missing(t, "root, to make a network namespace")
	}
	for _, program := range append(programs, "curl") {
		testenv.Program(t, program)
	}
	t.Parallel()
	return e2e.New(t)
}

func TestAsAnOrdinaryUser(t *testing.T) {
	newHome(t)
	e2e.AsUser(t, "TestAllowedTrafficJustWorks", "TestDenialsNameTheHostAndTheFlag", "TestCredentialsSurviveARestart")
}

// serve starts a mock on every address of the tests' network, and returns its port.
func serve(t *testing.T, handler http.Handler) string {
	server := unstarted(t, handler)
	server.Start()
	return portOf(server.Listener)
}

// serveTLS is serve for *.example.com, with a certificate that the home's server trusts.
func serveTLS(t *testing.T, h *e2e.Home, handler http.Handler) string {
	server := unstarted(t, handler)
	server.TLS = &tls.Config{}
	server.StartTLS()
	h.Write(h.Path("ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	h.Configure(fmt.Sprintf("[network]\nca_file = %q\n", h.Path("ca.pem")))
	return portOf(server.Listener)
}

func unstarted(t *testing.T, handler http.Handler) *httptest.Server {
	server := &httptest.Server{Listener: listen(t), Config: &http.Server{Handler: handler}}
	t.Cleanup(server.Close)
	return server
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp4", ":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func portOf(listener net.Listener) string {
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

// serveGreeter starts a server that speaks first, then echoes.
func serveGreeter(t *testing.T) string {
	listener := listen(t)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, "greetings\n")
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return portOf(listener)
}

var hello = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if to := r.FormValue("to"); to != "" {
		http.Redirect(w, r, to, http.StatusFound)
		return
	}
	_, _ = io.WriteString(w, "hello")
})

// words splits a command line at spaces, and adds arguments that may have some.
func words(line string, more ...string) []string { return append(strings.Fields(line), more...) }

func want(t *testing.T, what, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%s: got %q, want %q in it", what, got, text)
		}
	}
}
