//go:build unix

package tree_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

func file(path, content string) tree.Entry {
	return tree.Entry{Path: path, Kind: tree.File, Mode: 0o644, Size: int64(len(content)), Hash: tree.Sum([]byte(content))}
}

func build(t testing.TB, entries ...tree.Entry) tree.Manifest {
	t.Helper()
	files, err := tree.Build(entries)
	testenv.Check(t, err)
	return files
}

func TestHostileManifestsAreRefused(t *testing.T) {
	huge := file("huge", "x")
	huge.Size = tree.MaxBytes + 1
	for name, files := range map[string]tree.Manifest{
		"parent":         {file("../x", "")},
		"absolute":       {file("/x", "")},
		"NUL":            {file("a\x00b", "")},
		"twice":          {file("a", ""), file("a", "")},
		"out of order":   {file("b", ""), file("a", "")},
		"through a link": {tree.NewSymlink("a", "elsewhere"), file("a/x", "")},
		"no directory":   {file("a/x", "")},
		"long name":      {file(strings.Repeat("n", 256), "")},
		"deep":           {file(strings.Repeat("d/", tree.MaxDepth)+"x", "")},
		"huge":           {huge},
		"set-uid":        {{Path: "a", Kind: tree.Dir, Mode: 0o4755}},
	} {
		if _, err := tree.Decode(files.Encode(tree.Hashes)); !fault.Is(err, fault.Invalid) && !fault.Is(err, fault.TooLarge) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOverlayAndFilter(t *testing.T) {
	below := build(t, file("a/x", "1"), file("a.b", "2"), file("b", "3"), file("c/x", "4"))
	merged := below.Overlay(build(t, file("a", "5"), file("b/y", "6"), file("c/y", "7")))
	testenv.Check(t, merged.Validate())
	same(t, []string{"a", "a.b", "b", "b/y", "c", "c/x", "c/y"}, paths(merged))
	same(t, []string{"c", "c/y"}, paths(merged.Filter(func(e *tree.Entry) bool { return e.Path == "c/y" })))
	same(t, []string{"c/x", "c/y"}, paths(merged.Under("c")))
}

func TestDigestLeavesOutTimes(t *testing.T) {
	touched := file("a", "1")
	touched.ModTime, touched.Stamp = 5, tree.Stamp{Inode: 1, ChangeTime: 2}
	digest := build(t, file("a", "1")).Digest()
	if build(t, touched).Digest() != digest || build(t, file("a", "2")).Digest() == digest {
		t.Error("a digest must follow content, and only that")
	}
}

func TestUploadDescribesWhatWasSent(t *testing.T) {
	scanned := build(t, file("changes", "same"), file("goes", "gone"), file("twin", "same"))
	now := map[string]string{"changes": "something longer", "twin": "same"}
	stored := map[tree.Hash]bool{}
	var received tree.Manifest
	sent, err := tree.Upload(nil, scanned, func(e tree.Entry) (io.ReadCloser, error) {
		if content, ok := now[e.Path]; ok {
			return io.NopCloser(strings.NewReader(content)), nil
		}
		return nil, fs.ErrNotExist
	}, func(write func(io.Writer) error) (_ []tree.Hash, err error) {
		var body bytes.Buffer
		testenv.Check(t, write(&body))
		received, err = receive(&body, func(r io.Reader) error {
			content, err := io.ReadAll(r)
			stored[tree.Sum(content)] = true
			return err
		})
		return nil, err
	})
	testenv.Check(t, err)
	same(t, sent, received)
	want := build(t, file("changes", now["changes"]), file("twin", "same"))
	same(t, nil, tree.Diff(want, received))
	same(t, map[tree.Hash]bool{want[0].Hash: true, want[1].Hash: true}, stored)
}

func receive(upload io.Reader, put func(io.Reader) error) (tree.Manifest, error) {
	var list bytes.Buffer
	if err := tree.ReceiveUpload(upload, put, &list); err != nil {
		return nil, err
	}
	delta, err := tree.ReadUploaded(&list, nil)
	if err != nil {
		return nil, err
	}
	return tree.Manifest(nil).Apply(delta)
}

func FuzzDecode(f *testing.F) {
	seed := build(f, file("a/b", "1"), tree.NewSymlink("a/c", "b")).Encode(tree.Hashes)
	f.Add(seed[:len(seed)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		files, err := tree.Decode(binary.LittleEndian.AppendUint32(bytes.Clone(body), crc32.ChecksumIEEE(body)))
		if err != nil {
			return
		}
		for _, e := range files {
			if strings.Contains("/"+e.Path+"/", "/../") || e.Path[0] == '/' {
				t.Fatalf("accepted %q", e.Path)
			}
		}
		again, err := tree.Decode(files.Encode(tree.Hashes | tree.Times | tree.Stamps))
		testenv.Check(t, err)
		same(t, files, again)
	})
}

func FuzzReceiveUpload(f *testing.F) {
	_, err := tree.Upload(nil, build(f, file("a/b", "1")),
		func(tree.Entry) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("1")), nil },
		func(write func(io.Writer) error) ([]tree.Hash, error) {
			var body bytes.Buffer
			defer func() { f.Add(body.Bytes()) }()
			return nil, write(&body)
		})
	testenv.Check(f, err)
	f.Fuzz(func(t *testing.T, upload []byte) {
		files, err := receive(bytes.NewReader(upload), func(r io.Reader) error {
			_, err := io.Copy(io.Discard, r)
			return err
		})
		if err == nil {
			testenv.Check(t, files.Validate())
		}
	})
}
