//go:build linux

// Package images_test runs OCI images on the providers native and docker.
package images_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

const secret = "s3cr3t-f0r-setup"

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func onDocker(t *testing.T, flags ...string) (*e2e.Home, *dockertest.Engine) {
	engine := dockertest.New(t, flags...)
	h := e2e.New(t)
	h.Env = append(h.Env, "DOCKER_HOST="+engine.Host)
	h.Configure(`default_provider = "docker"`)
	return h, engine
}

func TestNative(t *testing.T) {
	t.Parallel()
	runImages(t, e2e.New(t))
}

func TestNativeAsUser(t *testing.T) {
	t.Parallel()
	e2e.AsUser(t, "TestNative")
}

func TestDocker(t *testing.T) {
	t.Parallel()
	h, _ := onDocker(t, dockertest.RemapUsers)
	runImages(t, h)
}

// runImages is what must work alike on every provider that takes images.
func runImages(t *testing.T, h *e2e.Home) {
	glibc := imagetest.Glibc(t)
	busybox := imagetest.Busybox(t, imagetest.File("testbed/a.txt", 0o644, "one\n"), imagetest.File("testbed/b.txt", 0o644, "same\n"),
		imagetest.File("workspace/repo/c.txt", 0o644, ""), imagetest.Dir("root", 0o700), imagetest.File("root/repo/d.txt", 0o644, ""))
	h.Env = append(h.Env, "TOKEN="+secret)

	t.Run("Bare", func(t *testing.T) {
		got := h.For(t).OK("run", "--empty", "--image", imagetest.Bare(t), "--", "/app/busybox", "sh", "-c", "touch /tmp/x /dev/shm/x ~/x && whoami && echo $IMAGE")
		want(t, got, "user\nbare")
	})

	t.Run("LayoutWithZstd", func(t *testing.T) {
		h := h.For(t)
		files := imagetest.Tar(t, imagetest.File("packed", 0o644, "by zstd"))
		layer := testenv.Must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
			tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)))
		base := testenv.Must(tarball.ImageFromPath(strings.TrimPrefix(busybox, "docker-archive:"), nil))
		dir := testenv.Must(layout.Write(t.TempDir(), empty.Index))
		testenv.Check(t, dir.AppendImage(testenv.Must(mutate.AppendLayers(base, layer))))
		run := []string{"run", "--empty", "--image", string(dir), "--", "cat", "/packed"}

		blob := filepath.Join(string(dir), "blobs", "sha256", testenv.Must(layer.Digest()).Hex)
		whole := testenv.Must(os.ReadFile(blob))
		testenv.Check(t, os.WriteFile(blob, whole[:len(whole)/2], 0o600))
		h.Fails(125, run, "read image oci:", "export it again")
		testenv.Check(t, os.WriteFile(blob, whole, 0o600))
		testenv.Same(t, "by zstd", h.OK(run...))
	})

	t.Run("SetupThenAgent", func(t *testing.T) {
		h := h.For(t)
		h.Write("input", "project")
		for range 2 { // the second time from the cache
			got := h.OK("run", "--rm", "--image", busybox, "--secret", "TOKEN", "--setup", `test -n "$TOKEN" && cp input ~/built && export MADE=yes`,
				"--", "sh", "-c", `echo "$IMAGE $(cat ~/built) $MADE [$TOKEN]"`)
			want(t, got, "busybox project yes []")
		}
	})

	t.Run("RootSetupInstallsAPackage", func(t *testing.T) {
		h := h.For(t)
		h.Write("package/DEBIAN/control", "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: Airlock\nDescription: greets\n")
		h.Write("package/usr/bin/greet", "#!/usr/bin/python3\nprint('installed')\n")
		h.OK("create", "--name", "deb", "--image", glibc, "--setup-root",
			"--setup", "cp -r package /tmp && chmod -R 755 /tmp/package && dpkg-deb -b /tmp/package /tmp/greet.deb && dpkg -i /tmp/greet.deb")
		for range 2 {
			want(t, h.Shell("deb", `greet; dpkg-query -W greet; id -u; test ! -e /tmp/greet.deb && touch new`), "installed\ngreet\t1\n1000")
			h.OK("park", "deb")
		}
	})

	t.Run("Workdir", func(t *testing.T) {
		h := h.For(t)
		h.OK("create", "--name", "bed", "--empty", "--image", busybox, "--workdir", "/testbed")
		want(t, h.Shell("bed", "pwd; echo two >>a.txt"), "/testbed")
		if diff := h.OK("diff", "bed"); !strings.Contains(diff, "+++ b/a.txt\n@@ -1 +1,2 @@\n one\n+two") || strings.Contains(diff, "b.txt") {
			t.Errorf("the diff:\n%s", diff)
		}
		for workdir, files := range map[string]string{"/workspace": "repo", "/workspace/repo": "c.txt", "/root/repo": "d.txt"} {
			want(t, h.OK("run", "--image", busybox, "--workdir", workdir, "--", "ls"), files)
		}
	})

	t.Run("Egress", func(t *testing.T) {
		h := h.For(t)
		mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "reached\n") }))
		defer mock.Close()
		address, err := url.Parse(mock.URL)
		testenv.Check(t, err)
		allowed, denied := "allowed.test:"+address.Port(), "denied.test:"+address.Port()
		h.OK("create", "--name", "net", "--empty", "--image", glibc, "--allow", allowed, "--add-host", "allowed.test:127.0.0.1", "--add-host", "denied.test:127.0.0.1")
		want(t, h.Shell("net", fmt.Sprintf(`curl -s %[1]s; curl -s --noproxy '*' %[1]s; curl -sf %[2]s || curl -sf --noproxy '*' %[2]s || echo refused`, allowed, denied)),
			"reached\nreached\nrefused")
	})
}

func TestImageCommands(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	saved, err := os.ReadFile(strings.TrimPrefix(imagetest.Busybox(t), "docker-archive:"))
	testenv.Check(t, err)
	h.Write("saved.tar", string(saved))
	id := h.OK("image", "pull", "./saved.tar")
	h.OK("create", "--name", "parked", "--empty", "--image", "./saved.tar")
	h.OK("stop")
	if images := h.JSON[[]api.Image]("image", "ls"); len(images) != 1 || images[0].ID != id || !images[0].InUse {
		t.Errorf("listed: %+v", images)
	}
	h.Fails(125, []string{"image", "rm", id}, "a session needs")

	// The session holds the content, not the name.
	testenv.Check(t, os.Remove(filepath.Join(h.Project, "saved.tar")))
	want(t, h.Shell("parked", "echo $IMAGE"), "busybox")
	h.OK("rm", "--force", "parked")
	h.OK("image", "rm", "./saved.tar")
	want(t, h.OK("image", "ls", "--json"), "[]")
	h.Fails(125, []string{"image", "pull", "./saved.tar"}, "no such file", "check the path")
	h.Fails(125, []string{"image", "pull", "Python"}, "lower case")
	h.Fails(125, []string{"image", "pull", "host"}, "not an OCI image")

	h.OK("stop")
	h.Configure("providers = [\"docker\"]\ndefault_provider = \"docker\"")
	h.Fails(125, []string{"image", "pull", imagetest.Bare(t)}, "docker pull")
}

func TestAdminPullsOnlyWhatIsAllowed(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	local := imagetest.Bare(t)
	h.Configure(fmt.Sprintf(`images = ["host", %q]`, local))
	server := h.Serve()
	admin := server.Client(server.Token("ops", "--admin"))
	for _, image := range []string{local, "127.0.0.1:1/unlisted"} {
		if _, err := admin.PullImage(t.Context(), image, nil); !fault.Is(err, fault.Denied) {
			t.Errorf("pull %s: %v", image, err)
		}
	}
}

func TestEngineHoldsNoSecret(t *testing.T) {
	t.Parallel()
	h, engine := onDocker(t)
	h.Env = append(h.Env, "TOKEN="+secret)
	h.Write(h.Path("key"), secret+"-file")
	create := h.Start("create", "--name", "s", "--empty", "--image", imagetest.Busybox(t), "--secret", "TOKEN", "--env", "PLAIN="+secret[3:],
		"--secret-file", h.Path("key")+":/tmp/key", "--setup", `echo "started $TOKEN"; until test -e /run/go; do sleep 0.05; done`)
	create.Await("started ")

	search := func(when string) (containers []string) {
		t.Helper()
		listed, err := engine.Client.ContainerList(t.Context(), client.ContainerListOptions{All: true})
		testenv.Check(t, err)
		images, err := engine.Client.ImageList(t.Context(), client.ImageListOptions{All: true})
		testenv.Check(t, err)
		var held []byte
		for _, found := range listed.Items {
			inspected, err := engine.Client.ContainerInspect(t.Context(), found.ID, client.ContainerInspectOptions{})
			testenv.Check(t, err)
			held, containers = append(held, inspected.Raw...), append(containers, found.ID)
		}
		for _, found := range images.Items {
			whole, err := engine.Client.ImageSave(t.Context(), []string{found.ID})
			testenv.Check(t, err)
			content, err := io.ReadAll(whole)
			testenv.Check(t, err)
			held = append(held, content...)
		}
		if strings.Contains(string(held), secret[3:]) || len(containers) != 1 || !strings.Contains(string(held), "IMAGE=busybox") {
			t.Fatalf("%s: a secret is in the engine, or the search was blind (%d containers)", when, len(containers))
		}
		return containers
	}
	setup := search("during setup")[0]
	release, err := engine.Client.ExecCreate(t.Context(), setup, client.ExecCreateOptions{Cmd: []string{"touch", "/run/go"}})
	testenv.Check(t, err)
	_, err = engine.Client.ExecStart(t.Context(), release.ID, client.ExecStartOptions{Detach: true})
	testenv.Check(t, err)
	if result := create.Wait(); result.Code != 0 {
		t.Fatal(result)
	}
	if search("in the agent phase")[0] == setup {
		t.Error("the agent runs in setup's container")
	}
	h.Fails(125, []string{"run", "--empty", "--image", imagetest.Bare(t), "--setup-root", "--setup", "true", "--", "true"}, "host's root", "userns-remap")
}

func TestContainerRemovedFromOutside(t *testing.T) {
	t.Parallel()
	h, engine := onDocker(t)
	h.OK("create", "--name", "s", "--empty", "--image", imagetest.Busybox(t))
	running := h.Start("exec", "s", "--", "sh", "-c", "echo work >kept; echo started; sleep 600")
	running.Await("started")
	listed, err := engine.Client.ContainerList(t.Context(), client.ContainerListOptions{})
	testenv.Check(t, err)
	_, err = engine.Client.ContainerRemove(t.Context(), listed.Items[0].ID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	testenv.Check(t, err)
	if result := running.Wait(); result.Code != 125 || !strings.Contains(result.Stderr, "`airlock events` says why") {
		t.Errorf("the running command: %s", result)
	}
	testenv.Eventually(t, "the loss to be told", func() bool { return strings.Contains(h.OK("events", "s"), "the files are kept") })
	want(t, h.Shell("s", "cat kept"), "work")
}

// After a crash of the engine, no changes are stored, and a prune takes what the session starts from.
func TestChangesOutliveTheImage(t *testing.T) {
	t.Parallel()
	h, engine := onDocker(t)
	image := imagetest.Busybox(t)
	for name, flags := range map[string][]string{"layered": {"--setup", "true"}, "plain": nil} {
		h.OK(append([]string{"create", "--name", name, "--empty", "--image", image}, flags...)...)
		h.Shell(name, "echo work >kept")
	}
	engine.Kill()
	testenv.Check(t, engine.Restart())
	testenv.Must(engine.Client.ContainerPrune(t.Context(), client.ContainerPruneOptions{}))
	testenv.Must(engine.Client.ImagePrune(t.Context(), client.ImagePruneOptions{Filters: client.Filters{}.Add("dangling", "false")}))

	h.Fails(125, []string{"exec", "plain", "--", "true"}, "was removed from the engine", "airlock apply")
	h.Fails(125, []string{"rm", "plain"}, "changes that were not applied")
	for _, name := range []string{"layered", "plain"} {
		if diff := h.OK("diff", name); !strings.HasSuffix(diff, "+++ b/kept\n@@ -0,0 +1 @@\n+work") {
			t.Errorf("the diff of %s:\n%s", name, diff)
		}
	}
	h.Fails(125, []string{"exec", "layered", "--", "true"}, "what setup installed", "airlock apply")
}

func TestEngineIsDown(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure(fmt.Sprintf("[docker]\nhost = %q", "unix://"+h.Path("absent.sock")))
	h.Fails(125, []string{"run", "--empty", "--provider", "docker", "--", "true"}, "cannot reach the Docker engine", "absent.sock", "docker.host")
	want(t, h.OK("ls", "--all", "--json"), "[]")
}

// An ordinary user cannot delete another uid's files, so the engine holds the workspace.
func TestDockerAsUser(t *testing.T) {
	if os.Geteuid() == 0 {
		engine := dockertest.New(t)
		testenv.Check(t, os.Chmod(strings.TrimPrefix(engine.Host, "unix://"), 0o666))
		t.Setenv("AIRLOCK_TEST_ENGINE", engine.Host)
		e2e.AsUser(t, "TestDockerAsUser")
		volumes, err := engine.Client.VolumeList(t.Context(), client.VolumeListOptions{Filters: client.Filters{}.Add("label", "airlock.kind=volume")})
		if left, _ := json.Marshal(volumes.Items); err != nil || len(volumes.Items) > 0 {
			t.Errorf("left in the engine: %s, %v", left, err)
		}
		return
	}
	engine := os.Getenv("AIRLOCK_TEST_ENGINE")
	if engine == "" {
		testenv.Missing(t, "root, to start an engine")
	}
	h := e2e.New(t)
	h.Env = append(h.Env, "DOCKER_HOST="+engine)
	want(t, h.OK("run", "--rm", "--empty", "--provider", "docker", "--image", imagetest.Busybox(t), "--", "sh", "-c", "mkdir -p a/b && chmod 0 a/b a && stat -c %U ."), "user")
}
