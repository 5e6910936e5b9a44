package kubetest

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// The images' registry is the node's own loopback, where nothing listens.
const (
	// BusyboxImage has busybox's applets. By default it sleeps, so it is the pause image too.
	BusyboxImage = "127.0.0.1:5000/busybox:test"
	// AirlockImage is there after ImportAirlock.
	AirlockImage = "127.0.0.1:5000/airlock:test"
)

func (c *Cluster) importBusybox() error {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	applets, err := output(exec.Command(busybox, "--list"))
	if err != nil {
		return err
	}
	return c.importPrograms(BusyboxImage, []string{busybox}, strings.Fields(applets))
}

// ImportAirlock gives the node AirlockImage, with these static programs on its PATH.
func (c *Cluster) ImportAirlock(programs ...string) error {
	return c.importPrograms(AirlockImage, programs, nil)
}

// importPrograms makes an image of programs, and of further names for the first.
func (c *Cluster) importPrograms(tag string, programs, aliases []string) error {
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	err := files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755})
	for _, path := range programs {
		content, readErr := os.ReadFile(path)
		headerErr := files.WriteHeader(&tar.Header{Name: "bin/" + filepath.Base(path), Mode: 0o755, Size: int64(len(content))})
		_, writeErr := files.Write(content)
		err = errors.Join(err, readErr, headerErr, writeErr)
	}
	for _, alias := range aliases {
		if first := filepath.Base(programs[0]); alias != first {
			err = errors.Join(err, files.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + alias, Linkname: first}))
		}
	}
	if err := errors.Join(err, files.Close()); err != nil {
		return err
	}
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/bin"}, Cmd: []string{"sleep", "2147483647"}},
	})
	if err == nil {
		img, err = mutate.AppendLayers(img, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	}
	if err != nil {
		return err
	}
	return c.Import(tag, img)
}

// Import gives the node an image under a tag.
func (c *Cluster) Import(tag string, img v1.Image) error {
	parsed, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	if err := tarball.Write(parsed, img, &archive); err != nil {
		return err
	}
	cmd := exec.Command("ctr", "--address", filepath.Join(c.dir, "containerd.sock"), "--namespace", "k8s.io", "images", "import", "-")
	cmd.Stdin = &archive
	_, err = output(cmd)
	return err
}
