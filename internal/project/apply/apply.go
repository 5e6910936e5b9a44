// Package apply brings a session's changes into the user's directory: all of them or
// none, even across a crash. The changes, and the content that they name, are hostile.
package apply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/tree"
)

// Target is a directory to apply changes to. The caller keeps other users of Journal away.
type Target struct {
	Dir       string
	Journal   string   // a private directory for this target alone
	Protected []string // directories in Dir that are never written to, beside any .git
}

// Fetch hands the content of each hash to store.
type Fetch func(hashes []tree.Hash, store func(tree.Hash, io.Reader) error) error

// Result says what was done, or would be.
type Result struct {
	Changes []tree.Change // as they were made to the directory
	Merged  []string      // files that both sides had changed
	Skipped []string      // pipes
}

// Check works out what Apply would do, and writes nothing to the directory.
func (t Target) Check(changes []tree.Change, fetch Fetch) (Result, error) {
	tx, err := t.begin()
	if err != nil {
		return Result{}, err
	}
	defer tx.close()
	return tx.plan(changes, fetch, fromSandbox)
}

// Apply merges changes into the directory, three ways for each file. Undo returns the note.
func (t Target) Apply(ctx context.Context, changes []tree.Change, fetch Fetch, note string) (Result, error) {
	tx, err := t.begin()
	if err != nil {
		return Result{}, err
	}
	defer tx.close()
	result, err := tx.plan(changes, fetch, fromSandbox)
	if err != nil || len(result.Changes) == 0 {
		return result, err
	}
	return result, tx.carryOut(ctx, journal{Note: note, changes: result.Changes})
}

// Undo takes back the last Apply, keeping the edits made since, and returns its note, which must be
// the given one unless that is empty.
func (t Target) Undo(ctx context.Context, note string) (Result, string, error) {
	return t.reverse(ctx, note, "apply")
}

// Redo takes back the last Undo, which may have held the only copy of the changes.
func (t Target) Redo(ctx context.Context, note string) (Result, string, error) {
	return t.reverse(ctx, note, "undo")
}

func (t Target) reverse(ctx context.Context, note, what string) (Result, string, error) {
	last, err := readJournal(t.last())
	if errors.Is(err, fs.ErrNotExist) || err == nil && (note != "" && note != last.Note || last.Undone != (what == "undo")) {
		err = fault.New(fault.NotFound, "there is no such %s to take back in %s", what, t.Dir).Fix("only the directory's last one can be, and only once")
	}
	if err != nil {
		return Result{}, "", err
	}
	tx, err := t.begin()
	if err != nil {
		return Result{}, "", err
	}
	defer tx.close()
	for i, c := range last.changes {
		last.changes[i].Old, last.changes[i].New = c.New, c.Old
	}
	result, err := tx.plan(last.changes, blobs(t.last()).fetch, fromJournal)
	if err != nil {
		return Result{}, "", err
	}
	return result, last.Note, tx.carryOut(ctx, journal{Note: last.Note, Undone: !last.Undone, changes: result.Changes})
}

// Interrupted reports whether an Apply or Undo has begun to write, and has not finished.
func (t Target) Interrupted() bool {
	_, err := os.Lstat(filepath.Join(t.pending(), journalFile))
	return err == nil
}

// Recover takes back what an interrupted Apply or Undo wrote. It leaves files that were edited since.
func (t Target) Recover() error {
	pending, err := readJournal(t.pending())
	if errors.Is(err, fs.ErrNotExist) {
		return os.RemoveAll(t.pending())
	} else if err != nil {
		return err
	}
	root, err := os.OpenRoot(t.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := (directory{root, blobs(t.pending())}).revert(stepsOf(pending.changes)); err != nil {
		return fault.New(fault.Conflict, "take back an interrupted apply: %w", err).Fix("remove the cause, and run `airlock apply --undo`")
	}
	return discard(t.pending())
}

func (t Target) pending() string { return filepath.Join(t.Journal, "pending") }
func (t Target) last() string    { return filepath.Join(t.Journal, "last") }

// transaction is one Check, Apply or Undo.
type transaction struct {
	Target
	directory
}

func (t Target) begin() (*transaction, error) {
	if err := t.Recover(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(t.pending(), 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(t.Dir)
	return &transaction{t, directory{root, blobs(t.pending())}}, err
}

func (tx *transaction) close() {
	_ = tx.root.Close()
	if !tx.Interrupted() {
		_ = os.RemoveAll(tx.pending()) // the next transaction tries again
	}
}

// prepare makes the way back durable.
func (tx *transaction) prepare(j journal) error {
	var backups []string
	for _, c := range j.changes {
		if c.Old != nil && c.Old.Kind == tree.File {
			if err := tx.backUp(c.Old); err != nil {
				return err
			}
			backups = append(backups, tx.blobs.path(c.Old.Hash))
		}
	}
	if err := syncPaths(backups); err != nil {
		return err
	}
	return j.write(tx.pending())
}

// carryOut writes all of the changes or none.
func (tx *transaction) carryOut(ctx context.Context, j journal) error {
	err := tx.prepare(j)
	if err == nil {
		err = tx.perform(ctx, stepsOf(j.changes))
	}
	if err == nil {
		return errors.Join(os.RemoveAll(tx.last()), os.Rename(tx.pending(), tx.last()), syncPath(tx.Journal))
	}
	if failed := tx.Recover(); failed != nil {
		return errors.Join(err, failed)
	}
	if errors.Is(err, fs.ErrPermission) {
		return fault.New(fault.Denied, "nothing was applied: %w", err).Fix("make that directory writable, or apply only other paths")
	}
	return fmt.Errorf("nothing was applied: %w", err)
}

// conflictError names the files, up to a screenful.
func conflictError(conflicts []conflict) error {
	const shown = 50
	var text strings.Builder
	for _, c := range conflicts[:min(len(conflicts), shown)] {
		fmt.Fprintf(&text, "\n  %s: %s", patch.Quote(c.path), c.reason)
	}
	if len(conflicts) > shown {
		fmt.Fprintf(&text, "\n  and %d more", len(conflicts)-shown)
	}
	return fault.New(fault.Conflict, "nothing was changed, because of conflicts:%s", text.String())
}
