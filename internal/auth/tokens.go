// Package auth says who a shared server's callers are, and records what they did.
package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/store"
)

const (
	secretPrefix = "airlock_"
	secretBytes  = 20 // random enough that a fast hash protects it
)

var userName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9][a-z0-9._+@-]{0,127}$`) })

var (
	errUnknown = unauthenticated("the token is not one of this server's")
	errRevoked = unauthenticated("the token was revoked")
	errExpired = unauthenticated("the token has expired")
)

func unauthenticated(cause string) error {
	return fault.New(fault.Unauthenticated, "%s", cause).Fix("ask the server's operator for a new one, and pass it to `airlock remote add`")
}

// Tokens holds a server's tokens. Only their hashes are kept, in memory and on disk.
type Tokens struct {
	store *store.Store

	changing sync.Mutex // held across a write to the store; taken before mu
	mu       sync.RWMutex
	all      []*entry // oldest first
	byHash   map[[sha256.Size]byte]*entry
}

type entry struct {
	row    store.Token
	live   context.Context // ends when the token is revoked
	revoke context.CancelFunc
}

// LoadTokens reads the tokens. No other process may change them afterwards.
func LoadTokens(ctx context.Context, db *store.Store) (*Tokens, error) {
	rows, err := db.Tokens(ctx)
	if err != nil {
		return nil, err
	}
	t := &Tokens{store: db, byHash: map[[sha256.Size]byte]*entry{}}
	for _, row := range rows {
		t.add(row)
	}
	return t, nil
}

func (t *Tokens) add(row store.Token) {
	added := &entry{row: row}
	added.live, added.revoke = context.WithCancel(context.Background())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = append(t.all, added)
	t.byHash[[sha256.Size]byte(row.Hash)] = added
}

// Issue makes a token.
func (t *Tokens) Issue(ctx context.Context, request api.TokenRequest) (api.IssuedToken, error) {
	token := api.Token{ID: store.NewID(), User: plan.UserName(request.User), Admin: request.Admin, CreatedAt: time.Now()}
	if !userName().MatchString(token.User) {
		return api.IssuedToken{}, fault.New(fault.Invalid, "%q cannot name a user", request.User).
			Fix("use up to 128 letters, digits and . _ + @ -, starting with a letter or a digit")
	}
	if token.User == plan.Operator.User {
		return api.IssuedToken{}, fault.New(fault.Invalid, "%q is the user of the server's private socket", token.User).Fix("choose another name")
	}
	if request.TTL > 0 {
		token.ExpiresAt = token.CreatedAt.Add(request.TTL.Std())
	}
	random := make([]byte, secretBytes)
	_, _ = rand.Read(random) // it never fails
	secret := secretPrefix + hex.EncodeToString(random)
	hash := sha256.Sum256([]byte(secret))
	row := store.Token{Token: token, Hash: hash[:]}

	t.changing.Lock()
	defer t.changing.Unlock()
	if err := t.store.Write(ctx, func(tx *store.Tx) error { return tx.PutToken(row) }); err != nil {
		return api.IssuedToken{}, err
	}
	t.add(row)
	return api.IssuedToken{Token: token, Secret: secret}, nil
}

// Admit finds the token that has the given secret. It returns a context that also
// ends when the token is revoked or expires, and that the caller must release.
func (t *Tokens) Admit(ctx context.Context, secret string) (_ api.Token, _ context.Context, release func(), _ error) {
	return t.admit(ctx, sha256.Sum256([]byte(secret)))
}

func (t *Tokens) admit(ctx context.Context, hash [sha256.Size]byte) (_ api.Token, _ context.Context, release func(), _ error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	found, ok := t.byHash[hash]
	if !ok {
		return api.Token{}, nil, nil, errUnknown
	}
	token := found.row.Token
	if !token.RevokedAt.IsZero() {
		return api.Token{}, nil, nil, errRevoked
	}
	if !token.ExpiresAt.IsZero() && !time.Now().Before(token.ExpiresAt) {
		return api.Token{}, nil, nil, errExpired
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stopWatching := context.AfterFunc(found.live, func() { cancel(errRevoked) })
	stopTimer := func() bool { return false }
	if !token.ExpiresAt.IsZero() {
		stopTimer = time.AfterFunc(time.Until(token.ExpiresAt), func() { cancel(errExpired) }).Stop
	}
	return token, ctx, func() { stopWatching(); stopTimer(); cancel(nil) }, nil
}

// List returns every token, revoked and expired ones included, oldest first.
func (t *Tokens) List() []api.Token {
	t.mu.RLock()
	defer t.mu.RUnlock()
	tokens := make([]api.Token, len(t.all))
	for i, each := range t.all {
		tokens[i] = each.row.Token
	}
	return tokens
}

// Revoke ends one token and the calls that are using it. Repeating it changes nothing.
func (t *Tokens) Revoke(ctx context.Context, id string) ([]api.Token, error) {
	// The id is not echoed, as it may be a secret given by mistake.
	missing := fault.New(fault.NotFound, "no token has that id").Fix("find the id with `airlock token list`")
	return t.revoke(ctx, func(token api.Token) bool { return token.ID == id }, missing)
}

// RevokeUser is Revoke for all of a user's tokens.
func (t *Tokens) RevokeUser(ctx context.Context, user string) ([]api.Token, error) {
	missing := fault.New(fault.NotFound, "the user %q has no token", user).Fix("see `airlock token list`")
	return t.revoke(ctx, func(token api.Token) bool { return token.User == plan.UserName(user) }, missing)
}

// revoke returns the tokens that match and were not revoked before.
func (t *Tokens) revoke(ctx context.Context, matches func(api.Token) bool, missing error) ([]api.Token, error) {
	t.changing.Lock()
	defer t.changing.Unlock()
	var doomed []*entry
	matched, now := false, time.Now()
	for _, each := range t.all {
		if matches(each.row.Token) {
			matched = true
			if each.row.RevokedAt.IsZero() {
				doomed = append(doomed, each)
			}
		}
	}
	if !matched {
		return nil, missing
	}
	err := t.store.Write(ctx, func(tx *store.Tx) error {
		for _, each := range doomed {
			row := each.row
			row.RevokedAt = now
			if err := tx.PutToken(row); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	revoked := []api.Token{}
	for _, each := range doomed {
		each.row.RevokedAt = now
		each.revoke()
		revoked = append(revoked, each.row.Token)
	}
	return revoked, nil
}
