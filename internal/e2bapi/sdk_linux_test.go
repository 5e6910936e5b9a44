package e2bapi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

const sdkSettings = `
[profiles.public]
public_traffic = true

[profiles.rooted]
root = true

[profiles.small]
limits = { memory = "128m", disk = "8m" }

[profiles.prepared]
setup.commands = ["mkdir ~/bin; printf '#!/bin/sh\necho tool' >~/bin/tool; chmod +x ~/bin/tool; export PATH=~/bin:$PATH FROM_SETUP=yes"]

[profiles.online]
hosts = { "usual.test" = "127.0.0.1", "extra.test" = "127.0.0.1" }
agent = { allow = ["usual.test:%[1]s"], may_allow = ["extra.test:%[1]s"] }
`

// TestSDKs runs the scripts in testdata, which drive the npm packages.
func TestSDKs(t *testing.T) {
	t.Parallel()
	node := testenv.Node(t, "e2b", "e2b-2.52", "@e2b/code-interpreter")
	testenv.Root(t) // for root and sudo over the host image
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "outside") }))
	t.Cleanup(outside.Close)
	port := testenv.Must(url.Parse(outside.URL)).Port()
	h := e2e.New(t)
	h.Configure(fmt.Sprintf(sdkSettings, port))
	server := h.Serve()

	for _, script := range testenv.Must(filepath.Glob("testdata/*.test.mjs")) {
		topic := strings.TrimSuffix(filepath.Base(script), ".test.mjs")
		key := server.Token(topic)
		t.Run(topic, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), node, "--test-reporter=spec", "--test-force-exit", script)
			cmd.Env = append(os.Environ(), "E2B_API_URL="+server.URL, "E2B_SANDBOX_URL="+server.URL, "E2B_VOLUME_API_URL="+server.URL,
				"E2B_DOMAIN=localhost", "E2B_API_KEY="+key, "OUTSIDE_PORT="+port)
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}
