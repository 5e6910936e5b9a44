package image

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
)

const (
	maxLayers    = 128 // Docker builds no more
	layersAtOnce = 4
	noLimit      = 1 << 59 // past any disk, and far from overflow
	readBuffer   = 256 << 10
)

func (s *Store) pull(ctx context.Context, ref imageref.Ref, report *progress) error {
	stamp, err := Stamp(ref)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	img, err := s.source.Open(ctx, ref)
	if err != nil {
		return err
	}
	if err := s.prepare(); err != nil {
		return fmt.Errorf("prepare the image store: %w", err)
	}
	if err := s.add(ctx, img, ref.String(), stamp, report); err != nil {
		return explain(ref, err)
	}
	s.evict()
	return s.collect()
}

// add unpacks what the store lacks of img, and enters it in the index under name.
// Layers that a failed attempt completed stay for the next one.
func (s *Store) add(ctx context.Context, img v1.Image, name, stamp string, report *progress) error {
	id, record, err := describe(img)
	if err != nil {
		return err
	}
	s.pin(record.Layers, 1)
	defer s.pin(record.Layers, -1)

	report.layers.Store(int64(len(record.Layers)))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(layersAtOnce)
	for _, layer := range record.Layers {
		group.Go(func() error {
			defer report.ready.Add(1)
			return s.fetchLayer(groupCtx, img, layer, report)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := syncFilesystem(s.options.Dir); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	record.Used = time.Now()
	s.index.Images[id], s.index.Names[name] = record, nameRecord{ID: id, Stamp: stamp}
	return nil
}

func describe(img v1.Image) (id string, _ *imageRecord, _ error) {
	raw, err := img.RawConfigFile()
	if err != nil {
		return "", nil, err
	}
	config, err := img.ConfigFile()
	if err != nil {
		return "", nil, err
	}
	switch count := len(config.RootFS.DiffIDs); {
	case count == 0:
		return "", nil, fault.New(fault.Invalid, "it has no layers").Fix("name a container image, not another kind of artifact")
	case count > maxLayers:
		return "", nil, fault.New(fault.TooLarge, "it has %d layers, and the limit is %d", count, maxLayers).Fix("squash it")
	}
	record := &imageRecord{Env: config.Config.Env}
	for _, layer := range slices.Backward(config.RootFS.DiffIDs) {
		if layer.Algorithm != "sha256" {
			return "", nil, fault.New(fault.Unsupported, "it names a layer by %q, not by sha256", layer.Algorithm)
		}
		// Overlay refuses a directory twice, and the upper copy hides all of the lower.
		if !slices.Contains(record.Layers, layer.Hex) {
			record.Layers = append(record.Layers, layer.Hex)
		}
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(raw)), record, nil
}

func (s *Store) pin(layers []string, delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, layer := range layers {
		if s.pinned[layer] += delta; s.pinned[layer] == 0 {
			delete(s.pinned, layer)
		}
	}
}

// fetchLayer waits for any other pull that is unpacking the same layer. If that
// one fails, this one tries its own source.
func (s *Store) fetchLayer(ctx context.Context, img v1.Image, layer string, report *progress) error {
	for {
		s.mu.Lock()
		size, ready := s.index.Layers[layer]
		other, busy := s.unpacking[layer]
		if !ready && !busy {
			s.unpacking[layer] = make(chan struct{})
		}
		s.mu.Unlock()
		if ready {
			return s.charge(report, int64(size))
		}
		if !busy {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	size, err := s.unpackLayer(ctx, img, layer, report)
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.unpacking[layer])
	delete(s.unpacking, layer)
	if err != nil {
		return fmt.Errorf("layer %.12s: %w", layer, err)
	}
	s.index.Layers[layer] = size
	return nil
}

// charge counts bytes towards the limit of one image.
func (s *Store) charge(report *progress, bytes int64) error {
	if limit := int64(s.options.MaxImage); bytes > limit || report.bytes.Add(bytes) > limit {
		return fault.New(fault.TooLarge, "the image unpacks to more than %s", s.options.MaxImage).Fix("use a smaller one, or raise image_store.max_image")
	}
	return nil
}

func (s *Store) unpackLayer(ctx context.Context, img v1.Image, layer string, report *progress) (api.Size, error) {
	source, err := img.LayerByDiffID(v1.Hash{Algorithm: "sha256", Hex: layer})
	if err != nil {
		return 0, err
	}
	if mediaType, err := source.MediaType(); err == nil && !mediaType.IsDistributable() {
		return 0, fault.New(fault.Unsupported, "it is kept outside the registry")
	}
	stream, err := source.Uncompressed()
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	dir := s.scratchPath()
	defer os.RemoveAll(dir)

	meter := &meter{ctx: ctx, from: stream, charge: func(bytes int64) error { return s.charge(report, bytes) }}
	hash := sha256.New()
	archive := bufio.NewReaderSize(io.TeeReader(meter, hash), readBuffer)
	if err := unpack(archive, dir, s.options.IDs, meter.reserve); err != nil {
		return 0, err
	}
	// The digests cover the padding after the archive too.
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return 0, err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != layer {
		return 0, fault.New(fault.Invalid, "its content has the digest %.12s, so it is corrupt", got).Fix("push or export the image again")
	}
	return api.Size(meter.charged), os.Rename(dir, s.layerDir(layer))
}

// meter charges a layer for the greater of the bytes read from it and the disk
// space that its entries claim: padding costs only time, and a sparse file only space.
type meter struct {
	ctx                    context.Context
	from                   io.Reader
	charge                 func(bytes int64) error
	read, claimed, charged int64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.settle(); err != nil {
		return 0, err
	}
	n, err := m.from.Read(p)
	m.read += int64(n)
	return n, err
}

func (m *meter) reserve(bytes int64) error {
	m.claimed += min(bytes, noLimit+1)
	return m.settle()
}

func (m *meter) settle() error {
	due := max(m.read, m.claimed) - m.charged
	m.charged += due
	if err := m.charge(due); err != nil {
		return err
	}
	return m.ctx.Err()
}
