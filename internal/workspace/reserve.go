package workspace

import (
	"context"
	"crypto/sha256"

	"golang.org/x/sync/semaphore"

	"github.com/airlock-run/airlock/internal/tree"
)

const (
	// entriesInTransit bounds the file lists that one owner's transfers hold at once. Each
	// owner has their own, so a peer that stalls holds up nobody else.
	entriesInTransit = tree.MaxEntries
	// smallList is the size up to which a list never waits.
	smallList = 10_000
)

// reservation is one transfer's part of its owner's entriesInTransit.
type reservation struct {
	ctx  context.Context
	from *semaphore.Weighted
	held int64
}

func (l *Library) newReservation(ctx context.Context) *reservation {
	return &reservation{ctx: ctx, from: l.inTransit}
}

// grow is a tree.Reserve. It holds nothing while it waits, so two transfers cannot wait for each other.
func (r *reservation) grow(entries int) error {
	wanted := int64(min(entries, entriesInTransit))
	if wanted <= max(r.held, smallList) {
		return nil
	}
	r.release()
	if r.from.Acquire(r.ctx, wanted) != nil {
		return context.Cause(r.ctx)
	}
	r.held = wanted
	return nil
}

func (r *reservation) release() {
	r.from.Release(r.held)
	r.held = 0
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
