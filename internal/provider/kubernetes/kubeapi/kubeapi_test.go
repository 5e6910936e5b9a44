//go:build unix

package kubeapi

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

// A real cluster tests the calls. These tests cover what it cannot be made to do.

// kubeconfigFor writes a kubeconfig for a scripted API server, with files beside it.
func kubeconfigFor(t *testing.T, handler http.HandlerFunc, user string, files map[string]string) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	dir := t.TempDir()
	for name, text := range files {
		testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
	}
	path := filepath.Join(dir, "config")
	testenv.Check(t, os.WriteFile(path, []byte("\ufeff"+strings.Join([]string{
		"current-context: c",
		"contexts: [{name: c, context: {cluster: k, user: u, namespace: boxes}}]",
		fmt.Sprintf("clusters: [{name: k, cluster: {server: %q, certificate-authority-data: %s}}]", server.URL+"/", base64.StdEncoding.EncodeToString(authority)),
		"users: [{name: u, user: " + user + "}]",
	}, "\r\n")), 0o600))
	return path
}

func podsOf(t *testing.T, kubeconfig string) Collection[Pod] {
	client, err := Open(kubeconfig, "")
	testenv.Check(t, err)
	t.Cleanup(client.Close)
	return client.In[Pod](client.Namespace, "pods")
}

func TestCredentials(t *testing.T) {
	admit := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer good" || r.URL.Path != "/api/v1/namespaces/boxes/pods" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, "{}")
	}
	files := map[string]string{
		"token": "good\r\n",
		// Its first token is stale.
		"plugin": `#!/bin/sh
			test -e "$0.ran" || TOKEN=stale; touch "$0.ran"
			echo "{\"status\": {\"token\": \"$TOKEN\"}}"`,
		"broken": "#!/bin/sh\necho log in first >&2; exit 1",
	}
	for user, wantFailure := range map[string]string{
		"{token: good}":      "",
		"{tokenFile: token}": "",
		"{exec: {command: ./plugin, env: [{name: TOKEN, value: good}]}}": "",
		"{token: bad}":                "401",
		"{exec: {command: ./broken}}": "log in first",
	} {
		_, err := podsOf(t, kubeconfigFor(t, admit, user, files)).List(t.Context(), Selector{})
		if (err == nil) != (wantFailure == "") || err != nil && !strings.Contains(err.Error(), wantFailure) {
			t.Errorf("%s: got %v, want the failure %q", user, err, wantFailure)
		}
	}
}

func TestBadKubeconfigsNameTheirCause(t *testing.T) {
	path := kubeconfigFor(t, http.NotFound, "{token: good}", nil)
	good := string(testenv.Must(os.ReadFile(path)))
	for want, change := range map[string][2]string{
		"no current context":    {"current-context: c", ""},
		`no user named "other"`: {"user: u,", "user: other,"},
		"clear text":            {"https://", "http://"},
		"only tokens":           {"token: good", "as: admin"},
		"read the kubeconfig":   {"contexts: [", "contexts: [["},
	} {
		testenv.Check(t, os.WriteFile(path, []byte(strings.Replace(good, change[0], change[1], 1)), 0o600))
		if _, err := Open(path, ""); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAWatchOutlastsLoadAndExpiry(t *testing.T) {
	replies := []string{
		"", // too many requests
		`{"metadata": {"resourceVersion": "1"}, "items": [{"status": {"phase": "Pending"}}]}`,
		`{"type": "ERROR", "object": {"status": "Failure", "code": 410}}`,
		`{"metadata": {"resourceVersion": "7"}, "items": [{"status": {"phase": "Running"}}]}`,
		`{"type": "DELETED", "object": {"status": {"phase": "Failed"}}}`,
	}
	var calls atomic.Int64
	pods := podsOf(t, kubeconfigFor(t, func(w http.ResponseWriter, _ *http.Request) {
		reply := replies[calls.Add(1)-1]
		if reply == "" {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_, _ = io.WriteString(w, reply)
	}, "{token: good}", nil))
	var seen []string
	testenv.Check(t, pods.Await(t.Context(), "pod", func(pod *Pod, gone bool) bool {
		seen = append(seen, pod.Status.Phase)
		return gone
	}))
	testenv.Same(t, []string{"Pending", "Running", "Failed"}, seen)
}
