package workspace

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock-run/airlock/internal/tree"
)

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
