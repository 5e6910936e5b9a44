//go:build linux

// Package imagetest builds small OCI images from this machine's own files, with no network.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/airlock-run/airlock/internal/testenv"
)

// Entry is one entry of a layer.
type Entry struct {
	tar.Header
	Content string
}

// File returns the entry of a regular file.
func File(name string, mode int64, content string) Entry {
	return Entry{Typeflag: tar.TypeReg, Name: name, Mode: mode, Content: content}
}

// Dir returns the entry of a directory.
func Dir(name string, mode int64) Entry {
	return Entry{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}
}

// Symlink returns the entry of a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}
}

// Hardlink returns the entry of a hard link.
func Hardlink(name, target string) Entry {
	return Entry{Typeflag: tar.TypeLink, Name: name, Linkname: target, Mode: 0o755}
}

// Tar returns entries as an uncompressed layer.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, entry := range entries {
		entry.Size = int64(len(entry.Content))
		if entry.ModTime.IsZero() {
			entry.ModTime = time.Unix(1700000000, 0)
		}
		testenv.Check(t, archive.WriteHeader(&entry.Header))
		_, err := io.WriteString(archive, entry.Content)
		testenv.Check(t, err)
	}
	testenv.Check(t, archive.Close())
	return buffer.Bytes()
}

// Layer returns entries as a layer that is never compressed.
func Layer(t testing.TB, entries ...Entry) v1.Layer {
	t.Helper()
	return static.NewLayer(Tar(t, entries...), types.DockerUncompressedLayer)
}

// Build returns an image for this machine's platform. Layers go from the bottom up.
func Build(t testing.TB, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	testenv.Check(t, err)
	img, err = mutate.AppendLayers(img, layers...)
	testenv.Check(t, err)
	return img
}

// Save writes img as docker save would, and returns the reference to that file.
func Save(t testing.TB, img v1.Image) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image.tar")
	testenv.Check(t, tarball.WriteToFile(path, name.MustParseReference("localhost/airlock-test:latest"), img))
	return "docker-archive:" + path
}
