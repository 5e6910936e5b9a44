//go:build linux

package setup_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/airlock-run/airlock/internal/testenv"
)

func npmTarball(t *testing.T) []byte {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	err := archive.AddFS(fstest.MapFS{
		"package/package.json": {Mode: 0o644, Data: []byte(`{"name": "greeter", "version": "1.0.0"}`)},
		"package/index.js":     {Mode: 0o644, Data: []byte(`module.exports = () => "hello from npm"`)},
	})
	if err != nil || archive.Close() != nil || compressor.Close() != nil {
		t.Fatal("pack the npm package:", err)
	}
	return packed.Bytes()
}

func goModuleZip(t *testing.T) []byte {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for name, content := range map[string]string{"go.mod": "module example.com/greeter\n", "greeter.go": "package greeter\n\nconst Hello = \"hello from Go\"\n"} {
		file, err := archive.Create("example.com/greeter@v1.0.0/" + name)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = file.Write([]byte(content))
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

func TestPackagesInstallInSetupAndRunOffline(t *testing.T) {
	testenv.Program(t, "npm")
	testenv.Program(t, "go")
	tarball := npmTarball(t)
	files := map[string][]byte{
		"/npm/greeter-1.0.0.tgz":                 tarball,
		"/go/example.com/greeter/@v/v1.0.0.info": []byte(`{"Version": "v1.0.0"}`),
		"/go/example.com/greeter/@v/v1.0.0.mod":  []byte("module example.com/greeter\n"),
		"/go/example.com/greeter/@v/v1.0.0.zip":  goModuleZip(t),
	}
	var fromAgent atomic.Int32
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch content, ok := files[r.URL.Path]; {
		case r.URL.Path == "/from-agent":
			fromAgent.Add(1)
		case !ok:
			http.NotFound(w, r)
		case strings.HasPrefix(r.URL.Path, "/npm/") && r.Header.Get("Authorization") != "Bearer "+secret:
			http.Error(w, "this registry is private", http.StatusUnauthorized)
		default:
			_, _ = w.Write(content)
		}
	}))
	defer registry.Close()
	_, port, _ := net.SplitHostPort(registry.Listener.Addr().String())
	host := "registry.test:" + port

	h := homeWithSecret(t)
	sum := sha512.Sum512(tarball)
	h.Write("package.json", `{"name": "app", "dependencies": {"greeter": "1.0.0"}, "scripts": {"test": "node -p \"require('greeter')()\""}}`)
	h.Write("package-lock.json", fmt.Sprintf(`{"name": "app", "lockfileVersion": 3, "packages": {
		"": {"name": "app", "dependencies": {"greeter": "1.0.0"}},
		"node_modules/greeter": {"version": "1.0.0", "resolved": "http://%s/npm/greeter-1.0.0.tgz", "integrity": "sha512-%s"}}}`,
		host, base64.StdEncoding.EncodeToString(sum[:])))
	h.Write("npmrc", fmt.Sprintf("registry=http://%s/npm/\n//%[1]s/npm/:_authToken=${TOKEN}\naudit=false\nupdate-notifier=false\n", host))
	h.Write("go.mod", "module app\n\ngo 1.21\n\nrequire example.com/greeter v1.0.0\n")
	h.Write("main.go", "package main\n\nimport \"example.com/greeter\"\n\nfunc main() { println(greeter.Hello) }\n")

	id := h.OK("create", "--secret", "TOKEN", "--add-host", "registry.test:127.0.0.1", "--setup-allow", host,
		"--env", "GOPROXY=http://"+host+"/go", "--env", "GOSUMDB=off", "--env", "NPM_CONFIG_UPDATE_NOTIFIER=false",
		"--setup", "npm ci --userconfig npmrc", "--setup", "go mod tidy")
	if got := h.OK("exec", id, "--", "npm", "test"); !strings.HasSuffix(got, "hello from npm") {
		t.Errorf("npm test printed %q", got)
	}
	if got := h.Shell(id, "go run . 2>&1"); got != "hello from Go" {
		t.Errorf("go run printed %q", got)
	}

	for _, address := range []string{host, "127.0.0.1:" + port} {
		attempt := h.Run("exec", id, "--", "node", "-e", `fetch("http://`+address+`/from-agent").then(() => console.log("reached"), () => console.log("refused"))`)
		if attempt.Stdout != "refused\n" || fromAgent.Load() != 0 {
			t.Errorf("the agent phase called %s: %s", address, attempt)
		}
	}
	if env := h.Shell(id, "env"); holdsSecret([]byte(env)) {
		t.Errorf("the agent phase has the secret: %s", env)
	}
	checkNoSecretOnDisk(t, h)
}
