package tree_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

func TestACopyOfASparseFileStaysSparse(t *testing.T) {
	const size = 8 << 20
	for name, place := range map[string]int{"first": 0, "middle": size/2 + 1, "last": size - 1} {
		content := make([]byte, size)
		content[place] = 1
		from, extracted, restored := t.TempDir(), t.TempDir(), t.TempDir()
		testenv.Check(t, os.WriteFile(filepath.Join(from, name), content, 0o644))

		var archive bytes.Buffer
		testenv.Must(tree.Tar(t.Context(), &archive, from, tree.TarOptions{}))
		_, _, err := tree.Extract(&archive, extracted, nil)
		testenv.Check(t, err)
		files, _, err := tree.Scan(t.Context(), from, tree.ScanOptions{})
		testenv.Check(t, err)
		testenv.Must(tree.Restore(t.Context(), restored, files, tree.RestoreOptions{}, func([]int) (io.Reader, error) { return bytes.NewReader(content), nil }))

		for how, dir := range map[string]string{"extracted": extracted, "restored": restored} {
			path := filepath.Join(dir, name)
			if !bytes.Equal(testenv.Must(os.ReadFile(path)), content) {
				t.Errorf("%s was %s with other content", name, how)
			}
			if used := testenv.Must(os.Stat(path)).Sys().(*syscall.Stat_t).Blocks * 512; used > size/2 {
				t.Errorf("%s was %s into %d bytes", name, how, used)
			}
		}
	}
}
