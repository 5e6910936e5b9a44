package baselayer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestHostVersionFollowsUpgrades(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"usr/bin/python3", "usr/local/bin/node", "usr/local/go/bin/go"} {
		program := filepath.Join(root, name)
		dir := filepath.Dir(program)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(program, nil, 0o755), os.Chtimes(dir, time.Time{}, time.Unix(1, 0))); err != nil {
			t.Fatal(err)
		}
		before, again := HostVersion(root), HostVersion(root)
		if err := errors.Join(os.WriteFile(program+".new", nil, 0o755), os.Rename(program+".new", program)); err != nil {
			t.Fatal(err)
		}
		if after := HostVersion(root); before != again || before == after {
			t.Errorf("%s: the version was %s, then %s, and %s after an upgrade", name, before, again, after)
		}
	}
}

func TestHidePrivate(t *testing.T) {
	host, dir := t.TempDir(), filepath.Join(t.TempDir(), "mask")
	for name, mode := range map[string]fs.FileMode{"bin/tool": 0o755, "share/app/key": 0o640, "closed/file": 0o644, "etc/conf": 0o644} {
		path := filepath.Join(host, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, mode)); err != nil {
			t.Fatal(err)
		}
	}
	mask := New(dir, 0)
	mask.fail(os.Chmod(filepath.Join(host, "closed"), 0o754))
	if mask.HidePrivate(host, []string{filepath.Join(host, "etc")}); mask.Err() != nil {
		t.Fatal(mask.Err())
	}
	var hidden []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry.Type()&fs.ModeCharDevice != 0 {
			hidden = append(hidden, name)
		}
		return nil
	})
	if want := []string{"closed", "etc", "share/app/key"}; !slices.Equal(hidden, want) {
		t.Errorf("hid %v, want %v", hidden, want)
	}
}
