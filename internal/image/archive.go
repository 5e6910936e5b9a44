package image

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock-run/airlock/internal/imageref"
)

// Export writes the image that ref names under a tag, as docker save would.
func (s Source) Export(ctx context.Context, ref imageref.Ref, tag string, w io.Writer) error {
	img, err := s.Open(ctx, ref)
	if err != nil {
		return err
	}
	if err := writeArchive(w, img, tag); err != nil {
		return explain(ref, err)
	}
	return nil
}

// writeArchive writes plain layers. tarball.Write would compress each plain
// layer twice, and pass on zstd ones, which older engines cannot read.
func writeArchive(w io.Writer, img v1.Image, tag string) error {
	config, err := img.RawConfigFile()
	if err != nil {
		return err
	}
	id, err := img.ConfigName()
	if err != nil {
		return err
	}
	layers, err := img.Layers()
	if err != nil {
		return err
	}
	archive, entry := tar.NewWriter(w), tarball.Descriptor{Config: id.Hex + ".json", RepoTags: []string{tag}}
	for i, layer := range layers {
		entry.Layers = append(entry.Layers, fmt.Sprintf("%d.tar", i))
		if err := addLayer(archive, entry.Layers[i], layer); err != nil {
			return err
		}
	}
	manifest, err := json.Marshal(tarball.Manifest{entry})
	if err != nil {
		return err
	}
	for name, content := range map[string][]byte{entry.Config: config, "manifest.json": manifest} {
		if err := addFile(archive, name, int64(len(content)), bytes.NewReader(content)); err != nil {
			return err
		}
	}
	return archive.Close()
}

// addLayer reads the layer twice, since its size must come first. To read it once would take a copy on disk.
func addLayer(archive *tar.Writer, name string, layer v1.Layer) error {
	size, err := partial.UncompressedSize(layer)
	if err != nil {
		return err
	}
	content, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	return addFile(archive, name, size, content)
}

func addFile(archive *tar.Writer, name string, size int64, content io.Reader) error {
	if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: size}); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}
