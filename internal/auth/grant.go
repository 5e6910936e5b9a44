package auth

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/airlock-run/airlock/api"
)

// AdmitID is Admit for a caller who has proved in another way that they act for the token with this id.
func (t *Tokens) AdmitID(ctx context.Context, id string) (_ api.Token, _ context.Context, release func(), _ error) {
	var hash [sha256.Size]byte
	t.mu.RLock()
	if i := slices.IndexFunc(t.all, func(each *entry) bool { return each.row.ID == id }); i >= 0 {
		copy(hash[:], t.all[i].row.Hash)
	}
	t.mu.RUnlock()
	return t.admit(ctx, hash)
}
