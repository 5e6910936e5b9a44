package docker

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

type fixture struct {
	*providertest.Fixture
	engine *client.Client
}

func newFixture(t *testing.T, engine *dockertest.Engine, options Options, image string) fixture {
	options.Host = engine.Host
	return fixture{providertest.NewFixture(t, opener(t, options), providertest.Options{Image: image}), engine.Client}
}

func (f fixture) inspect(t *testing.T, name string) container.InspectResponse {
	found, err := f.engine.ContainerInspect(t.Context(), name, client.ContainerInspectOptions{})
	testenv.Check(t, err)
	return found.Container
}

func (f fixture) removeFromOutside(t *testing.T, name string) {
	_, err := f.engine.ContainerRemove(t.Context(), name, client.ContainerRemoveOptions{Force: true})
	testenv.Check(t, err)
}

func TestEngineConfirmsTheHardening(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dockertest.New(t), Options{}, imagetest.Bare(t))
	spec := f.Spec(t)
	spec.Limits.CPUs, spec.Mounts = 0.5, []string{t.TempDir()}
	s := f.Start(t, spec)
	c := f.inspect(t, spec.Name)
	var mounts []string
	for _, m := range c.Mounts {
		mounts = append(mounts, fmt.Sprint(m.Destination, " ", m.Type, " ", m.RW))
	}
	slices.Sort(mounts)
	host := c.HostConfig
	for setting, pair := range map[string][2]string{
		"network":      {fmt.Sprint(host.NetworkMode, host.PortBindings), "nonemap[]"},
		"capabilities": {fmt.Sprint(host.CapDrop, host.CapAdd, host.Privileged), "[ALL] [] false"},
		"privileges":   {fmt.Sprint(host.SecurityOpt), "[no-new-privileges]"},
		"namespaces":   {fmt.Sprintf("%s,%s,%s", host.IpcMode, host.PidMode, host.UTSMode), "private,,"},
		"limits":       {fmt.Sprint(host.NanoCPUs, host.Memory, *host.PidsLimit), "500000000 1073741824 1048"},
		"user":         {c.Config.User, "1000:1000"},
		"logs":         {host.LogConfig.Type + c.LogPath, "none"},
		"entrypoint":   {c.Path, guestPath},
		"health":       {fmt.Sprint(c.Config.Healthcheck.Test, c.State.Health), "[NONE] <nil>"},
		"session":      {c.Config.Labels["airlock.session"], spec.Labels.Session},
		"mounts": {strings.Join(mounts, ", "), "/.airlock volume false, /etc/hosts bind false, /etc/resolv.conf bind false, /home/user bind true, " +
			spec.Mounts[0] + " bind false, /workspace bind true"},
	} {
		if diff := cmp.Diff(pair[1], pair[0]); diff != "" {
			t.Errorf("%s: %s", setting, diff)
		}
	}
	script := `whoami; ls /sys/class/net; stat -c %a /tmp /.airlock/program; cat /etc/resolv.conf; hostname -i`
	if got := s.Output(t, providertest.Command("/app/busybox", "sh", "-ec", script)); got != "user\nlo\n1777\n111\nnameserver 127.0.0.1\n127.0.0.1" {
		t.Errorf("in a bare image: %q", got)
	}
	testenv.Eventually(t, "usage to be reported", func() bool {
		status, err := f.Inspect(t.Context(), spec.Name)
		return err == nil && status.Usage.MemoryBytes > 0 && status.Usage.Pids > 0 && status.Usage.CPUSeconds > 0
	})

	spec.Root = true
	_, err := f.Create(t.Context(), spec)
	testenv.WantFault(t, err, fault.Unsupported, "userns-remap")
}

func TestWorkdirComesFromTheImageOnce(t *testing.T) {
	t.Parallel()
	t.Run("Docker", func(t *testing.T) { seedWorkdirs(t, dockertest.New(t)) })
	t.Run("Podman", func(t *testing.T) { seedWorkdirs(t, dockertest.NewPodman(t)) })
}

func TestPodmanTakesNoOptionFromAPath(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dockertest.NewPodman(t), Options{}, imagetest.Busybox(t))
	odd := filepath.Join(t.TempDir(), "a,ro=false")
	testenv.Check(t, os.Mkdir(odd, 0o755))
	for _, change := range []func(*provider.Spec){
		func(spec *provider.Spec) { spec.Workdir = "/a,source=" + t.TempDir() },
		func(spec *provider.Spec) { spec.Workdir = "/a:ro" },
		func(spec *provider.Spec) { spec.Mounts = []string{odd} },
	} {
		spec := f.Spec(t)
		change(&spec)
		_, err := f.Create(t.Context(), spec)
		testenv.WantFault(t, err, fault.Invalid, "as options")
	}
}

func seedWorkdirs(t *testing.T, engine *dockertest.Engine) {
	image := imagetest.Busybox(t, imagetest.Dir("testbed", 0o700), imagetest.File("testbed/run", 0o4755, "kept"), imagetest.Hardlink("testbed/same", "testbed/run"),
		imagetest.File("workspace/theirs", 0o644, ""), imagetest.File("home/user/theirs", 0o644, ""), imagetest.File("plain", 0o644, ""))
	for _, volumes := range []bool{false, true} {
		f := newFixture(t, engine, Options{Volumes: volumes}, image)
		f.Start(t, f.Spec(t)).Want(t, `find /workspace ~ -mindepth 1`, "")

		spec := f.Spec(t)
		spec.Workdir, spec.Seed = "/testbed", true
		f.Start(t, spec).Want(t, `stat -c '%u %a %Y' run; stat -c %u .; cat same; rm run same`, "1000 755 1700000000\n1000\nkept")
		f.Start(t, spec).Want(t, `ls -A; touch new`, "")

		spec = f.Spec(t)
		spec.Workdir, spec.Seed = "/srv/absent", true
		f.Start(t, spec).Want(t, `touch new; stat -c %u .`, "1000")
		spec.Volume, spec.Workdir = f.Spec(t).Volume, "/plain"
		_, err := f.Create(t.Context(), spec)
		testenv.WantFault(t, err, fault.Invalid, "is a link or a file")

		spec = f.Spec(t)
		spec.Seed = true
		f.Start(t, spec).Want(t, `stat -c '%n %u' . *`, ". 1000\ntheirs 1000")
	}
}

func TestWhatIsRemovedFromOutside(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dockertest.New(t), Options{Volumes: true}, imagetest.Busybox(t))
	ctx, spec := t.Context(), f.Spec(t)
	spec.Commit = true
	s := f.Start(t, spec)
	s.Want(t, `echo work >kept; echo secret >/tmp/left`, "")
	f.removeFromOutside(t, spec.Name)
	<-s.Done()
	_, err := f.Connect(ctx, spec)
	testenv.WantFault(t, err, fault.NotFound, "removed from the engine")
	if _, listed := f.Listed(t, provider.KindSandbox, spec.Name); !listed {
		t.Error("the sandbox's scratch volumes would never be swept")
	}

	// What Airlock can make again, it does.
	p := f.Provider.(*Provider)
	testenv.Check(t, p.removeEngineVolume(ctx, p.engine.guest.name))
	_, err = f.engine.ImageRemove(ctx, p.tag("base", baseVersion+f.Image.ID), client.ImageRemoveOptions{PruneChildren: true})
	testenv.Check(t, err)
	f.Start(t, spec).Want(t, `cat kept; ls /tmp`, "work")

	testenv.Check(t, f.Remove(ctx, spec.Name))
	gone := spec
	gone.Image.ID = "sha256:" + strings.Repeat("0", 64)
	_, err = f.Create(ctx, gone)
	testenv.WantFault(t, err, fault.NotFound, "pull it again")
	testenv.Check(t, p.removeEngineVolume(ctx, partName(spec.Volume, workspacePart)))
	_, err = f.Create(ctx, spec)
	testenv.WantFault(t, err, fault.NotFound, "is gone")
}

func TestWritingAmongTheImagesFilesIsBounded(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dockertest.New(t), Options{}, imagetest.Busybox(t, imagetest.Dir("open", 0o777)))
	f.Provider.(*Provider).rootInterval = 10 * time.Millisecond
	spec := f.Spec(t)
	spec.Limits.Disk = 1 << 20
	_, err := f.Start(t, spec).Start(t.Context(), providertest.Shell(`sleep 1; head -c 3000000 /dev/zero >/open/big`))
	testenv.Check(t, err)
	testenv.Eventually(t, "the sandbox to be stopped", func() bool {
		status, _ := f.Inspect(t.Context(), spec.Name)
		return status.State == provider.Stopped && strings.Contains(status.Reason, "disk limit (1m)")
	})
}

func TestGuestStopsOnceItsServerIsGone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dockertest.New(t), Options{}, imagetest.Busybox(t))
	spec := f.Spec(t)
	for _, reconnect := range []bool{false, true} {
		s := f.Start(t, spec)
		if reconnect {
			testenv.Check(t, s.Close())
			s = f.Attach(t, spec)
		}
		shortenGrace(t, s.Guest)
		testenv.Check(t, s.Close())
		testenv.Eventually(t, "the container to stop", func() bool { return !f.inspect(t, spec.Name).State.Running })
	}
}

func shortenGrace(t *testing.T, guest *link.Guest) {
	_, err := guest.Configure(t.Context(), wire.Settings{Grace: time.Millisecond})
	testenv.Check(t, err)
}

func TestPullWithDockersCredentials(t *testing.T) {
	engine := dockertest.New(t)
	f := newFixture(t, engine, Options{}, imagetest.Bare(t))
	blobs := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &httptest.Server{Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		blobs.ServeHTTP(w, r)
	})}}
	outside := httptest.NewServer(server.Config.Handler)
	defer outside.Close()
	var err error
	server.Listener, err = engine.Listen()
	testenv.Check(t, err)
	server.Start()
	defer server.Close()

	archive := imagetest.Tar(t, imagetest.File("pulled", 0o644, ""))
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(string(archive))), nil })
	testenv.Check(t, err)
	tag, err := name.NewTag(outside.Listener.Addr().String() + "/app:1")
	testenv.Check(t, err)
	testenv.Check(t, remote.Write(tag, imagetest.Build(t, v1.Config{Env: []string{"A=b"}}, layer), remote.WithAuth(&authn.Basic{Username: "puller", Password: "sesame"})))

	host, config := server.Listener.Addr().String(), filepath.Join(t.TempDir(), "config.json")
	t.Setenv("DOCKER_CONFIG", filepath.Dir(config))
	testenv.Check(t, os.WriteFile(config, []byte(`{}`), 0o600))
	_, err = f.ResolveImage(t.Context(), host+"/app:1", nil)
	testenv.WantFault(t, err, fault.Unavailable, "docker login")

	testenv.Check(t, os.WriteFile(config, fmt.Appendf(nil, `{"auths":{%q:{"auth":"cHVsbGVyOnNlc2FtZQ=="}}}`, host), 0o600))
	var said []string
	image, err := f.ResolveImage(t.Context(), host+"/app:1", func(line string) { said = append(said, line) })
	if err != nil || !slices.Contains(image.Env, "A=b") || !strings.Contains(fmt.Sprint(said), "1 of 1 layers ready") {
		t.Errorf("got %+v, %v after %q", image, err, said)
	}
	_, err = f.ResolveImage(t.Context(), host+"/app:absent", nil)
	testenv.WantFault(t, err, fault.NotFound, "check its name")
	_, err = f.ResolveImage(t.Context(), "host", nil)
	testenv.WantFault(t, err, fault.Unsupported, "--image")
	_, err = f.ResolveImage(t.Context(), f.Provider.(*Provider).layerTag("other"), nil)
	testenv.WantFault(t, err, fault.Denied, "Airlock's own")
}

// Over TCP the provider can assume nothing of the engine's files.
func TestRemoteEngine(t *testing.T) {
	t.Parallel()
	engine := dockertest.New(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("unix", strings.TrimPrefix(engine.Host, "unix://"))
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
		}
	}()
	f := providertest.NewFixture(t, opener(t, Options{Host: "tcp://" + listener.Addr().String()}), providertest.Options{Image: imagetest.Busybox(t)})
	spec := f.Spec(t)
	testenv.Check(t, f.Start(t, spec).Close())
	f.Attach(t, spec).Want(t, `touch file; whoami`, "user")
	if f.Offers.HostMounts || f.Provider.(*Provider).volume(spec.Volume).dir != "" {
		t.Error("a remote engine was given the server's paths")
	}
}

func TestUnusableEngine(t *testing.T) {
	t.Parallel()
	capabilities := func(options Options) error {
		p := opener(t, options)(t, "test")
		defer p.Close()
		_, err := p.Capabilities(t.Context())
		return err
	}
	testenv.WantFault(t, capabilities(Options{Host: "unix://" + t.TempDir() + "/absent"}), fault.Unavailable, "cannot reach the Docker engine at unix://")
	engine := dockertest.New(t)
	testenv.WantFault(t, capabilities(Options{Host: engine.Host, Runtime: "runsc"}), fault.Unsupported, `no runtime "runsc"`)

	open := opener(t, Options{Host: engine.Host})
	p := open(t, "test")
	defer p.Close()
	volume := provider.VolumeSpec{Name: "airlock-test-volume"}
	testenv.Check(t, p.CreateVolume(t.Context(), volume))
	testenv.Check(t, engine.Stop())
	_, err := p.Create(t.Context(), provider.Spec{Name: "airlock-test-box", Volume: volume.Name, Workdir: api.WorkspaceDir})
	testenv.WantFault(t, err, fault.Unavailable, "cannot reach the Docker engine")
	if p.(*Provider).volume(volume.Name).dir == "" {
		t.Error("the workspace went with the engine")
	}
}

func TestEngineIsFoundAsDockerFindsIt(t *testing.T) {
	dir := t.TempDir()
	meta := filepath.Join(dir, "contexts", "meta", fmt.Sprintf("%x", sha256.Sum256([]byte("work"))))
	testenv.Check(t, os.MkdirAll(meta, 0o700))
	testenv.Check(t, os.WriteFile(meta+"/meta.json", []byte(`{"Name":"work","Endpoints":{"docker":{"Host":"unix:///context"}}}`), 0o600))
	testenv.Check(t, os.WriteFile(dir+"/config.json", []byte(`{"currentContext":"work"}`), 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
	for _, c := range []struct{ setting, variable, context, want string }{
		{"unix:///setting", "unix:///variable", "", "unix:///setting"},
		{"", "unix:///variable", "", "unix:///variable"},
		{"", "", "", "unix:///context"},
		{"ssh://builder@build.test", "", "", "ssh://builder@build.test"},
		{"", "", "absent", ""},
		{"no-scheme", "", "", ""},
	} {
		t.Setenv("DOCKER_HOST", c.variable)
		t.Setenv("DOCKER_CONTEXT", c.context)
		if _, host, err := dial(c.setting); host != c.want || fault.Is(err, fault.Invalid) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, host, err)
		}
	}
	if versions.GreaterThan(client.MinAPIVersion, minAPIVersion) {
		t.Errorf("the client library no longer speaks API %s", minAPIVersion)
	}
}
