package repository

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/internal/tree"
)

// maxPointer is the size of the largest Git LFS pointer.
const maxPointer = 1024

// copyLargeFiles keeps in the mirror the Git LFS objects that the index points to,
// so that git can restore those files offline.
func (m *Mirror) copyLargeFiles(ctx context.Context, work git) error {
	store, copies := filepath.Join(m.source.common, "lfs", "objects"), m.path(".git/lfs/objects")
	if _, err := os.Stat(store); err != nil {
		return os.RemoveAll(filepath.Dir(copies))
	}
	wanted, err := m.largeFiles(ctx, work)
	if err != nil {
		return err
	}
	had, _ := fs.Glob(os.DirFS(copies), "*/*/*") // the pattern is sound
	for _, name := range had {
		hash, _ := tree.ParseHash(filepath.Base(name)) // anything else there goes too
		if !wanted[hash] {
			err = errors.Join(err, os.Remove(filepath.Join(copies, name)))
		}
		delete(wanted, hash)
	}
	for hash := range wanted {
		name := filepath.Join(hash.String()[:2], hash.String()[2:4], hash.String())
		err = errors.Join(err, copyVerified(filepath.Join(store, name), filepath.Join(copies, name), hash))
	}
	return err
}

func (m *Mirror) largeFiles(ctx context.Context, work git) (map[tree.Hash]bool, error) {
	paths, err := m.source.git().run(ctx, "ls-files", "-z", "--", ":(attr:filter=lfs)")
	if err != nil {
		return nil, err
	}
	filtered := map[string]bool{}
	for path := range strings.SplitSeq(paths, "\x00") {
		filtered[path] = true
	}
	var blobs, pointers []string
	for _, t := range m.Tracked {
		if filtered[m.source.prefix+t.Path] {
			blobs = append(blobs, t.id)
		}
	}
	sizes, err := work.feed(ctx, lines(blobs), "cat-file", "--batch-check=%(objectname) %(objectsize)")
	if err != nil {
		return nil, err
	}
	for line := range strings.SplitSeq(sizes, "\n") {
		id, text, _ := strings.Cut(line, " ")
		if size, err := strconv.Atoi(text); err == nil && size <= maxPointer {
			pointers = append(pointers, id)
		}
	}
	contents, err := work.feed(ctx, lines(pointers), "cat-file", "--batch")
	hashes := map[tree.Hash]bool{}
	for line := range strings.SplitSeq(contents, "\n") {
		if text, ok := strings.CutPrefix(line, "oid sha256:"); ok {
			if hash, err := tree.ParseHash(text); err == nil {
				hashes[hash] = true
			}
		}
	}
	return hashes, err
}

// copyVerified copies an object if the store has it, with the content that its name promises.
func copyVerified(from, to string, hash tree.Hash) error {
	if info, err := os.Stat(from); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(target, sum), source)
	if err = errors.Join(err, target.Close()); err != nil || tree.Hash(sum.Sum(nil)) != hash {
		return errors.Join(err, os.Remove(to))
	}
	return nil
}
