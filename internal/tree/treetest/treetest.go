//go:build unix

// Package treetest makes random directories, and describes them without the help of package tree.
package treetest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

// Names that sort around the slash, are not UTF-8, or need quoting.
var names = []string{"a", "b", "a.b", "a-", "a0", "src", "sp ace", "new\nline", "é", "\xff\xfe", "-rf", `back\slash`, "*"}

// Edit makes so many random changes below root: to files, links, pipes, directories and their modes.
func Edit(t testing.TB, r *rand.Rand, root string, edits int) {
	t.Helper()
	pick := func() string {
		path := root
		for range 1 + r.IntN(3) {
			path = filepath.Join(path, names[r.IntN(1+r.IntN(len(names)))])
			if info, err := os.Lstat(path); err != nil || !info.IsDir() {
				break
			}
		}
		return path
	}
	// Many edits make no sense where they fall, and are passed over.
	for range edits {
		path := pick()
		info, err := os.Lstat(path)
		regular := err == nil && info.Mode().IsRegular()
		switch action := r.IntN(14); {
		case action < 4 && (err != nil || regular):
			content := make([]byte, []int{0, 1, 10, 10, 10, 5000, 70_000, 600_000}[r.IntN(8)])
			for i := range min(len(content), 64) {
				content[len(content)-1-i] = byte(r.Uint32())
			}
			_ = os.WriteFile(path, content, 0o644)
		case action < 7:
			_ = os.Mkdir(path, 0o755)
		case action == 7:
			_ = os.Symlink([]string{"a", "../a", "/nowhere/at/all", "\xff"}[r.IntN(4)], path)
		case action == 8 && regular:
			_ = os.Link(path, pick())
		case action == 9:
			_ = syscall.Mkfifo(path, 0o640)
		case action == 10 && regular:
			_ = os.Chmod(path, []fs.FileMode{0o600, 0o755, 0o444, 0o666}[r.IntN(4)])
		case action == 10 && err == nil && info.IsDir():
			_ = os.Chmod(path, []fs.FileMode{0o700, 0o777}[r.IntN(2)])
		case action == 11:
			_ = os.Rename(path, pick())
		case action == 12:
			_ = os.RemoveAll(path)
		case action == 13 && regular && info.Size() > 0:
			Overwrite(t, path)
		}
	}
}

// Overwrite changes a file's first byte, and keeps its size and its time of modification.
func Overwrite(t testing.TB, path string) {
	t.Helper()
	info, err := os.Stat(path)
	testenv.Check(t, err)
	content, err := os.ReadFile(path)
	testenv.Check(t, err)
	content[0]++
	if os.WriteFile(path, content, 0) == nil {
		testenv.Check(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	}
}

// Write makes files, with the directories above them.
func Write(t testing.TB, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(root, name)
		testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testenv.Check(t, os.WriteFile(path, []byte(content), 0o644))
	}
}

// Describe returns the mode and the content of each entry below root, and which are hard links to one another.
func Describe(t testing.TB, root string) map[string]string {
	t.Helper()
	all, firstName := map[string]string{}, map[uint64]string{}
	testenv.Check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		name, text := strings.TrimPrefix(path, root+"/"), info.Mode().String()
		if info.Mode().IsRegular() {
			inode := info.Sys().(*syscall.Stat_t).Ino
			if firstName[inode] == "" {
				firstName[inode] = name
			}
			content, err := os.ReadFile(path)
			testenv.Check(t, err)
			text += fmt.Sprintf(" %x first named %q", sha256.Sum256(content), firstName[inode])
		} else if target, err := os.Readlink(path); err == nil {
			text += " " + target
		}
		all[name] = text
		return nil
	}))
	return all
}
