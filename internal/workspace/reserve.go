package workspace

import (
	"context"
	"crypto/sha256"

	"github.com/airlock-run/airlock/internal/tree"
)

const (
	// entriesInTransit bounds the file lists that one owner's transfers hold at once. Each
	// owner has their own, so a guest that stalls holds up nobody else.
	entriesInTransit = tree.MaxEntries
	// smallList is the size up to which a list never waits.
	smallList = 10_000
	// largeUploads bounds the larger lists that all owners' uploads hold at once. It counts
	// lists, since a few entries with long paths take as much memory as many.
	largeUploads = 2
)

// reservation is one transfer's part of its owner's entriesInTransit.
type reservation struct {
	ctx       context.Context
	lib       *Library
	held      int64
	uploading bool // it is one of the largeUploads too
}

func (l *Library) newReservation(ctx context.Context) *reservation {
	return &reservation{ctx: ctx, lib: l}
}

// grow is a tree.Reserve. It holds nothing while it waits, so two transfers cannot wait for each other.
func (r *reservation) grow(entries int) error {
	wanted := int64(min(entries, entriesInTransit))
	if wanted <= max(r.held, smallList) {
		return nil
	}
	r.release()
	if r.lib.inTransit.Acquire(r.ctx, wanted) != nil {
		return context.Cause(r.ctx)
	}
	r.held = wanted
	return nil
}

// forUpload is grow for a list that has arrived whole. Other owners wait
// for the reservation, so its holder must not wait for a client or a guest.
func (r *reservation) forUpload(entries int) error {
	if err := r.grow(entries); err != nil || r.held == 0 {
		return err
	}
	if r.lib.uploads.Acquire(r.ctx, 1) != nil {
		return context.Cause(r.ctx)
	}
	r.uploading = true
	return nil
}

func (r *reservation) release() {
	if r.uploading {
		r.lib.uploads.Release(1)
	}
	r.lib.inTransit.Release(r.held)
	r.held, r.uploading = 0, false
}

// roughEntries tells the size of a tree without reading it.
func (l *Library) roughEntries(id string) int {
	hash, err := tree.ParseHash(id)
	if err != nil {
		return 0
	}
	at, _ := l.locate(hash)
	return int(at.size / sha256.Size * partEntries)
}
