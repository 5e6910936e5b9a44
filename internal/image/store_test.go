//go:build linux

package image

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/testenv"
)

// testRegistry wants a password, which the test's Docker configuration holds.
type testRegistry struct {
	host, config string
	requests     atomic.Int64
	downloads    sync.Map // digest to *atomic.Int64
	// intercept, if set, answers downloads of layers and configurations in the registry's place.
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func newRegistry(t *testing.T) *testRegistry {
	r := &testRegistry{config: filepath.Join(t.TempDir(), "config.json")}
	blobs := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		if user, password, _ := request.BasicAuth(); user != "puller" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
			r.counter(filepath.Base(request.URL.Path)).Add(1)
			if intercept := r.intercept.Load(); intercept != nil && (*intercept)(w, request) {
				return
			}
		}
		blobs.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	t.Setenv("DOCKER_CONFIG", filepath.Dir(r.config))
	testenv.Check(t, os.WriteFile(r.config, fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, r.host, base64.StdEncoding.EncodeToString([]byte("puller:sesame"))), 0o600))
	return r
}

func (r *testRegistry) counter(digest string) *atomic.Int64 {
	counter, _ := r.downloads.LoadOrStore(digest, new(atomic.Int64))
	return counter.(*atomic.Int64)
}

func (r *testRegistry) push(t *testing.T, repository string, pushed remote.Taggable) imageref.Ref {
	text := r.host + "/" + repository
	testenv.Check(t, remote.Push(testenv.Must(name.ParseReference(text)), pushed, remote.WithAuth(&authn.Basic{Username: "puller", Password: "sesame"})))
	return testenv.Must(imageref.Parse(text))
}

func (r *testRegistry) onDownload(layer v1.Layer, answer http.HandlerFunc) {
	r.intercept.Store(new(func(w http.ResponseWriter, request *http.Request) bool {
		match := strings.HasSuffix(request.URL.Path, testenv.Must(layer.Digest()).Hex)
		if match {
			answer(w, request)
		}
		return match
	}))
}

func compressed(t *testing.T, how compression.Compression, entries ...imagetest.Entry) v1.Layer {
	archive := imagetest.Tar(t, entries...)
	return testenv.Must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, tarball.WithCompression(how)))
}

func fileLayer(t *testing.T, name string) v1.Layer {
	return compressed(t, compression.GZip, imagetest.File(name, 0o644, name))
}

func build(t *testing.T, layers ...v1.Layer) v1.Image {
	return imagetest.Build(t, v1.Config{Env: []string{"A=b"}}, layers...)
}

func openStore(t testing.TB, options Options) *Store {
	if options.Dir == "" {
		options.Dir = filepath.Join(t.TempDir(), "images")
	}
	s := testenv.Must(Open(options))
	t.Cleanup(s.Close)
	return s
}

func wantTop(t *testing.T, s *Store, ref imageref.Ref, file string) Image {
	t.Helper()
	img, err := s.Resolve(t.Context(), ref, nil)
	testenv.Check(t, err)
	if content, err := os.ReadFile(filepath.Join(img.Layers[0], file)); string(content) != file {
		t.Fatalf("top layer of %s: %q, %v", ref, content, err)
	}
	return img
}

func wantFault(t *testing.T, s *Store, ref imageref.Ref, kind fault.Kind, text string) {
	t.Helper()
	if _, err := s.Resolve(t.Context(), ref, nil); !fault.Is(err, kind) || !strings.Contains(fault.Describe(err), text) {
		t.Fatalf("resolve %s: got %v; want %s with %q", ref, err, kind, text)
	}
}

func wantOnDisk(t *testing.T, s *Store, layers int) {
	t.Helper()
	kept, _ := os.ReadDir(filepath.Join(s.options.Dir, layersDir))
	scratch, _ := os.ReadDir(filepath.Join(s.options.Dir, scratchDir))
	if len(kept) != layers || len(scratch) != 0 {
		t.Fatalf("%d layers and %d scratch directories; want %d and 0", len(kept), len(scratch), layers)
	}
}

func TestReadyImageNeedsNoNetworkEvenAfterARestart(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	base := fileLayer(t, "base")
	pushed := build(t, base, compressed(t, compression.ZStd, imagetest.File("zstd", 0o644, "zstd")), base, fileLayer(t, "top"))
	ref := r.push(t, "app:1", pushed)
	img := wantTop(t, s, ref, "top")
	if img.ID != testenv.Must(pushed.ConfigName()).String() || len(img.Layers) != 3 || img.Env[0] != "A=b" || string(testenv.Must(os.ReadFile(img.Layers[2]+"/zstd"))) != "zstd" {
		t.Errorf("got %+v", img)
	}
	before := r.requests.Load()
	wantTop(t, s, ref, "top")
	wantTop(t, openStore(t, s.options), ref, "top")
	if r.requests.Load() != before {
		t.Error("a ready image was asked for again")
	}
}

func TestTagMovesOnlyOnPullAndDigestNever(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	first := build(t, fileLayer(t, "one"))
	ref := r.push(t, "app", first)
	old := wantTop(t, s, ref, "one")
	r.push(t, "app", build(t, fileLayer(t, "two")))
	wantTop(t, s, ref, "one")
	testenv.Must(s.Pull(t.Context(), ref, nil))
	wantTop(t, s, ref, "two")
	testenv.Must(s.Get(old.ID))
	wantTop(t, s, testenv.Must(imageref.Parse(ref.String()+"@"+testenv.Must(first.Digest()).String())), "one")
	wantFault(t, s, testenv.Must(imageref.Parse(r.host+"/app:none")), fault.NotFound, "does not exist")
}

func TestCredentialHelper(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	ref := r.push(t, "private", build(t, fileLayer(t, "private")))
	testenv.Check(t, os.WriteFile(r.config, []byte(`{}`), 0o600))
	wantFault(t, s, ref, fault.Denied, "docker login "+r.host)
	testenv.Check(t, os.WriteFile(r.config, []byte(`{"credsStore":"test"}`), 0o600))
	wantFault(t, s, ref, fault.Unavailable, "credential helper")
	bin := t.TempDir()
	testenv.Check(t, os.WriteFile(bin+"/docker-credential-test", []byte("#!/bin/sh\necho '{\"Username\":\"puller\",\"Secret\":\"sesame\"}'\n"), 0o755))
	t.Setenv("PATH", bin)
	wantTop(t, s, ref, "private")
}

func TestPlatformChoice(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	variant := func(arch string) mutate.IndexAddendum {
		config := testenv.Must(build(t, fileLayer(t, arch)).ConfigFile()).DeepCopy()
		config.Architecture = arch
		return mutate.IndexAddendum{Add: testenv.Must(mutate.ConfigFile(build(t, fileLayer(t, arch)), config)), Platform: config.Platform()}
	}
	wantTop(t, s, r.push(t, "both", mutate.AppendManifests(empty.Index, variant("mips"), variant(runtime.GOARCH))), runtime.GOARCH)
	wantFault(t, s, r.push(t, "index", mutate.AppendManifests(empty.Index, variant("mips"))), fault.Unsupported, "linux/mips")
	wantFault(t, s, r.push(t, "single", variant("mips").Add.(v1.Image)), fault.Unsupported, "linux/mips")
}

func TestConcurrentPullsDownloadEachLayerOnce(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	base, top := fileLayer(t, "base"), fileLayer(t, "top")
	refs := []imageref.Ref{r.push(t, "one", build(t, base)), r.push(t, "two", build(t, base, top))}
	var pulls sync.WaitGroup
	for i := range 16 {
		pulls.Go(func() {
			if _, err := s.Resolve(t.Context(), refs[i%2], nil); err != nil {
				t.Error(err)
			}
		})
	}
	pulls.Wait()
	for _, layer := range []v1.Layer{base, top} {
		if count := r.counter(testenv.Must(layer.Digest()).String()).Load(); count != 1 {
			t.Errorf("a layer was downloaded %d times", count)
		}
	}
	wantOnDisk(t, s, 2)
}

func TestPullOutlivesTheCallerThatStartedIt(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	layer := fileLayer(t, "slow")
	ref := r.push(t, "app", build(t, layer))
	joined, left := make(chan struct{}), make(chan struct{})
	r.onDownload(layer, func(w http.ResponseWriter, _ *http.Request) {
		<-left
		_, _ = io.Copy(w, testenv.Must(layer.Compressed()))
	})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(left)
		_, _ = s.Resolve(ctx, ref, func(string) { close(joined) })
	}()
	<-joined
	_, err := s.Resolve(t.Context(), ref, func(string) { cancel() })
	testenv.Check(t, err)
}

func TestInterruptedPullLeavesNothing(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	layer := imagetest.Layer(t, imagetest.File("a", 0o644, "a"), imagetest.File("b", 0o644, strings.Repeat("b", 1<<20)))
	ref := r.push(t, "app", build(t, layer))
	ctx, cancel := context.WithCancel(t.Context())
	r.onDownload(layer, func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(testenv.Must(layer.Size())))
		_, _ = io.CopyN(w, testenv.Must(layer.Compressed()), 1<<19)
		cancel()
		<-request.Context().Done()
	})
	if _, err := s.Resolve(ctx, ref, nil); err == nil {
		t.Fatal("the pull succeeded")
	}
	s.Close()
	wantOnDisk(t, s, 0)

	// A crash can leave a layer in place whose data never reached the disk.
	testenv.Check(t, os.MkdirAll(s.layerDir(testenv.Must(layer.DiffID()).Hex)+"/a", 0o755))
	testenv.Check(t, os.MkdirAll(s.scratchPath(), 0o755))
	r.intercept.Store(nil)
	s = openStore(t, s.options)
	wantTop(t, s, ref, "a")
	wantOnDisk(t, s, 1)
}

func TestCorruptLayerIsRefused(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	layer, swapped := imagetest.Layer(t, imagetest.File("good", 0o644, "good")), imagetest.Layer(t, imagetest.File("evil", 0o644, "evil"))
	ref := r.push(t, "app", build(t, layer))
	r.onDownload(layer, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, testenv.Must(swapped.Compressed())) })
	wantFault(t, s, ref, fault.Unavailable, "checksum")

	// An image that claims another's layer must not plant its own content under that digest.
	config := testenv.Must(build(t, layer).ConfigFile())
	wantFault(t, s, r.push(t, "liar", testenv.Must(mutate.ConfigFile(build(t, swapped), config))), fault.Invalid, "corrupt")
	wantOnDisk(t, s, 0)
	r.intercept.Store(nil)
	wantTop(t, s, ref, "good")
}

func TestLocalImages(t *testing.T) {
	s := openStore(t, Options{})
	archive := testenv.Must(imageref.Parse(imagetest.Save(t, build(t, fileLayer(t, "saved")))))
	wantTop(t, s, archive, "saved")
	testenv.Check(t, os.Rename(testenv.Must(imageref.Parse(imagetest.Save(t, build(t, fileLayer(t, "x"), fileLayer(t, "rebuilt"))))).Path, archive.Path))
	wantTop(t, s, archive, "rebuilt")
	testenv.Check(t, os.WriteFile(archive.Path, []byte("not an archive"), 0o600))
	wantFault(t, s, archive, fault.Invalid, "docker save")
	if os.Geteuid() != 0 {
		testenv.Check(t, os.Chmod(archive.Path, 0))
		wantFault(t, s, archive, fault.Denied, "let the server's user read it")
	}

	dir := testenv.Must(layout.Write(t.TempDir(), empty.Index))
	ref := func(suffix string) imageref.Ref { return testenv.Must(imageref.Parse("oci:" + string(dir) + suffix)) }
	for _, tag := range []string{"one", "two"} {
		testenv.Check(t, dir.AppendImage(build(t, fileLayer(t, tag)), layout.WithAnnotations(map[string]string{layoutNameKey: tag})))
		wantTop(t, s, ref(":"+tag), tag)
		if tag == "one" {
			wantTop(t, s, ref(""), tag)
		}
	}
	wantFault(t, s, ref(""), fault.Invalid, "add :NAME")
	wantFault(t, s, ref(":three"), fault.NotFound, `["one" "two"]`)
	wantFault(t, s, ref("/missing"), fault.NotFound, "check the path")
}

func TestRemoveAndCapSpareWhatIsNeeded(t *testing.T) {
	var needed, cached []string
	r := newRegistry(t)
	s := openStore(t, Options{MaxTotal: 1, InUse: func() (_, _ []string) { return needed, cached }})
	base := fileLayer(t, "base")
	pull := func(name string) Image {
		return wantTop(t, s, r.push(t, name, build(t, base, fileLayer(t, name))), name)
	}
	parked, underCache, idle, recent := pull("parked"), pull("cached"), pull("idle"), pull("recent")
	needed, cached = []string{parked.ID}, []string{underCache.ID}
	for _, old := range []Image{parked, underCache, idle} {
		s.index.Images[old.ID].Used = time.Now().Add(-time.Hour)
	}
	pull("fresh")
	if _, err := s.Get(idle.ID); !fault.Is(err, fault.NotFound) {
		t.Errorf("the idle image outlived the cap: %v", err)
	}
	wantOnDisk(t, s, 5)
	testenv.Check(t, s.Remove(underCache.ID))

	if err := s.Remove(r.host + "/parked"); !fault.Is(err, fault.Conflict) {
		t.Errorf("removing a needed image: %v", err)
	}
	wantTop(t, s, r.push(t, "alias", build(t, base, fileLayer(t, "parked"))), "parked")
	testenv.Check(t, s.Remove(r.host+"/alias"))
	testenv.Check(t, s.Remove(recent.ID[7:19]))
	testenv.Check(t, s.Remove(r.host+"/fresh"))
	if err := s.Remove(r.host + "/fresh"); !fault.Is(err, fault.NotFound) {
		t.Errorf("removing twice: %v", err)
	}
	wantOnDisk(t, s, 2)
	left := openStore(t, s.options).List()
	if len(left) != 1 || !left[0].InUse || left[0].Size == 0 || fmt.Sprint(left[0].Names) != "["+r.host+"/parked:latest]" {
		t.Errorf("left: %+v", left)
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestPlainHTTPOnlyWhereListed(t *testing.T) {
	guard := tlsOnly{roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, nil }), []string{"listed.test:5000"}}
	for url, allowed := range map[string]bool{"https://a.test": true, "http://127.0.0.1:1": true, "http://listed.test:5000": true, "http://listed.test": false, "http://10.0.0.1": false} {
		if _, err := guard.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)); (err == nil) != allowed {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func BenchmarkResolveReady(b *testing.B) {
	s, ref := openStore(b, Options{}), testenv.Must(imageref.Parse(imagetest.Busybox(b)))
	testenv.Must(s.Resolve(b.Context(), ref, nil))
	for b.Loop() {
		testenv.Must(s.Resolve(b.Context(), ref, nil))
	}
}
