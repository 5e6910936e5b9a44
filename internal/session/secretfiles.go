package session

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/redact"
)

// linkSecretFiles puts each file in the sandbox's memory, with a link to it
// where setup expects it. unlink puts back what was there.
func linkSecretFiles(ctx context.Context, guest *link.Guest, files []api.SecretFile) (unlink func() error, err error) {
	const setAside = ".airlock-original"
	displaced := make([]bool, len(files))
	for i, file := range files {
		inMemory := path.Join(setupDir, strconv.Itoa(i), path.Base(file.Path))
		existing, err := guest.Stat(ctx, file.Path, false)
		switch {
		case fault.Is(err, fault.NotFound):
			err = nil
		case err == nil && existing.Type == api.FileDir:
			err = fault.New(fault.Invalid, "it is a directory").Fix("give the whole path of the file")
		case err == nil:
			displaced[i], err = true, guest.Rename(ctx, file.Path, file.Path+setAside)
		}
		if err == nil {
			err = guest.WriteFile(ctx, inMemory, 0o600, bytes.NewReader(file.Content))
		}
		if err == nil {
			err = guest.Symlink(ctx, inMemory, file.Path)
		}
		if err != nil {
			return nil, fault.New(fault.KindOf(err), "put a secret file at %s: %w", file.Path, err).
				Fix("%s", cmp.Or(fault.HintOf(err), "choose a place under ~/, /tmp or the workspace"))
		}
	}
	return func() error {
		for i, file := range files {
			err := guest.Remove(ctx, file.Path, false)
			if displaced[i] && (err == nil || fault.Is(err, fault.NotFound)) {
				err = guest.Rename(ctx, file.Path+setAside, file.Path)
			}
			if err != nil && !fault.Is(err, fault.NotFound) {
				return fmt.Errorf("take away the secret file %s: %w", file.Path, err)
			}
		}
		return nil
	}, nil
}

// checkNoSecretLeft searches all that will reach the agent phase.
func checkNoSecretLeft(ctx context.Context, b *box, masker *redact.Masker, workdir string, rootIsKept bool) error {
	var searches []wire.Find
	for _, needles := range inBatches(masker.Needles()) {
		searches = append(searches, wire.Find{Dirs: []string{workdir, api.HomeDir}, Needles: needles})
		if rootIsKept {
			searches = append(searches, wire.Find{Dirs: []string{"/"}, Needles: needles, Since: b.Info.Now})
		}
	}
	for _, search := range searches {
		found, err := b.Guest.Find(ctx, search)
		if err != nil {
			return fmt.Errorf("search setup's files for secrets: %w", err)
		}
		if len(found) == 0 {
			continue
		}
		return fault.New(fault.SetupFailed, "setup left a secret in %s", masker.String(listSome(found))).
			Fix("give such a file with --secret-file SRC:DST, which exists only during setup, or have setup delete it")
	}
	return nil
}

// inBatches splits needles so that each batch fits in a message. Only secret files of hundreds of KiB make a second.
func inBatches(needles [][]byte) (batches [][][]byte) {
	const maxBatch, overhead = 8 << 20, 8
	room := 0
	for _, needle := range needles {
		if room -= len(needle) + overhead; room < 0 {
			batches, room = append(batches, nil), maxBatch-len(needle)
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], needle)
	}
	return batches
}
