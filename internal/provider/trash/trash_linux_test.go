package trash

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/airlock-run/airlock/internal/testenv"
)

// The bubble's clock stands still while the test works, so the bin's own deleting never starts.
func TestTheBacklogIsBounded(t *testing.T) {
	dir, thing := t.TempDir(), filepath.Join(t.TempDir(), "thing")
	synctest.Test(t, func(t *testing.T) {
		bin := Open(dir)
		for range MaxBacklog {
			testenv.Check(t, os.WriteFile(thing, nil, 0o600))
			testenv.Check(t, bin.Put(thing))
		}
		testenv.Check(t, os.MkdirAll(filepath.Join(thing, "below"), 0o700))
		testenv.Check(t, bin.Put(thing))
		if held := len(testenv.Must(os.ReadDir(dir))); held != MaxBacklog {
			t.Errorf("the bin holds %d things", held)
		}
		bin.Close()
	})
	testenv.Same(t, 0, len(testenv.Must(os.ReadDir(dir))))
}
