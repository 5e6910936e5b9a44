package workspace

import (
	"crypto/sha1"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/airlock-run/airlock/internal/tree"
)

func FuzzGitIndex(f *testing.F) {
	entry := string(make([]byte, 40+sha1.Size+2))
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x02" + entry + "a\x00" + entry + "b\x00"))
	f.Add([]byte("DIRC\x00\x00\x00\x04\x00\x00\x00\x02" + entry + "\x00d/a\x00" + entry + "\x01b\x00"))
	f.Fuzz(func(t *testing.T, index []byte) {
		for _, idLength := range []int{sha1.Size, sha256.Size} {
			trackedPaths(index, idLength, func(path []byte) {
				if len(path) > tree.MaxPath || slices.Contains(path, 0) {
					t.Errorf("visited %q", path)
				}
			})
		}
	})
}

// A crash can leave anything after a pack's magic, and in its index.
func FuzzPack(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x00\x00\x00\x00\x00ab\x09\x00\x00\x00\x00\x00\x00\x00torn"), make([]byte, recordLength+3))
	path := filepath.Join(f.TempDir(), "1")
	f.Fuzz(func(t *testing.T, content, index []byte) {
		for suffix, data := range map[string][]byte{packSuffix: append([]byte(packMagic), content...), indexSuffix: index} {
			if err := os.WriteFile(path+suffix, data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		p, blobs, err := openPack(path)
		if err != nil {
			t.Fatal(err)
		}
		defer p.file.Close()
		for _, b := range blobs {
			if data, err := io.ReadAll(b.reader()); err != nil || tree.Sum(data) != b.hash {
				t.Errorf("the blob at %d does not have its hash: %v", b.offset, err)
			}
		}
	})
}
