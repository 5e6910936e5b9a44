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

	"github.com/airlock-run/airlock/internal/fault"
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
		err = errors.Join(err, m.copyLargeFile(hash))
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
	var blobs []string
	for _, t := range m.Tracked {
		if filtered[m.source.prefix+t.Path] {
			blobs = append(blobs, t.id)
		}
	}
	return pointedTo(ctx, work, blobs)
}

// pointedTo returns the Git LFS objects that some git objects are pointers to.
func pointedTo(ctx context.Context, work git, objects []string) (map[tree.Hash]bool, error) {
	var pointers []string
	sizes, err := work.feed(ctx, lines(objects), "cat-file", "--batch-check=%(objectname) %(objectsize)")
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

// largeFilePath is where a git directory keeps an object.
func largeFilePath(hash tree.Hash) string {
	name := hash.String()
	return "lfs/objects/" + name[:2] + "/" + name[2:4] + "/" + name
}

// copyLargeFile copies an object if the repository has it.
func (m *Mirror) copyLargeFile(hash tree.Hash) error {
	from := filepath.Join(m.source.common, largeFilePath(hash))
	if info, err := os.Stat(from); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, err := os.Open(from)
	if err != nil {
		return err
	}
	defer content.Close()
	return storeVerified(content, m.path(".git/"+largeFilePath(hash)), hash)
}

// storeVerified writes an object if its content is what its name promises.
func storeVerified(content io.Reader, path string, hash tree.Hash) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path + ".part")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, sum), content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if tree.Hash(sum.Sum(nil)) != hash {
		return fault.New(fault.Invalid, "the Git LFS object %s is damaged", hash).Fix("run `git lfs fsck` where it came from")
	}
	return os.Rename(file.Name(), path)
}

// fetchLargeFiles brings over the Git LFS objects that the new commits point to.
func (r *Repository) fetchLargeFiles(ctx context.Context, work git, revisions string, from Sandbox) error {
	if _, err := os.Stat(filepath.Join(r.common, "lfs")); err != nil {
		return nil
	}
	objects, err := work.feed(ctx, revisions, "rev-list", "--objects", "--no-object-names", "--stdin")
	if err != nil {
		return err
	}
	hashes, err := pointedTo(ctx, work, strings.Fields(objects))
	if err != nil {
		return err
	}
	for hash := range hashes {
		target := filepath.Join(r.common, largeFilePath(hash))
		if _, err := os.Stat(target); err == nil {
			continue
		}
		content, err := from.Open(ctx, ".git/"+largeFilePath(hash))
		if fault.Is(err, fault.NotFound) { // text that only looks like a pointer
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(storeVerified(io.LimitReader(content, maxPublished), target, hash), content.Close()); err != nil {
			return err
		}
	}
	return nil
}
