package apply

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/tree"
)

const (
	journalFile    = "journal.json"
	journalVersion = 1
)

// journal records the changes of one transaction. The blobs beside it hold both sides of each.
type journal struct {
	Version       int
	Note          string
	Undone        bool   // these changes took back an apply
	Before, After []byte // encoded entries, whose paths need not be UTF-8

	changes []tree.Change
}

func (j journal) write(dir string) error {
	var before, after tree.Manifest
	for _, c := range j.changes {
		if c.Old != nil {
			before = append(before, *c.Old)
		}
		if c.New != nil {
			after = append(after, *c.New)
		}
	}
	j.Version, j.Before, j.After = journalVersion, before.Encode(tree.Hashes), after.Encode(tree.Hashes)
	encoded, err := json.Marshal(j)
	if err != nil {
		return err
	}
	draft := filepath.Join(dir, "draft")
	if err := errors.Join(os.WriteFile(draft, encoded, 0o600), syncPath(draft)); err != nil {
		return err
	}
	return errors.Join(os.Rename(draft, filepath.Join(dir, journalFile)), syncPaths([]string{dir, filepath.Dir(dir)}))
}

func readJournal(dir string) (journal, error) {
	var j journal
	encoded, err := os.ReadFile(filepath.Join(dir, journalFile))
	if err != nil {
		return j, err
	}
	err = json.Unmarshal(encoded, &j)
	before, beforeErr := tree.AppendDecoded(nil, j.Before)
	after, afterErr := tree.AppendDecoded(nil, j.After)
	if errors.Join(err, beforeErr, afterErr) != nil || j.Version != journalVersion {
		return j, fault.New(fault.Unsupported, "the record of an apply in %s is damaged or from a newer Airlock", dir).
			Fix("upgrade Airlock, or take the files that you need from that directory and remove it")
	}
	j.changes = tree.Diff(before, after)
	return j, nil
}

// discard removes the journal before the blobs that it needs.
func discard(dir string) error {
	if err := errors.Join(os.Remove(filepath.Join(dir, journalFile)), syncPath(dir)); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// syncPaths syncs many at once, which lets the filesystem commit them together.
func syncPaths(paths []string) error {
	var group errgroup.Group
	group.SetLimit(32)
	for _, path := range paths {
		group.Go(func() error { return syncPath(path) })
	}
	return group.Wait()
}

// blobs is a directory of files that are named by their hashes.
type blobs string

func (b blobs) path(hash tree.Hash) string { return filepath.Join(string(b), hash.String()) }

// store keeps the content of a file, and refuses any other.
func (b blobs) store(e *tree.Entry, content io.Reader) error {
	file, err := os.OpenFile(b.path(e.Hash), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, sum), io.LimitReader(content, e.Size+1))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if size != e.Size || tree.Hash(sum.Sum(nil)) != e.Hash {
		return fault.New(fault.Conflict, "%s does not have the content that was listed for it", patch.Quote(e.Path)).Fix("wait until nothing writes to it, and try again")
	}
	return nil
}

// receive stores the content of some files, and accepts nothing else.
func (b blobs) receive(files []tree.Entry, fetch Fetch) error {
	slices.SortFunc(files, func(a, b tree.Entry) int { return tree.Compare(a.Path, b.Path) })
	missing := map[tree.Hash]*tree.Entry{}
	var hashes []tree.Hash
	for i, e := range files {
		if missing[e.Hash] == nil {
			missing[e.Hash], hashes = &files[i], append(hashes, e.Hash)
		}
	}
	if len(hashes) == 0 {
		return nil
	}
	err := fetch(hashes, func(hash tree.Hash, content io.Reader) error {
		e := missing[hash]
		if e == nil {
			return fault.New(fault.Invalid, "the server sent content that was not asked for")
		}
		delete(missing, hash)
		return b.store(e, content)
	})
	if err == nil && len(missing) > 0 {
		return fault.New(fault.Invalid, "the server left out the content of %d files", len(missing))
	}
	return err
}

// fetch is a Fetch.
func (b blobs) fetch(hashes []tree.Hash, store func(tree.Hash, io.Reader) error) error {
	for _, hash := range hashes {
		file, err := os.Open(b.path(hash))
		if err != nil {
			return err
		}
		if err := errors.Join(store(hash, file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
